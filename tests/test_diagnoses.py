"""Each diagnosis on a scan that has its fault, and again once its advice is taken."""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from running import slow, train
from scans import PIXEL_M, expected_counts, make_scan

SCORED = "--set=truth.file=scan.truth.h5"
AUTO = "--set=search=auto"


def found(*flags, epochs=10, design="scan"):
    """The warnings by code, and the final figures."""
    summary = train(
        "--overwrite",
        f"--epochs={epochs}",
        *[SCORED] * (design == "scan"),
        *flags,
        design=design,
    ).summary
    for warning in summary["warnings"]:
        assert np.isfinite(warning["evidence"]) and re.search(r"\d", warning["message"])
    return {warning["code"]: warning for warning in summary["warnings"]}, summary["final"]


def assert_cured(code, faulty, cured, gain=0.8, measure="nrmse"):
    assert code in faulty[0] and code not in cured[0]
    assert cured[1][measure] < gain * faulty[1][measure]


def plain_scan(**changes):
    return make_scan((32, 32), (11, 11), **changes)


def reshoot(scan, transmission=None, probe=None, counts=1):
    transmission = np.exp(1j * scan.phase) if transmission is None else transmission
    mean = expected_counts(
        transmission[None], scan.probe if probe is None else probe, scan.positions_m, (PIXEL_M,) * 2, 0
    )
    scan.frames = np.random.default_rng(1).poisson(counts * mean)
    scan.write()


@pytest.mark.parametrize(
    "changes",
    [
        "{counts_per_frame: 1e10}",
        slow("{counts_per_frame: 1e4, object: {pattern: grains}}"),
        slow("{scan_jitter: 0, frame_shape: [48, 56], object: {phase: 2 rad}}"),
    ],
)
def test_a_sound_run_has_no_warning(changes):
    assert (
        found(f"--set=simulate={changes}", "--set=simulate.scan_shape=16", design="demo", epochs=15)[0] == {}
    )


@pytest.mark.slow
def test_a_mirrored_scan():
    (scan := plain_scan()).positions_m[:, 1] *= -1
    scan.write()
    assert_cured("poor_fit", found(), found("--set=data.position_axes=auto"), 0.2, "misfit")


@pytest.mark.slow
def test_wrong_positions_are_named_as_the_cure():
    (scan := plain_scan()).positions_m += np.random.default_rng(0).normal(0, 0.8 * PIXEL_M, (121, 2))
    scan.write()
    faulty = found(AUTO, "--set=pin=[train_conf.refine, model]")
    assert "add positions to train_conf.refine" in faulty[0]["poor_fit"]["message"]
    assert_cured("poor_fit", faulty, found("--set=train_conf.refine=[object, probe, positions]", epochs=14))


def test_too_few_epochs():
    plain_scan().write()
    assert_cured("not_converged", found(epochs=2), found())


@pytest.mark.slow
def test_fitting_the_noise():
    make_scan((32, 32), (16, 16), counts=600).write()
    held_out = "--set=data.validation_fraction=0.2"
    faulty = found(held_out, "--set=train_conf.engine=ml", epochs=40)
    stages = "--set=train_conf.stages=[{engine: ml, epochs: 20}, {engine: neural}]"
    assert_cured("overfitting", faulty, found(held_out, stages), 0.9)


def test_too_little_overlap():
    make_scan((32, 32), (18, 18), jitter_px=0.5).write()
    assert_cured(
        "low_overlap", found("--set=data.region=[[0, 1], [0, 1]]", "--set=data.stride=13"), found(epochs=5)
    )


def test_a_probe_that_overflows_its_window():
    make_scan((48, 48), (10, 10)).write()
    assert_cured("probe_overflows", found("--set=data.bin=4"), found())


@pytest.mark.slow
def test_a_probe_that_has_drifted():
    scan = plain_scan()
    scan.probe = np.roll(scan.probe, 7, 2)
    scan.write()
    given = "--set=model.probe={defocus: null, dataset: probe}"
    assert_cured(
        "probe_drifted",
        found(given),
        found("--set=model.probe.defocus=auto", "--set=truth=null"),
        1,
        "misfit",
    )


def test_a_probe_that_has_faded():
    plain_scan(counts=100).write()  # least squares trusts the empty pixels most, and dims the model
    faulty, cured = (found(f"--set=train_conf.noise={noise}") for noise in ("gaussian", "poisson"))
    assert_cured("probe_faded", faulty, cured, 0.6, "chi2")


@pytest.mark.slow
def test_too_few_modes():
    flags = ("--set=simulate={scan_shape: 14, probe: {modes: 3}}",)
    faulty = found(*flags, "--set=model.probe.modes=1", design="demo")
    assert "model.probe.modes: 3" in faulty[0]["too_few_modes"]["message"]
    assert_cured("too_few_modes", faulty, found(*flags, "--set=model.probe.modes=3", design="demo"))


def test_a_grid_at_the_scan_s_period():
    (scan := plain_scan(jitter_px=0, step_px=4)).probe *= np.exp(0.8j * np.cos(np.arange(32) * np.pi / 2))
    scan.write()
    assert_cured("scan_grid", found("--set=model.probe={defocus: null, dataset: probe}"), found())


@pytest.mark.parametrize(("peak_rad", "is_cured"), [(5, True), slow(7, False)])
def test_phase_wraps(peak_rad, is_cured):
    scan = plain_scan()
    y, x = np.indices(scan.phase.shape)
    scan.phase = scan.phase + peak_rad * np.exp(-((y - 48) ** 2 + (x - 48) ** 2) / 50)
    reshoot(scan)
    assert "potential" not in found()[0]["phase_wraps"]["message"]  # which would drop an X-ray's absorption
    warnings, final = found("--set=model.object.kind=potential", epochs=14)
    assert ("phase_wraps" not in warnings) == (final["nrmse"] < 0.1) == is_cured


@pytest.mark.slow
def test_positions_that_moved_far():
    (scan := plain_scan()).write()
    scan.positions_m *= 1.14
    scan.write()
    refined = "--set=train_conf.refine=[object, probe, positions]"
    assert "positions_moved_far" in found(refined, "--set=truth=null", epochs=20)[0]
    assert (
        "positions_moved_far"
        not in found(
            refined,
            "--set=truth=null",
            f"--set=geometry.object_pixel={1.14 * PIXEL_M} m",
            "--set=model.probe.defocus=auto",
        )[0]
    )


def test_frames_and_pixels_that_do_not_belong():
    scan, random = plain_scan(), np.random.default_rng(0)
    scan.frames[60] = scan.frames[3]
    scan.frames[:, 14, 18] *= random.integers(0, 3, 121).astype("u4")
    scan.write()
    faulty = found()
    assert (
        ": 60" in faulty[0]["outlying_frames"]["message"]
        and "[14, 18]" in faulty[0]["outlying_pixels"]["message"]
    )
    np.save("mask.npy", np.arange(32 * 32).reshape(32, 32) == 14 * 32 + 18)
    cured = found("--set=data={skip: 60, mask: mask.npy}")
    assert cured[0] == {} and cured[1]["nrmse"] < 0.8 * faulty[1]["nrmse"]


def outliers(summary):
    """The messages about them, by code."""
    return {each["code"]: each["message"] for each in summary["warnings"] if "outlying" in each["code"]}


@pytest.mark.parametrize("seed", [1, 2, *map(slow, range(3, 9))])
def test_a_misplaced_null_at_a_high_dose_is_no_outlier(seed):
    """In half of such runs the model is dark in one pixel of one frame that holds thousands of counts."""
    make_scan(scan_shape=(10, 10), counts=1e9).write()
    run = train("--epochs=10", "--set=model.object.kind=potential", f"--set=seed={seed}")
    assert run.summary["final"]["chi2"] > 100
    assert run.summary["warnings"] == []


@pytest.mark.slow
@pytest.mark.parametrize("counts", [1e4, pytest.param(1e9, marks=pytest.mark.slow)])
def test_a_flickering_pixel_and_a_foreign_frame_are_both_left_out_at_any_dose(counts):
    scan = make_scan(scan_shape=(10, 10), counts=counts)
    scan.frames[55] = scan.frames[3]
    scan.frames[:, 10, 14] *= np.random.default_rng(0).integers(0, 3, 100).astype("u4")
    scan.write()
    train("--epochs=20", "--set=model.object.kind=potential", AUTO, "--set=pin=[train_conf.refine, model]")
    listed = yaml.safe_load(Path("run/resolved.hpar.yaml").read_text())["data"]["outliers"]
    assert 55 in listed["frames"] and [10, 14] in listed["pixels"]


@pytest.mark.parametrize("counts", [slow(1e6), 1e9])
def test_a_pixel_that_blinks_in_the_dark_field_is_found(counts):
    """That is where the nulls are, so excusing them must not excuse it."""
    scan = make_scan(scan_shape=(10, 10), counts=counts)
    scan.frames[::2, 3, 14] += int(1e-4 * counts)
    scan.write()
    messages = outliers(train("--epochs=10", "--set=model.object.kind=potential").summary)
    assert "they are at [3, 14]." in messages["outlying_pixels"]


@pytest.mark.parametrize("gain", [1e-4, slow(30)])
def test_frames_that_are_not_counts(gain):
    scan = plain_scan(counts=2e4)
    scan.frames = (scan.frames * gain).astype("f4")
    scan.write()
    faulty = found()
    assert faulty[0]["not_counts"]["evidence"] == pytest.approx(gain, rel=0.6)
    # Frames that were scaled up keep the Poisson loss, so only the measures of fit were wrong.
    assert_cured("not_counts", faulty, cured := found(f"--set=data.gain={gain}"), 1 if gain < 1 else 1.02)
    assert cured[1]["chi2"] == pytest.approx(1, abs=0.15)


def test_errors_that_grow_with_the_light_are_not_taken_for_a_unit():
    scan = plain_scan()
    flicker = np.random.default_rng(3).normal(1, 0.04, scan.frames.shape)
    scan.frames = np.rint(scan.frames * flicker).astype("u4") + np.random.default_rng(4).poisson(
        8, scan.frames.shape
    )
    scan.write()
    warnings, final = found("--set=train_conf.refine=[object, probe, background]")
    assert final["chi2"] > 2 and "not_counts" not in warnings
