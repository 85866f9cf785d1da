"""A fit begins on a few of each frame's pixels."""

from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from running import Outcome, all_output, assert_same_run, invoke, ranks, slow, statuses, train

from ptyrecon.cluster.signals import StopRequest
from ptyrecon.design.schema import DesignValues
from ptyrecon.partition.lanes import Partition
from ptyrecon.physics.coarse_grid import CoarseGrid
from ptyrecon.physics.optics import Optics

SLAB = ("simulate.object={slices: 2, thickness: 10 um}", "model.object={slices: 2, thickness: 10 um}")
EXACT = ("--device=cpu", "--set=precision=float64")
NO_START = "--set=coarse_start=false"


def simulate(*assignments):
    """The beam fills a sixth of the detector's width, and a fifth of the window's."""
    design = {
        "geometry": {"wavelength": "0.1 nm", "object_pixel": "10 nm", "scan_step": "50 nm"},
        "simulate": {
            "scan_shape": 12,
            "frame_shape": [64, 72],
            "object": {"pattern": "grains", "phase": "0.5 rad"},
            "probe": {"semiangle": "1.5 mrad", "defocus": "50 um"},
        },
        "model": {"probe": {"semiangle": "1.5 mrad", "defocus": "40 um"}},
        "search": False,
    }
    Path("made.hpar.yaml").write_text(yaml.safe_dump(design))
    result = invoke("simulate", "--design=made", "--out=scan", *(f"--set={each}" for each in assignments))
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(("window", "strides"), [((64, 70), (1, 1)), ((64, 70), (2, 1)), ((65, 99), (2, 3))])
def test_a_small_smooth_probe_comes_back_from_the_coarse_grid(window, strides):
    grid = CoarseGrid(Optics("photon", window, (1e-8, 1e-8), 1e-10), (28, 30), strides)
    y, x = (torch.arange(side).double() - side // 2 for side in window)
    probe = torch.exp(-((y[:, None] - 1) ** 2 + (x + 2) ** 2) / 24 + 0.1j * x)
    spectrum = torch.fft.fft2(probe)[None]
    coarse = grid.coarse_spectrum(spectrum)
    torch.testing.assert_close(grid.fine_spectrum(coarse), spectrum, atol=1e-3 * spectrum.abs().max(), rtol=0)
    light = torch.fft.ifft2(coarse[0]).abs().square()
    for axis, expected_m in enumerate((1e-8, -2e-8)):
        offsets_m = (torch.arange(grid.shape[axis]) - grid.shape[axis] // 2) * grid.optics.pixel_m[axis]
        assert float(light.sum(1 - axis) @ offsets_m.double() / light.sum()) == pytest.approx(
            expected_m, rel=1e-3
        )


@pytest.mark.parametrize("world_size", [1, 3])
def test_turns_make_small_batches_of_the_same_frames_and_owners(world_size):
    positions_m = np.random.default_rng(0).random((1450, 2))
    whole = Partition.of(DesignValues(data={"file": "none"}, batch_size=240), positions_m, world_size)
    turns = whole.in_turns()
    steps = turns.epoch_rounds(1)
    assert turns.steps_per_epoch == len(steps)
    assert (steps >= 0).sum(1).max() == turns.global_batch_size == 20
    for lane, of_whole in zip(steps.T, whole.epoch_rounds(1).T, strict=True):
        assert lane[lane >= 0].tolist() == of_whole[of_whole >= 0].tolist()


@pytest.mark.parametrize(
    ("assignments", "flags"),
    [((), ()), ((), ("--set=batch_size=72",)), slow(SLAB, ()), slow((), ("--set=train_conf.engine=ml",))],
)
def test_the_start_brings_a_good_image_sooner(assignments, flags):
    simulate(*assignments)
    started = train("--epochs=1", *flags).summary["final"]["nrmse"]
    blind = train("--epochs=1", *flags, NO_START, folder="blind").summary["final"]["nrmse"]
    assert started < 0.7 * blind


@pytest.mark.parametrize(("world_size", "is_split"), [slow(2, True), (2, False), slow(3, True)])
def test_ranks_start_as_one_does(world_size, is_split):
    simulate(*SLAB)
    flags = (
        *EXACT,
        "--epochs=1",
        "--set=batch_size=12",
        "--set=train_conf.refine=[object, probe, positions]",
    )
    with ranks(world_size, *flags, f"--set=object_split={is_split}") as processes:
        assert statuses(processes) == [0] * world_size, all_output()
    assert_same_run(Outcome.of("run"), train(*flags, folder="alone"))


@pytest.mark.parametrize("polls", [30, slow(100)])
def test_a_stop_in_the_start_or_after_it_resumes_exactly(polls, monkeypatch):
    simulate()
    flags = (*EXACT, "--epochs=2")
    answers = iter(polls * [False])
    with monkeypatch.context() as patch:
        patch.setattr(StopRequest, "__bool__", lambda _: next(answers, True))
        train(*flags, status=75)
    assert_same_run(train(*flags, "--resume"), train(*flags, folder="unbroken"))
