from pathlib import Path

import h5py
import numpy as np
import pytest
from running import EXACT, assert_same_run, invoke, plan_of, refusal, slow, train
from scans import PIXEL_M, WAVELENGTH_M, expected_counts, make_scan
from scipy import ndimage

from ptyrecon.analysis.score import Scorer
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.truth import Truth

SCORED = "--set=truth.file=scan.truth.h5"
GIVEN_PROBE = "--set=model.probe={defocus: null, dataset: probe}"


@pytest.mark.parametrize(
    ("frame_shape", "scan_shape"), [slow((32, 32), (10, 10)), ((33, 33), (10, 10)), ((32, 48), (7, 15))]
)
def test_any_shape_reconstructs(frame_shape, scan_shape, device):
    make_scan(frame_shape, scan_shape).write()
    summary = train(SCORED, "--epochs=10", f"--device={device}").summary
    assert summary["final"]["nrmse"] < 0.04
    assert (summary["device"], summary["warnings"]) == (device.type, [])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["complex", "potential"])
@pytest.mark.parametrize(("counts", "limit"), [(1e3, 0.6), (1e6, 0.06), (1e9, 0.03)])
def test_defaults_span_six_decades_of_dose(counts, limit, kind):
    make_scan(scan_shape=(10, 10), counts=counts).write()
    summary = train(SCORED, "--epochs=12", f"--set=model.object.kind={kind}").summary
    assert summary["final"]["nrmse"] < limit
    assert summary["warnings"] == []


@pytest.mark.parametrize(
    ("factor", "noise"), [(1e-6, "auto"), slow(37.5, "auto"), (1, "gaussian"), (1, "amplitude")]
)
def test_other_losses_and_frames_that_are_not_counts(factor, noise):
    scan = make_scan(scan_shape=(10, 10))
    scan.frames = (scan.frames * factor).astype(np.float32)
    scan.write()
    assert train(SCORED, "--epochs=10", f"--set=train_conf.noise={noise}").summary["final"]["nrmse"] < 0.06


@pytest.mark.parametrize("kind", ["complex", "potential"])
def test_the_saved_result_gives_the_reported_misfit(kind, device):
    scan = make_scan((21, 26))
    scan.write()
    model = f"{{object: {{kind: {kind}, slices: 3, thickness: 9 um}}, probe: {{modes: 2}}}}"
    run = train(f"--set=model={model}", f"--device={device}", draw=True)
    arrays, grid = run.arrays, (run.attributes["pixel_m"], run.attributes["origin_m"])
    counts = expected_counts(
        arrays["object"], arrays["probe"], arrays["positions"], *grid, WAVELENGTH_M, 3e-6
    )
    misfit = ((np.sqrt(counts) - np.sqrt(scan.frames)) ** 2).sum() / scan.frames.sum()
    assert run.summary["final"]["misfit"] == pytest.approx(misfit, rel=1e-3)
    np.testing.assert_allclose(
        np.exp(1j * arrays["phase"]), arrays["object"] / abs(arrays["object"]), atol=1e-5
    )
    assert kind == "complex" or arrays["phase"].min() >= 0
    gram = arrays["probe"].reshape(2, -1) @ arrays["probe"].reshape(2, -1).conj().T
    assert abs(gram[0, 1]) < 1e-4 * abs(gram[1, 1]) < 1e-4 * abs(gram[0, 0])
    assert gram.trace().real == pytest.approx(scan.frames.sum((1, 2)).mean(), rel=1e-4)


def test_held_out_frames_and_the_truth_never_steer():
    scan = make_scan()
    scan.write()
    flags = ("--set=data.validation_fraction=0.2", "--set=precision=float64")
    run = train(*flags, SCORED)
    held_out = plan_of("run/resolved").partition.held_out
    grid = (run.attributes["pixel_m"], run.attributes["origin_m"])
    model = (
        expected_counts(run.arrays["object"], run.arrays["probe"], scan.positions_m[held_out], *grid) + 0.02
    )
    counts = scan.frames[held_out] + 0.02
    deviance = 2 * (model - counts + counts * np.log(counts / model)).mean()
    assert run.summary["final"]["val_loss"] == pytest.approx(deviance, rel=1e-9)
    assert (run.summary["num_frames"], run.summary["history"][0]["frames"]) == (64, 51)

    scan.frames[held_out] = 7
    scan.write()
    np.testing.assert_array_equal(train(*flags, folder="spoilt").arrays["object"], run.arrays["object"])


@pytest.mark.fine_nudge
def test_a_probe_that_is_not_refined_is_only_scaled():
    scan = make_scan()
    scan.probe = np.concatenate(
        [0.001 * scan.probe, 0.002 * np.roll(scan.probe, 1, 1)]
    )  # not orthogonal, weak first
    scan.write()
    run = train(GIVEN_PROBE, "--set=train_conf.refine=[object]", "--set=precision=float64")
    np.testing.assert_allclose(
        run.arrays["probe"], scan.probe * run.summary["calibration"]["probe_scale"], atol=1e-9
    )


def test_missing_modes_are_generated():
    scan = make_scan()
    scan.write()
    probe = train(GIVEN_PROBE, "--set=model.probe.modes=4", "--epochs=0").arrays["probe"]
    powers = (abs(probe) ** 2).sum((1, 2))
    assert len(probe) == 4
    assert (powers[1:] / powers[0] > 0.01).all()
    assert abs(np.vdot(probe[0], scan.probe)) == pytest.approx(np.sqrt(powers[0] * 1e6), rel=1e-4)


def test_positions_far_from_the_origin_come_out_as_they_went_in():
    scan = make_scan()
    scan.write()
    converged = "--epochs=12"  # before that, float32's rounding alone moves the misfit by a few percent
    near = train(converged, folder="near")
    scan.positions_m += [0.3, -0.02]
    scan.write()
    far = train(converged)
    np.testing.assert_array_equal(far.arrays["positions"], scan.positions_m)
    assert far.summary["final"]["misfit"] == pytest.approx(near.summary["final"]["misfit"], rel=0.02)


def test_a_step_far_too_large_backs_off(device):
    make_scan().write()
    summary = train(
        SCORED, "--epochs=8", "--set=train_conf.lr={object: 100, probe: 100}", f"--device={device}"
    ).summary
    assert {warning["code"] for warning in summary["warnings"]} == {"step_shortened"}
    assert (summary["epochs_done"], summary["final"]["nrmse"] < 0.15) == (8, True)


def test_a_hopeless_step_ends_as_diverged_with_a_finite_result():
    make_scan().write()
    run = train("--set=train_conf.lr={object: 1e6, probe: 1e6}", status=3, draw=True)
    assert run.summary["status"] == "diverged"
    assert all(np.isfinite(array).all() for array in (*run.arrays.values(), run.summary["final"]["misfit"]))


@pytest.mark.gpu
def test_a_gpu_gives_what_a_cpu_gives():
    make_scan().write()
    assert_same_run(train(*EXACT, "--device=cuda", folder="gpu"), train(*EXACT))


@pytest.mark.parametrize("is_unwrapped", [False, True])
def test_the_score_forgives_only_what_cannot_be_known(is_unwrapped):
    scan = make_scan(scan_shape=(12, 12))
    y, x = np.indices(scan.phase.shape)

    def score(phase):
        phase = phase[None] if is_unwrapped else np.angle(np.exp(1j * phase[None]))
        result = Reconstruction(
            np.exp(1j * phase), phase, is_unwrapped, scan.probe, scan.positions_m, (PIXEL_M,) * 2, (0, 0)
        )
        return Scorer(Truth(scan.phase[None], scan.positions_m, PIXEL_M, np.zeros(2)), result).scores(result)[
            "nrmse"
        ]

    assert score(ndimage.shift(scan.phase, (2.4, -3.7), order=5) + 0.2 * y - 0.11 * x + 3) < 0.01
    assert score(0.8 * scan.phase) == pytest.approx(0.2, abs=0.01)
    assert score(-scan.phase) > 1


@pytest.mark.parametrize("shift_px", [(0.5, 0), (-0.5, 0.5), (0.4, -0.4)])
def test_the_score_of_a_bent_crystal_is_not_taken_a_lattice_vector_off(shift_px):
    scan = make_scan(scan_shape=(12, 12))
    y, x = np.indices(scan.phase.shape)

    def phase_at(y, x):
        lattice = np.cos(2 * np.pi * y / 4.5) + np.cos(2 * np.pi * x / 4.5)
        return (0.4 * lattice + np.sin(y / 6) * np.cos(x / 7))[None]

    found = phase_at(y + shift_px[0], x + shift_px[1])
    result = Reconstruction(
        np.exp(1j * found), found, True, scan.probe, scan.positions_m, (PIXEL_M,) * 2, (0, 0)
    )
    scorer = Scorer(Truth(phase_at(y, x), scan.positions_m, PIXEL_M, np.zeros(2)), result)
    assert scorer.scores(result)["nrmse"] < 0.01


@pytest.mark.slow
def test_simulate_writes_a_scan_that_trains_as_the_design_does():
    small = (
        "--set=simulate.scan_shape=[8, 9]",
        "--set=geometry.scan_rotation=30 deg",
        "--set=precision=float64",
    )
    assert invoke("simulate", "--design=demo", "--out=made/star", *small).exit_code == 0
    assert "--overwrite" in refusal("simulate", "--design=demo", "--out=made/star")
    Path("made").rename("moved")
    from_file = train("--epochs=6", design="moved/star", folder="file")
    assert_same_run(
        from_file, train("--epochs=6", *small, design="demo"), 1e-5
    )  # the truth is stored in float32
    assert from_file.summary["final"]["nrmse"] < 0.15
    with h5py.File("moved/star.truth.h5") as file:
        assert file["phase"][()].min() == pytest.approx(-1, abs=0.01)  # matter has negative phase for X-rays


@pytest.mark.slow
def test_electrons_through_several_slices():
    Path("thick.hpar.yaml").write_text("""
simulate:
  scan_shape: 14
  frame_shape: [32, 40]
  object: {pattern: grains, slices: 2, thickness: 12 nm, phase: 0.6 rad, absorption: 0}
  probe: {semiangle: 20 mrad, defocus: -6 nm}
geometry: {energy: 200 kV, angular_pixel: 2.5 mrad, scan_step: 0.8 A}
model:
  object: {slices: 2, thickness: 12 nm}
  probe: {semiangle: 20 mrad, defocus: -5.5 nm}
train_conf: {epochs: 12}
""")
    thick, thin = (train(f"--set=model.object.slices={n}", design="thick", folder=f"run{n}") for n in (2, 1))
    assert thick.summary["final"]["nrmse"] < 0.15
    assert thick.summary["final"]["misfit"] < thin.summary["final"]["misfit"] / 3


@pytest.mark.slow
def test_a_beam_that_comes_to_a_focus_inside_the_specimen_needs_no_shorter_step():
    slab = "slices: 3, thickness: 0.6 mm"
    flags = (
        f"--set=simulate.object={{pattern: grains, phase: 0.7 rad, {slab}}}",
        f"--set=model.object={{{slab}}}",
    )
    summary = train(*flags, "--epochs=14", "--set=search=false", design="demo").summary
    assert "step_shortened" not in [warning["code"] for warning in summary["warnings"]]
    assert summary["final"]["nrmse"] < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_many_thin_slices_need_no_shorter_step(seed):
    flags = ("--set=simulate.scan_shape=14", "--set=model.object={slices: 16, thickness: 0.05 mm}")
    summary = train(*flags, f"--set=seed={seed}", "--epochs=6", design="demo").summary
    assert "step_shortened" not in [warning["code"] for warning in summary["warnings"]]
    assert summary["final"]["nrmse"] < 0.15
