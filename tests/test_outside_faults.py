"""Scans with known faults from other simulators, under default settings."""

import subprocess
import sys

import pytest
from running import codes, outside_scores, train

pytestmark = pytest.mark.slow


def error_and_summary(shared, *arguments, tool="make_reported.py"):
    subprocess.run([sys.executable, shared / "tools" / tool, *arguments], check=True)
    summary = train("--overwrite").summary
    return outside_scores(shared, "scan.truth.h5")["phase_nrmse"], summary


def kept(summary):
    return {entry["name"] for entry in summary.get("search", ()) if entry["kept"]} - {"epochs", "outliers"}


@pytest.mark.parametrize(
    ("case", "clean", "found"),
    [
        ("pedestal", "clean_xray", "dark"),
        ("merlin_six_bit", "clean_merlin", "saturation"),
        ("wrong_calibration", "clean_stem", "angular_pixel_rad"),
    ],
)
def test_a_detector_s_fault_leaves_the_image_as_good(shared, case, clean, found):
    least, _ = error_and_summary(shared, clean, "scan")
    error, summary = error_and_summary(shared, case, "scan")
    assert found in summary["calibration"] and kept(summary) <= {"slices"}  # which the crystal has
    assert summary["verdict"] == "sound" and error < 1.5 * least


@pytest.mark.parametrize("seed", ["2", "3"])
@pytest.mark.parametrize(
    ("case", "clean", "cures"),
    [
        ("early_camera", "clean_stem", {"frame_order"}),
        ("zigzag", "clean_xray", {"scan_order"}),
        ("chip_gap", "clean_stem", {"chip_gaps"}),
        ("unwritten_module", "clean_xray", set()),
        ("merlin_stopped", "clean_merlin", set()),
    ],
)
def test_frames_that_do_not_line_up_give_as_good_an_image(shared, case, clean, cures, seed):
    least, _ = error_and_summary(shared, clean, "scan", "--seed", seed)
    error, summary = error_and_summary(shared, case, "scan", "--seed", seed)
    assert kept(summary) - {"slices"} == cures
    assert summary["verdict"] == "sound" and error < 1.5 * least


def test_a_twisted_bilayer_is_not_taken_for_a_bent_crystal(shared):
    least, _ = error_and_summary(shared, "clean_stem", "scan", "--seed=3")
    layers = "--set=model.object={slices: 4, thickness: 2 nm}"
    train("--overwrite", layers, "--set=train_conf.refine=[object, probe, tilt]", "--set=search=false")
    assert outside_scores(shared, "scan.truth.h5")["phase_nrmse"] < 1.5 * least


def test_recentred_frames_are_not_blamed_on_a_blur(shared):
    least, _ = error_and_summary(shared, "clean_stem", "scan")
    error, summary = error_and_summary(shared, "recentred", "scan")
    assert "beam_shift" in kept(summary) and summary.get("cause") not in ("blur", "modes")
    assert error < 1.5 * least


@pytest.mark.parametrize(
    ("faults", "cures"), [("--jitter=5", {"positions"}), ("--jitter=2 --vary=0.3", {"positions", "varying"})]
)
def test_a_shaking_scan_is_cured(shared, faults, cures):
    error, summary = error_and_summary(shared, "scan", *faults.split(), tool="make_beamline.py")
    assert kept(summary) == cures and error < 0.05


def test_spare_modes_do_not_hold_the_scan_at_a_wrong_scale(shared):
    least, _ = error_and_summary(shared, "scan", tool="make_beamline.py")
    error, _ = error_and_summary(shared, "scan", "--jitter=2", tool="make_beamline.py")
    assert error < 1.7 * least, "it is 2.3 times as large if they fade by themselves"


def test_a_hole_at_a_low_dose_stays_a_hole(shared):
    case = shared / "data/faults/low-dose-twin"
    summary = train(design=case / "case.hpar.yaml").summary
    assert summary["calibration"]["defocus_m"] == pytest.approx(120e-9, rel=0.2)
    assert outside_scores(shared, case / "truth.h5")["phase_nrmse"] < 0.76
    assert kept(summary) == set() and set(codes(summary)) <= {"geometry_tie"}


def test_a_twin_that_the_design_states_is_turned_back(shared):
    subprocess.run([sys.executable, shared / "tools/make_beamline.py", "scan"], check=True)
    summary = train("--set=data.position_axes=[-y, -x]", "--set=model.probe.defocus=-0.48 mm").summary
    assert kept(summary) == {"twin"}
    assert outside_scores(shared, "scan.truth.h5")["phase_nrmse"] < 0.03
