"""A stage that states no epochs ends once it has converged."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from running import assert_same_run, invoke, plan_of, train
from scans import make_scan

from ptyrecon.cluster.signals import StopRequest
from ptyrecon.design.stages import Stage
from ptyrecon.messages import InputError
from ptyrecon.series.settled import refuse_changes
from ptyrecon.train.convergence import epochs_to_skip
from ptyrecon.train.trainer import Trainer

OPEN = "--set=train_conf={epochs: null, stages: [{engine: gradient}]}"
STALLED = [2, 1.2, 1.002, 1.001, 1, 1]


@pytest.mark.parametrize(
    ("losses", "steps", "skipped"),
    [
        (STALLED, 36, 8),
        (STALLED[:-1], 36, 0),
        (STALLED, 10, 8),
        (STALLED, 2, 0),  # much for so few steps
        ([1.006, 1.005, 1.004, 1.003, 1.002, 1.001], 36, 0),  # a faint scan that still improves
        ([2, 1.2, 1, 1, 1, 1.1], 36, 0),  # as when the loss has changed its kind
    ],
)
def test_only_a_stalled_stage_skips_its_full_steps(losses, steps, skipped):
    assert epochs_to_skip(Stage(stop_early=True), losses, steps) == skipped


@pytest.fixture
def scan(own_folder_and_no_launcher):
    make_scan(counts=1e4, scan_shape=(9, 9)).write()


def test_a_design_with_no_epochs_ends_sooner_with_as_good_a_fit(scan):
    early = train(OPEN).summary
    full = train(OPEN, "--epochs=20", folder="full").summary
    assert early["epochs_planned"] == early["epochs_done"] < full["epochs_done"] == 20
    assert early["final"]["misfit"] < 1.01 * full["final"]["misfit"]
    assert train(OPEN, "--resume", "--epochs=19").summary["epochs_done"] == 19


def test_it_resumes_exactly_and_its_resolved_design_repeats_it(scan, monkeypatch):
    unbroken = train(OPEN, folder="unbroken")
    assert_same_run(train(design="unbroken/resolved", folder="again"), unbroken)
    skip = Trainer._skip_if_converged

    def stop_once_skipped(trainer):
        skip(trainer)
        if trainer.progress.skipped_epochs:
            patch.setattr(StopRequest, "__bool__", lambda _: True)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "_skip_if_converged", stop_once_skipped)
        train(OPEN, status=75)
    assert_same_run(train(OPEN, "--resume"), unbroken)


def test_a_stage_that_refines_positions_runs_in_full(scan):
    assert train(OPEN, "--set=train_conf.refine=[object, probe, positions]").summary["epochs_done"] == 20


def test_stated_epochs_hold_in_a_design_that_simulate_wrote():
    open_demo = (
        "--set=train_conf={epochs: null, stages: [{engine: gradient}]}",
        "--set=simulate.scan_shape=4",
    )
    assert invoke("simulate", "--design=demo", "--out=scan", *open_demo).exit_code == 0
    for assignments, stops_early in (((), True), (("train_conf.stages.0.epochs=40",), False)):
        assert plan_of("scan", *assignments).design.train_conf.stages[0].stop_early is stops_early


def test_a_series_from_before_the_early_stop_may_be_resumed(scan):
    design = plan_of("scan", OPEN.removeprefix("--set=")).design
    stored = design.as_written()
    del stored["coarse_start"], stored["train_conf"]["stages"][0]["stop_early"]
    refuse_changes(Path("series"), SimpleNamespace(design=stored), design)
    with pytest.raises(InputError, match="seed changed"):
        refuse_changes(Path("series"), SimpleNamespace(design=stored | {"seed": 1}), design)
