"""The loop that fits, judges and cures, under default settings."""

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
    ranks,
    refusal,
    statuses,
    summary_of,
    train,
    wait_for_epoch,
)
from scans import make_scan

SCORED = "--set=truth.file=scan.truth.h5"
EXACT = ("--device=cpu", "--set=precision=float64", "--set=batch_size=4")


def soft_scan(**changes):
    return make_scan((32, 32), (9, 9), **{"counts": 1e5, "is_edge_soft": True} | changes)


def write(scan, epochs=8, **keys):
    """With no word on the search."""
    path = scan.write(train_conf={"epochs": epochs} if epochs else {}, **keys)
    design = yaml.safe_load(path.read_text())
    del design["search"]
    path.write_text(yaml.safe_dump(design))


def flickering(depth=0.15):
    return soft_scan(flux=np.random.default_rng(5).uniform(1 - depth, 1 + depth, 81))


def kept(run):
    return [entry["name"] for entry in run.summary.get("search") or () if entry["kept"]]


def error(run):
    return run.summary["final"]["nrmse"]


def test_a_fault_is_cured_and_the_resolved_design_needs_no_trials():
    write(flickering())
    plain = train(SCORED, "--set=search=false", folder="plain")
    assert plain.summary["verdict"] != "sound"
    run = train(SCORED, draw=True)
    assert (kept(run), run.summary["verdict"]) == (["flux"], "sound")
    assert error(run) < 0.8 * error(plain)
    assert "the run will add flux to train_conf.refine" in Path("run/train.log").read_text()
    assert "add flux to train_conf.refine" in Path("run/report.html").read_text()
    again = train(design="run/resolved.hpar.yaml", folder="again")
    assert "search" not in again.summary
    assert error(again) < 1.1 * error(run)


@pytest.mark.slow
@pytest.mark.parametrize("holding", ["train_conf.refine=[object, probe]", "pin=[flux]"])
def test_what_the_user_chose_is_kept_and_named(holding):
    write(flickering())
    run = train(f"--set={holding}")
    assert (run.summary["verdict"], run.summary["cause"]) == ("doubtful", "flux")
    assert kept(run) == [] and "flux" not in run.arrays
    assert "add flux to train_conf.refine" in run.summary["warnings"][0]["message"]


def test_a_pin_must_name_something_that_can_change():
    write(flickering())
    message = refusal("train", "--design=scan", "--set=pin=[model.probe.mode]")
    assert "pin" in message and "Did you mean 'model.probe.modes'" in message


def test_a_run_too_short_to_converge_gets_no_trials():
    write(flickering(), epochs=3)
    summary = train().summary
    assert "search" not in summary and summary["epochs_done"] == 3


@pytest.mark.slow
def test_a_fault_that_no_cure_explains_is_given_no_cause():
    scan = soft_scan()
    scan.frames = np.rint(scan.frames * np.random.default_rng(1).lognormal(0, 0.25, scan.frames.shape))
    write(scan)
    run = train("--set=pin=[gain]")
    assert kept(run) == []
    assert run.summary["verdict"] != "sound" and run.summary["cause"] == "poor_fit"
    assert "does not know why" in run.summary["warnings"][0]["message"]


@pytest.mark.slow
@pytest.mark.parametrize("counts", [3e3, 1e5, 1e7])
def test_a_sound_scan_is_left_as_it_is(counts):
    write(make_scan((32, 32), (14, 14), counts=counts, is_edge_soft=True), epochs=20)
    run = train()
    assert (kept(run), run.summary["verdict"]) == ([], "sound")
    np.testing.assert_array_equal(
        run.arrays["object"], train("--set=search=false", folder="plain").arrays["object"]
    )


@pytest.mark.slow
def test_a_thorough_search_adds_no_fault_to_a_sound_scan():
    write(make_scan((32, 32), (14, 14), counts=3e3, is_edge_soft=True), epochs=None)
    run = train("--search", SCORED)
    assert set(kept(run)) <= {"epochs", "regularize", "engine"}
    assert error(run) < 1.1 * error(train("--set=search=false", SCORED, folder="plain"))


@pytest.mark.slow
def test_outliers_are_left_out_and_the_fit_goes_on():
    scan = make_scan((32, 32), (11, 11))
    scan.frames[60] = scan.frames[3]
    scan.frames[:, 14, 18] *= np.random.default_rng(0).integers(0, 3, 121).astype("u4")
    write(scan, epochs=10)
    run = train(SCORED, "--set=data.crop=30")
    resolved = yaml.safe_load(Path("run/resolved.hpar.yaml").read_text())
    listed = resolved["data"]["outliers"]
    assert listed["frames"] == [60] and [14, 18] in listed["pixels"] and len(listed["pixels"]) < 3
    assert (kept(run), codes(run.summary)) == (["outliers"], [])
    assert error(run) < 0.8 * error(train(SCORED, "--set=data.crop=30", "--set=search=false", folder="plain"))


@pytest.mark.parametrize(
    ("listed", "said"), [("frames: 81", "from 0 to 80"), ("pixels: [[3, 32]]", "[3, 32] is beyond")]
)
def test_outliers_that_do_not_exist_are_refused(listed, said):
    write(soft_scan())
    assert said in refusal("train", "--design=scan", f"--set=data.outliers={{{listed}}}")


@pytest.mark.slow
def test_a_mirrored_scan_is_put_right_unless_it_is_pinned():
    (scan := soft_scan()).positions_m[:, 1] *= -1
    write(scan)
    stated = "--set=data.position_axes=[y, x]"
    run = train(stated)
    assert "geometry" in kept(run) and run.summary["final"]["chi2"] < 1.5
    summary = train(stated, "--frc", "--set=pin=[geometry, train_conf, model]", folder="pinned").summary
    assert (summary["verdict"], summary["cause"]) == ("wrong", "geometry")
    assert "set data.position_axes: [" in summary["warnings"][0]["message"]
    assert "resolution_m" not in summary["final"]


@pytest.mark.slow
@pytest.mark.parametrize(("depth", "epochs_done"), [(0.04, 16), (0.3, 16)])
def test_two_ranks_that_are_stopped_and_resumed_cure_as_one_does(depth, epochs_done):
    """The slight fault is cured by going on, and the grave one by starting anew."""
    write(flickering(depth))
    one = train(*EXACT, folder="one")
    assert (kept(one), one.summary["epochs_done"]) == (["flux"], epochs_done)
    with ranks(2, *EXACT) as processes:
        wait_for_epoch(1)
        processes[1].send_signal(signal.SIGTERM)
        assert statuses(processes) == [75, 75], all_output()
    assert summary_of("run")["status"] == "interrupted"
    with ranks(2, *EXACT, "--resume") as processes:
        assert statuses(processes) == [0, 0], all_output()
    two = Outcome.of("run")
    assert kept(two) == kept(one)
    assert_same_run(two, one, tolerance=1e-6)

    # The checkpoint holds the cure and the conclusion, so nothing is tried again.
    again = train(*EXACT, "--resume", folder="one")
    assert again.summary["search"] == one.summary["search"]
    assert_same_run(again, one, tolerance=0)


@pytest.mark.slow
@pytest.mark.parametrize("modes", [1, 3])
@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-6), ("float32", 1e-3)])
def test_twenty_epochs_end_alike_on_any_number_of_ranks(modes, precision, tolerance):
    """An unbounded Poisson step at a dark pixel would let rounding errors grow to percents."""
    write(make_scan((32, 32), (12, 12)), epochs=20)
    flags = ("--device=cpu", f"--set=precision={precision}", f"--set=model.probe.modes={modes}")
    one = train(*flags, folder="one").arrays["object"]
    with ranks(3, *flags) as processes:
        assert statuses(processes) == [0, 0, 0], all_output()
    assert abs(Outcome.of("run").arrays["object"] - one).max() < tolerance * abs(one).max()
