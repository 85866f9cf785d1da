import numpy as np
import pytest
import torch
from running import assert_same_run, problem_of, train
from scans import make_scan
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ptyrecon.engines.neural.network import FlatNetwork

FLAGS = ("--set=truth.file=scan.truth.h5", "--set=data.validation_fraction=0.1")


@pytest.fixture(autouse=True)
def low_dose_scan(own_folder_and_no_launcher):
    make_scan((32, 32), (12, 12), counts=2e3).write()


def test_it_beats_pixels_at_a_low_dose_after_them_or_alone(device):
    chained = train(
        *FLAGS, "--set=train_conf.stages=[{epochs: 6}, {engine: neural, epochs: 6}]", f"--device={device}"
    )
    alone = train(
        *FLAGS, "--set=train_conf.stages=[{engine: neural, epochs: 12}]", f"--device={device}", folder="alone"
    )
    pixels = chained.summary["history"][5]
    for run in (chained, alone):
        assert run.summary["final"]["nrmse"] < 0.85 * pixels["nrmse"]
        assert run.summary["final"]["val_loss"] < pixels["val_loss"]


def test_it_keeps_its_best_state_and_can_still_be_extended_exactly():
    # Held-out frames that show no object fit ever worse as the object forms.
    scan = make_scan((32, 32), (12, 12), counts=2e3)
    scan.frames[problem_of("data.validation_fraction=0.1")[1].partition.held_out] = scan.frames.mean(
        0
    ).round()
    scan.write()
    flags = (*FLAGS, "--set=train_conf.stages=[{epochs: 2}, {engine: neural, decay_epochs: 99}]")
    summary = train(*flags, "--epochs=4").summary
    losses = [entry["val_loss"] for entry in summary["history"][2:]]
    assert summary["final"]["val_loss"] == pytest.approx(min(losses), rel=1e-6) and min(losses) < losses[-1]
    assert_same_run(
        train(*flags, "--epochs=5", "--resume"), train(*flags, "--epochs=5", folder="unbroken"), 0
    )


@pytest.mark.parametrize("depth", [0, 3])
def test_the_network_takes_any_shape_and_its_slices_are_independent(depth):
    network, images = FlatNetwork(2, 4, depth), torch.randn(3, 2, 21, 34)
    weights = 0.2 * torch.randn_like(network.initial_weights(np.random.default_rng(0))).float()
    assert network(weights, images).shape == images.shape
    torch.testing.assert_close(network(weights, images)[1:2], network(weights, images[1:2]))


def test_tensorboard_reads_curves_that_go_on_after_a_resume():
    train(*FLAGS, draw=True)
    history = train(*FLAGS, "--resume", "--epochs=4", draw=True).summary["history"]
    events = EventAccumulator("run/tb", {"images": 0}).Reload()
    for key in ("loss", "val_loss", "nrmse"):
        points = [(event.step, event.value) for event in events.Scalars(key)]
        assert points == [(entry["epoch"], pytest.approx(entry[key])) for entry in history]
    assert events.Scalars("step/object")[-1].value < events.Scalars("step/object")[0].value
    assert [events.Images(name)[-1].step for name in ("phase", "amplitude", "probe")] == [4] * 3
