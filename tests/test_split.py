"""An object that is split over real processes, against one that a single rank holds."""

import signal
from pathlib import Path

import numpy as np
import pytest
import yaml
from running import (
    Outcome,
    all_output,
    assert_same_run,
    codes,
    invoke,
    ranks,
    slow,
    statuses,
    summary_of,
    train,
    wait_for_epoch,
)
from scans import PIXEL_M, make_scan

pytestmark = pytest.mark.fine_nudge

SPLIT = ("--device=cpu", "--set=precision=float64", "--set=object_split=true", "--set=batch_size=17")
HELD_OUT = "--set=data.validation_fraction=0.1"
SLICES = "--set=model.object={slices: 2, thickness: 2 um}"
POTENTIAL = "--set=model.object={kind: potential, slices: 4, thickness: 2 um}"
DIM = 1e3  # counts; on bright frames this small, a few steps blow rounding errors up
# Small limits, so that a small scan takes the ways of a wide one.
AS_IF_WIDE = {
    "ptyrecon.engines.grouping.CHEAP_UPDATE_PX": 1,
    "ptyrecon.engines.preconditioners.coarse_phase.MAX_NARROW_SIDE_PX": 16,
    "ptyrecon.engines.preconditioners.coarse_phase.MIN_REACH_PX": 16,
    "ptyrecon.engines.gradient.WIDE_SCAN_RADII": 5,
    "ptyrecon.cluster.territory.BAND_PX": 700,
    "ptyrecon.io.large_images.MAX_NARROW_PX": 40**2,
    "ptyrecon.io.large_images.TILE_PX": 50,
    "ptyrecon.io.large_images.BAND_PX": 900,
    "ptyrecon.io.large_images.THINNED_PX": 60**2,
}


def stages(*listed):
    return f"--set=train_conf.stages=[{', '.join(listed)}]"


def stage(engine="gradient", epochs=5, refine="positions", more="regularize: {tv: true}"):
    return (
        f"{{engine: {engine}, epochs: {epochs}, decay_epochs: 9, refine: [object, probe, {refine}], {more}}}"
    )


CASES = {
    "gradient": (HELD_OUT, SLICES, stages(stage())),
    "ml": (HELD_OUT, SLICES, stages(stage("ml"))),
    "dm": (HELD_OUT, stages(stage("dm", 3, refine=""), stage("dm", 1, refine="", more=""))),
    "crystal": (POTENTIAL, stages(stage(refine="tilt, thickness, pixel_size"), stage("ml", 2))),
    "beam": (
        "--set=model.probe.varying=2",
        stages(stage(epochs=4, refine="beam_shift, flux, background, blur")),
    ),
    "blown up": (SLICES, stages(stage(epochs=3, more="lr: {object: 3000, probe: 3000}"))),
    "fly in colours": (
        SLICES,
        "--set=geometry={fly_duty: 0.8, bandwidth: 0.2}",
        "--set=data.read_noise=3",
        stages(stage(epochs=4, refine="positions, spectrum, beam_shift, thickness"), stage("ml", 1)),
    ),
    "reflection": (
        HELD_OUT,
        "--set=geometry.incidence=40 deg",
        stages(stage(refine="incidence"), stage("ml", 1)),
    ),
    "padded": ("--set=model.detector.pad=2", "--epochs=2"),
    "padded potential": (POTENTIAL, "--set=model.detector.pad=2", "--epochs=2"),
    "dm potential": ("--set=model.object.kind=potential", stages(stage("dm", 3, refine=""))),
}


def run_split(size, *flags, prelude=""):
    with ranks(size, *SPLIT, *flags, preludes=dict.fromkeys(range(size), prelude)) as processes:
        assert statuses(processes) == [0] * size, all_output()
    assert "The object is split" in Path("run/train.log").read_text()
    return Outcome.of("run")


def assert_split_equals_whole(size, *flags, prelude=""):
    split = run_split(size, *flags, prelude=prelude)
    whole = train(*SPLIT, *flags, folder="alone")
    assert_same_run(split, whole)
    assert [code for code in codes(split.summary) if code != "idle_ranks"] == codes(whole.summary)
    return split


@pytest.fixture
def as_if_wide(monkeypatch):
    """Also returns the Python that does the same in another process."""
    lines = []
    for target, value in AS_IF_WIDE.items():
        monkeypatch.setattr(target, value)
        lines += [f"import {target.rpartition('.')[0]}", f"{target} = {value}"]
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("case", "size"),
    [
        *[("gradient", 3), ("ml", 2), slow("dm", 3), slow("crystal", 2), slow("beam", 2)],
        *[("fly in colours", 3), ("reflection", 3)],
        *[slow("padded", 2), slow("blown up", 2)],
        *[slow(engine, size) for engine in ("gradient", "ml", "dm") for size in (7, 16)],
        *[slow("gradient", 2), slow("ml", 3), slow("dm", 2), slow("crystal", 7), slow("beam", 7)],
        *[slow("padded potential", 3), slow("dm potential", 3)],
    ],
)
def test_it_equals_one_rank(case, size):
    # On brighter frames the beam's refinements magnify rounding to about 1e-8, with a whole object too.
    dose = {"counts": 10 * DIM} if case == "beam" else {}
    make_scan((24, 24), (9, 10), step_px=4.3, **dose).write()
    assert_split_equals_whole(size, *CASES[case])


@pytest.mark.slow
def test_a_wide_scan_equals_one_rank_in_its_images_and_its_resolution(as_if_wide):
    make_scan((16, 16), (16, 22), step_px=4, counts=DIM).write()
    flags = ("--set=batch_size=4", "--epochs=2", "--frc")
    split = assert_split_equals_whole(3, *flags, prelude=as_if_wide)
    assert split.summary["final"]["resolution_m"] > 0
    assert {path.name for path in Path("run").iterdir()} == {path.name for path in Path("alone").iterdir()}


@pytest.mark.slow
def test_a_whole_object_that_is_updated_now_and_then_equals_one_rank(as_if_wide):
    make_scan((16, 16), (16, 22), step_px=4, counts=DIM).write()
    flags = (
        *SPLIT,
        "--set=object_split=false",
        "--set=batch_size=3",
        stages("{epochs: 1}", "{engine: dm, epochs: 1}"),
    )
    with ranks(2, *flags, preludes=dict.fromkeys((0, 1), as_if_wide)) as processes:
        assert statuses(processes) == [0, 0], all_output()
    assert_same_run(Outcome.of("run"), train(*flags, folder="alone"))


SHAPES = {
    "ring": lambda y, x: abs(np.hypot(y - 7, x - 7) - 6) < 1.5,
    "line": lambda y, x: y == 3,
    "diagonal": lambda y, x: abs(y - x) <= 1,
    "two islands": lambda y, x: (y < 4) & (x < 6) | (y > 10) & (x > 8),
}


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["ring", "line", "diagonal", "two islands"])
def test_any_shape_of_scan_and_idle_ranks(shape, as_if_wide):
    scan = make_scan((16, 16), (15, 15), step_px=4, counts=DIM)
    is_kept = SHAPES[shape](*np.indices((15, 15))).ravel()
    scan.frames, scan.positions_m = scan.frames[is_kept], scan.positions_m[is_kept]
    scan.write()
    assert_split_equals_whole(4, HELD_OUT, "--set=batch_size=3", stages(stage(epochs=4)), prelude=as_if_wide)


@pytest.mark.slow
def test_frames_that_move_far_are_followed_onto_other_ranks_pixels():
    scan = make_scan((24, 24), (10, 10), counts=1e4)
    true_m = scan.positions_m.copy()
    scan.positions_m += np.random.default_rng(1).normal(0, 1.5 * PIXEL_M, true_m.shape)
    scan.write()
    split = assert_split_equals_whole(3, stages(stage(epochs=9, more="")))
    assert abs(split.arrays["positions"] - scan.positions_m).max() > 3 * PIXEL_M


def test_it_starts_from_a_wide_result_that_stays_in_its_file(as_if_wide):
    make_scan((24, 24), (9, 10)).write()
    train(folder="first")
    start = "--set=model={start_from: first/recon.h5, probe: {defocus: null}}"
    split = assert_split_equals_whole(2, start, POTENTIAL, stages(stage(epochs=1)), prelude=as_if_wide)
    assert split.summary["history"][0]["misfit"] < summary_of("first")["history"][0]["misfit"] / 2


@pytest.mark.slow
def test_behind_a_beamstop():
    scan = make_scan((24, 24), (9, 10))
    scan.frames[:, np.hypot(*(np.indices((24, 24)) - 12)) < 7.5] = 2**32 - 1
    scan.write()
    split = assert_split_equals_whole(3, "--set=model.probe={file: scan.h5, dataset: probe, defocus: null}")
    assert "beam_hidden" in codes(split.summary)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "after"), [("gradient", 3), ("gradient", 1), ("ml", 1), ("ml", 3), ("dm", 3)]
)
def test_stopped_on_four_and_resumed_on_others_equals_unbroken(engine, after):
    make_scan((24, 24), (9, 10)).write()
    flags = (HELD_OUT, stages(stage(engine, 10, refine="" if engine == "dm" else "positions")))
    # The signal comes in the middle of the third epoch, however fast the machine is.
    prelude = """
import os, signal
from ptyrecon.train.trainer import Trainer
advance = Trainer._advance
def signalling(self, schedule, epoch):
    if (epoch.in_run, self.progress.step) == (2, len(schedule) // 2):
        os.kill(os.getpid(), signal.SIGTERM)
    advance(self, schedule, epoch)
Trainer._advance = signalling
"""
    with ranks(4, *SPLIT, *flags, preludes={2: prelude}) as processes:
        assert statuses(processes) == [75] * 4, all_output()
    assert 2 <= summary_of("run")["epochs_done"] <= 3
    resumed = train(*SPLIT, *flags, "--resume") if after == 1 else run_split(after, *flags, "--resume")
    assert_same_run(resumed, train(*SPLIT, *flags, folder="unbroken"))


@pytest.mark.slow
def test_when_one_of_four_is_killed_the_others_end():
    make_scan().write()
    with ranks(4, *SPLIT, "--epochs=100000") as processes:
        wait_for_epoch()
        processes[2].send_signal(signal.SIGKILL)
        assert set(statuses(processes[:2] + processes[3:])) == {1}
    assert "rank 2 (on " in summary_of("run")["error"]


def planned(*flags):
    output = invoke("train", "--design=scan", "--dry-run", "--device=cpu", *flags)
    comments = [line[2:] for line in output.stdout.splitlines() if line.startswith("# ")]
    return yaml.safe_load("\n".join(comments)), output.stderr


def test_the_planned_traffic_is_what_the_ranks_send():
    make_scan((24, 24), (14, 14), step_px=5).write()
    flags = ("--epochs=1", "--set=model.object={slices: 8, thickness: 2 um}")
    sent_mb = run_split(3, *flags).summary["timing"]["sent_bytes_per_step"] / 1e6
    plan, _ = planned(*SPLIT, *flags, "--world-size=3")
    assert plan["if_object_split"]["sent_per_step_mb"] == pytest.approx(sent_mb, abs=0.006)
    assert sent_mb < plan["if_object_whole"]["sent_per_step_mb"] / 2


def test_auto_splits_only_what_is_worth_it_and_can_be_split():
    make_scan().write()
    many_slices = ("--world-size=4", "--set=batch_size=8", "--set=model.object={slices: 40, thickness: 2 um}")
    assert not planned("--world-size=4")[0]["object_split"]
    assert planned(*many_slices)[0]["object_split"]
    assert not planned(*many_slices, "--set=object_split=false")[0]["object_split"]
    plan, warning = planned(*many_slices, "--set=object_split=true", "--set=train_conf.engine=neural")
    assert not plan["object_split"]
    assert "the neural engine needs all of it" in warning


@pytest.mark.slow
def test_messages_through_sockets_and_those_too_long_for_shared_memory(tmp_path):
    make_scan((24, 24), (9, 10), step_px=4.3).write()
    flags = (SLICES, stages(stage(epochs=3)))
    module = "from ptyrecon.cluster import shared_memory as m; import pathlib; "
    whole = train(*SPLIT, *flags, folder="alone")
    for setting in (f"m.FOLDER = pathlib.Path({str(tmp_path / 'absent')!r})", "m.MAX_OUTBOX_BYTES = 2**14"):
        assert_same_run(run_split(3, *flags, "--overwrite", prelude=module + setting), whole)
