"""A beam that drifts or wanders over the detector, against what a scan was made with."""

import subprocess
import sys
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from running import (
    Outcome,
    all_output,
    assert_same_run,
    codes,
    invoke,
    plan_of,
    ranks,
    refusal,
    slow,
    statuses,
    train,
)
from scans import PIXEL_M, expected_counts, make_scan
from scipy import ndimage

import ptyrecon
from ptyrecon.cluster.signals import StopRequest

SIDE = 10
SCORED = ("--set=truth.file=scan.truth.h5", "--epochs=10")
ELECTRONS = "--set=geometry.radiation=electron"
REFINED = "--set=train_conf.refine=[object, probe, beam_shift]"
# It has shear and curl, as the drift of a rotated scan does.
DRIFT_PX = np.array([[2.0, 0.8], [-0.6, 1.5]])


def crystal_rad(y, x):
    """Columns five pixels apart, on a lattice that is turned against the scan."""
    along = np.cos(2 * np.pi * (0.96 * y + 0.28 * x) / 5)
    across = np.cos(2 * np.pi * (0.96 * x - 0.28 * y) / 5)
    return 0.8 * np.exp(along + across - 2)


def drifting_scan(scale=1.0, offset_px=0.0, wander_px=0.0, counts=1e6, phase_rad=crystal_rad):
    """The scan, and its true (frames, 2) shifts. `phase_rad` takes pixels from the scan's centre."""
    scan = make_scan((32, 32), (SIDE, SIDE), counts=counts, is_edge_soft=True)
    centre_m = scan.positions_m.mean(0)
    shares = (scan.positions_m - centre_m) / np.ptp(scan.positions_m, axis=0)
    shifts_px = scale * shares @ DRIFT_PX.T + wander_px
    scan.phase = phase_rad(*np.indices(scan.phase.shape) - (centre_m / PIXEL_M)[:, None, None])
    mean = expected_counts(
        np.exp(1j * scan.phase)[None],
        scan.probe,
        scan.positions_m,
        (PIXEL_M,) * 2,
        0,
        beam_shifts_px=shifts_px + offset_px,
    )
    scan.frames = np.random.default_rng(0).poisson(mean).astype(np.uint32)
    scan.write()
    return scan, shifts_px


def error_of(run):
    return run.summary["final"]["nrmse"]


@pytest.mark.slow
@pytest.mark.parametrize(("counts", "offset_px", "scale"), [(1e6, 0, 1), (1e4, 0.4, 2)])
def test_the_drift_of_electrons_is_corrected(counts, offset_px, scale):
    drifting_scan(0, offset_px, counts=counts)
    clean = train(ELECTRONS, *SCORED, folder="clean")
    assert clean.summary["calibration"]["descan_px"] == 0
    assert "beam_shift_px" not in clean.arrays

    _, shifts_px = drifting_scan(scale, offset_px, counts=counts)
    run = train(ELECTRONS, *SCORED)
    assert error_of(run) < 1.2 * error_of(clean)
    assert run.summary["calibration"]["descan_px"] == pytest.approx(np.ptp(shifts_px, axis=0).max(), rel=0.05)
    assert abs(run.arrays["beam_shift_px"] - shifts_px).max() < 0.1
    assert "beam_drift" not in codes(run.summary)

    ignored = train(ELECTRONS, *SCORED, "--set=data.descan=false", folder="ignored")
    assert error_of(ignored) > 3 * error_of(run)
    assert "beam_drift" in codes(ignored.summary)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 3])
def test_half_a_pixel_on_a_small_scan_leaves_no_bowl(seed):
    """The beam's edge shows only half of this drift, as the grains deflect it too."""
    runs = []
    for descan_px in (0, 0.5):
        made = f"--set=simulate={{scan_shape: 12, descan: {descan_px}, object: {{pattern: grains}}}}"
        flags = (made, f"--set=seed={seed}", "--overwrite")
        assert invoke("simulate", "--design=demo", "--out=made", *flags).exit_code == 0
        runs.append(train("--set=data.descan=true", design="made", folder=f"run{descan_px}"))
    assert error_of(runs[1]) < 1.2 * error_of(runs[0])
    assert [run.summary["calibration"]["descan_px"] for run in runs] == pytest.approx([0, 0.5], abs=0.04)


def test_a_drift_that_the_beam_s_edge_leaves_in_doubt_is_found_in_the_object():
    drifting_scan(0.1)
    run = train(ELECTRONS, *SCORED)
    assert error_of(run) < run.summary["history"][-1]["nrmse"] / 2
    assert codes(run.summary) == []


@pytest.mark.parametrize(
    "phase_rad",
    [
        lambda y, x: (0.15 * x + crystal_rad(y, x)) * (x > 0),
        slow(lambda y, x: (0.004 * x**2 + crystal_rad(y, x)) * (x > 0)),
        slow(lambda y, x: 2 * np.sqrt((1 - (y**2 + x**2) / 17**2).clip(min=0))),
    ],
    ids=["field", "charge", "ball"],
)
def test_a_specimen_that_deflects_the_beam_keeps_its_phase(phase_rad):
    drifting_scan(0, phase_rad=phase_rad)
    run = train(ELECTRONS, *SCORED)
    assert error_of(run) < 0.05
    assert run.summary["calibration"]["descan_px"] < 0.05


def test_a_bowl_that_fills_the_scan_is_removed_and_reported():
    scan, _ = drifting_scan(0, phase_rad=lambda y, x: 0.002 * (y**2 + x**2) + crystal_rad(y, x))
    offsets_px = (scan.positions_m - scan.positions_m.mean(0)) / PIXEL_M
    depth_rad = 0.002 * np.ptp(np.square(offsets_px).sum(1))
    assert train(ELECTRONS, *SCORED).summary["calibration"]["descan_bowl_rad"] == pytest.approx(
        depth_rad, rel=0.1
    )
    assert "data.descan: false keeps it" in Path("run/train.log").read_text()


def test_the_saved_result_gives_the_reported_misfit_and_serves_as_a_start():
    scan, _ = drifting_scan()
    skipping = "--set=data.skip=[7]"
    run = train(ELECTRONS, REFINED, skipping, draw=True)
    result = ptyrecon.open_result("run")
    counts = expected_counts(
        result.object,
        result.probe,
        result.positions_m,
        result.pixel_m,
        result.origin_m,
        beam_shifts_px=result.beam_shift_px,
    )
    used = run.arrays["used"]
    misfit = ((np.sqrt(counts) - np.sqrt(scan.frames)) ** 2)[used].sum() / scan.frames[used].sum()
    assert run.summary["final"]["misfit"] == pytest.approx(misfit, rel=1e-3)
    assert "s beam shift" in (result.folder / "report.html").read_text()

    start = "--set=model={start_from: run, probe: {defocus: null}}"
    again = train(ELECTRONS, start, skipping, "--epochs=0", folder="again")
    np.testing.assert_allclose(again.arrays["beam_shift_px"], result.beam_shift_px, atol=1e-6)


def test_photons_get_a_warning_whose_cure_works():
    _, shifts_px = drifting_scan(0.3)
    warned = train(*SCORED)
    (warning,) = [each for each in warned.summary["warnings"] if each["code"] == "beam_drift"]
    assert warning["evidence"] == pytest.approx(np.ptp(shifts_px, axis=0).max(), rel=0.2)
    assert "data.descan: true" in warning["message"]
    assert "beam_shift_px" not in warned.arrays

    cured = train(*SCORED, "--set=data.descan=true", folder="cured")
    assert error_of(cured) < error_of(warned) / 3
    assert codes(cured.summary) == []
    assert "beam_drift" not in codes(train("--set=data.descan=false", folder="lens").summary)


@pytest.mark.parametrize("spoilt", ["gap", "cross", "flicker", "binned", "corner"])
def test_the_drift_is_measured_on_real_detectors(spoilt):
    scan, shifts_px = drifting_scan()
    flags = []
    if spoilt == "gap":  # across the beam's edge
        scan.frames[:, 22:24] = 2**32 - 1
    elif spoilt == "cross":  # between four chips
        scan.frames[:, 14:17] = scan.frames[:, :, 18:20] = 2**32 - 1
    elif spoilt == "flicker":
        scan.frames = np.random.default_rng(0).poisson(
            scan.frames * np.linspace(0.5, 1.5, SIDE**2)[:, None, None]
        )
        scan.frames[13] = 0
    elif spoilt == "corner":
        scan.frames = np.fft.ifftshift(scan.frames, (1, 2))
        flags = ["--set=data.zero_frequency=corner"]
    scan.write()
    with mock.patch("ptyrecon.data.drift.edges.MAX_BOX_PX", 16 if spoilt == "binned" else 96):
        run = train(ELECTRONS, "--epochs=0", *flags)
    assert abs(run.arrays["beam_shift_px"] - shifts_px).max() < 0.1


@pytest.mark.parametrize("scan_shape", [(1, 40), (2, 2), (1, 1)])
def test_a_line_or_a_few_frames_do_no_harm(scan_shape):
    frames = scan_shape[0] * scan_shape[1]
    shifts_px = np.linspace(-1, 1, frames)[:, None] * [1, 0.5] * (frames > 1)
    make_scan(scan_shape=scan_shape, jitter_px=0, beam_shifts_px=shifts_px).write()
    run = train(ELECTRONS, REFINED, "--epochs=3")
    assert run.summary["calibration"]["descan_px"] == pytest.approx(2 if frames == 40 else 0, abs=0.15)
    assert "step_shortened" not in codes(run.summary)


@pytest.mark.parametrize("peak_rad", [1, 3])
def test_a_particle_is_not_taken_for_a_drift(peak_rad):
    drifting_scan(0, phase_rad=lambda y, x: peak_rad * np.sqrt((1 - (y**2 + x**2) / 10**2).clip(min=0)))
    assert train(ELECTRONS, "--epochs=0").summary["calibration"]["descan_px"] == 0


def wander_without_drift():
    """Slow and quick parts, like a beamline's."""
    noise = np.random.default_rng(0).normal(size=(2, SIDE**2, 2))
    wander_px = 0.15 * noise[0] + ndimage.gaussian_filter1d(noise[1], 5, axis=0)
    plane = np.column_stack([make_scan(scan_shape=(SIDE, SIDE)).positions_m / PIXEL_M, np.ones(SIDE**2)])
    return wander_px - plane @ np.linalg.lstsq(plane, wander_px)[0]


@pytest.mark.parametrize(
    "stages", ["[{epochs: 12}]", slow("[{epochs: 6}, {engine: ml, epochs: 20}]"), slow("[{engine: neural}]")]
)
def test_each_frame_s_own_shift_is_fitted(stages):
    _, shifts_px = drifting_scan(0, wander_px=wander_without_drift())
    run = train(SCORED[0], REFINED, "--set=data.validation_fraction=0.1", f"--set=train_conf.stages={stages}")
    assert (run.arrays["beam_shift_px"] - shifts_px).std() < 0.1 * shifts_px.std()
    assert run.summary["final"]["chi2"] < 1.3
    assert run.summary["final"]["val_loss"] < 2
    assert run.summary["refinement"]["beam_shift_rms_px"] == pytest.approx(2**0.5 * shifts_px.std(), rel=0.1)


@pytest.mark.slow
def test_a_wander_is_found_and_cured():
    drifting_scan(0, wander_px=wander_without_drift())
    tried = train(*SCORED, "--set=search=auto").summary["search"]
    assert [entry["name"] for entry in tried if entry["kept"]] == ["beam_shift"]


def test_refining_leaves_a_steady_beam_s_smooth_phase_in_the_object():
    drifting_scan(0, phase_rad=lambda y, x: crystal_rad(y, x) + 1.5 * np.sin(y / 6) * np.cos(x / 7))
    run = train(*SCORED, REFINED)
    assert run.summary["refinement"]["beam_shift_rms_px"] < 0.03
    assert error_of(run) < 0.04


EXACT = (
    ELECTRONS,
    "--device=cpu",
    "--set=precision=float64",
    "--set=batch_size=17",
    "--set=data.validation_fraction=0.1",
    "--set=train_conf.stages=[{engine: dm, epochs: 1}, {epochs: 3, refine: [object, probe, beam_shift]}]",
)


@pytest.mark.slow
def test_three_ranks_and_a_run_that_was_stopped_equal_an_unbroken_one():
    drifting_scan(wander_px=wander_without_drift())
    unbroken = train(*EXACT, folder="unbroken")
    assert unbroken.summary["calibration"]["descan_px"] > 1
    with ranks(3, *EXACT) as processes:
        assert statuses(processes) == [0] * 3, all_output()
    assert_same_run(Outcome.of("run"), unbroken, 1e-7)

    polls = count(-14)
    with mock.patch.object(StopRequest, "__bool__", lambda _: next(polls) > 0):
        assert train(*EXACT, folder="stopped", status=75).summary["epochs_done"] == 2
    resume = ("train", "--design=scan", "--base-path=stopped", "--resume", *EXACT)
    assert "data.descan changed from True to False" in refusal(*resume, "--set=data.descan=false")
    assert invoke(*resume).exit_code == 0
    assert_same_run(Outcome.of("stopped"), unbroken, 1e-12)


def test_held_out_frames_never_steer_the_drift():
    scan, _ = drifting_scan()
    flags = (ELECTRONS, "--set=data.validation_fraction=0.2", "--set=precision=float64", "--epochs=1")
    run = train(*flags)
    held_out = plan_of("run/resolved").partition.held_out
    scan.frames[held_out] = np.roll(scan.frames[held_out], 3, 1)
    scan.write()
    np.testing.assert_array_equal(train(*flags, folder="spoilt").arrays["object"], run.arrays["object"])


@pytest.mark.parametrize("setting", ["data.descan=true", "train_conf.refine=[object, beam_shift]"])
def test_the_near_field_refuses_it(setting):
    make_scan().write()
    near = "geometry={propagation: near, object_pixel: null, distance: 20 um, detector_pixel: 10 nm}"
    message = refusal("train", "--design=scan", f"--set={near}", f"--set={setting}")
    assert setting.partition("=")[0] in message
    assert "only in the far field" in message


@pytest.mark.slow
def test_a_simulated_drift_is_found_with_the_geometry():
    small = "--set=simulate={scan_shape: 12, descan: 3, object: {pattern: grains}}"
    turned = "--set=geometry.scan_rotation=30 deg"
    assert invoke("simulate", "--design=demo", "--out=made", small, turned).exit_code == 0
    flags = ("--set=data={descan: true, position_axes: auto}", "--set=model.probe.defocus=auto", "--epochs=0")
    found = train(*flags, design="made").summary["calibration"]
    assert found["descan_px"] == pytest.approx(3, rel=0.1)
    assert found["position_axes"] == ["y", "x"]
    assert found["defocus_m"] == pytest.approx(6e-4, rel=0.1)


def outside_error(shared, tool, flags, *settings, scoring=()):
    subprocess.run([sys.executable, shared / "tools" / tool, "made", *flags.split()], check=True)
    run = train("--overwrite", *settings, design="made")
    score = [sys.executable, shared / "tools/score.py", "run/recon.h5", "made.truth.h5", *scoring]
    words = subprocess.check_output(score, text=True).split()
    return dict(zip(words[::2], map(float, words[1::2]), strict=True)), run.summary


@pytest.mark.slow
@pytest.mark.parametrize("others", ["", "--dose 1e4 --rotation 30 --offset 0.4"])
def test_an_independent_simulation_of_descan(shared, others):
    thin = f"--thickness 47 --slices 4 --scan 20 {others}"
    clean, _ = outside_error(shared, "make_stem.py", thin)
    for descan_px in (2, 4):
        errors, summary = outside_error(shared, "make_stem.py", f"{thin} --descan {descan_px}")
        assert errors["unwrapped_nrmse"] <= 1.2 * clean["unwrapped_nrmse"]
        assert summary["calibration"]["descan_px"] == pytest.approx(descan_px, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 4])
def test_an_independent_simulation_of_pointing(shared, seed):
    flags = f"--pointing 0.3 --seed {seed} --object-seed {seed}"
    errors, _ = outside_error(shared, "make_beamline.py", flags, REFINED, scoring=["--bowl"])
    assert errors["phase_nrmse"] <= 0.05


@pytest.mark.parametrize(("typed", "meant"), [("'true'", True), ("Off", False), (1, True), ("AUTO", "auto")])
def test_descan_is_spelt_like_other_switches(typed, meant):
    make_scan().write()
    assert plan_of("scan", f"data.descan={typed}").design.descan == meant
