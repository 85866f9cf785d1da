"""Positions, flux, background and the near field, against what a scan was made with."""

import numpy as np
import pytest
import torch
from running import plan_of, problem_of, slow, train
from scans import PIXEL_M, WAVELENGTH_M, expected_counts, make_scan
from scipy import ndimage

SCORED = "--set=truth.file=scan.truth.h5"
POSITIONS = "--set=train_conf.refine=[object, probe, positions]"
HELD_OUT = "--set=data.validation_fraction=0.1"


def held_out_frames():
    return plan_of("run/resolved").partition.held_out


def errors_px(found_m, true_m):
    errors = (found_m - true_m) / PIXEL_M
    return np.linalg.norm(errors - errors.mean(0), axis=1)


@pytest.mark.parametrize("stages", [slow("[{epochs: 25}]"), "[{epochs: 6}, {engine: ml, epochs: 40}]"])
def test_jitter_is_found_for_held_out_frames_too(stages, device):
    scan = make_scan((32, 32), (10, 10))
    true_m, scan.positions_m = (
        scan.positions_m,
        scan.positions_m + np.random.default_rng(1).normal(0, 0.7 * PIXEL_M, (100, 2)),
    )
    scan.write()
    run = train(POSITIONS, HELD_OUT, f"--set=train_conf.stages={stages}", f"--device={device}", draw=True)
    errors = errors_px(run.arrays["positions"], true_m)
    assert errors.mean() < 0.1 and errors[held_out_frames()].mean() < 0.1
    assert abs(run.arrays["positions"].mean(0) - scan.positions_m.mean(0)).max() < 0.05 * PIXEL_M
    assert run.summary["refinement"]["jitter_rms_px"] == pytest.approx(0.7 * 2**0.5, rel=0.15)

    again = train(
        "--set=model={start_from: run, probe: {defocus: null}}",
        POSITIONS,
        HELD_OUT,
        "--epochs=0",
        folder="again",
    )
    np.testing.assert_array_equal(again.arrays["positions"], run.arrays["positions"])
    assert again.summary["final"] == pytest.approx(run.summary["final"], rel=0.01)


@pytest.mark.slow
def test_a_wrong_scale_turn_and_shear_are_found():
    scan, matrix = make_scan((32, 32), (14, 14)), np.array([[1.04, -0.035], [0.045, 1.02]])
    true_m, scan.positions_m = scan.positions_m, scan.positions_m @ np.linalg.inv(matrix).T
    scan.write()
    run = train(POSITIONS, "--epochs=20")
    np.testing.assert_allclose(run.summary["refinement"]["affine"], matrix, atol=0.004)
    assert run.summary["refinement"]["scan_turn_deg"] == pytest.approx(2.2, abs=0.2)
    assert errors_px(run.arrays["positions"], true_m).mean() < 0.1


@pytest.mark.parametrize(("engine", "least_edges"), [("gradient", 2), ("ml", 1)])
def test_positions_are_held_at_the_edge_of_the_canvas(engine, least_edges):
    """A run that began without refining them has a margin of two pixels, and these want more."""
    scan = make_scan()
    rows = scan.positions_m.reshape(8, 8, 2)
    rows[0, :, 0] += 3 * PIXEL_M
    rows[-1, :, 0] -= 3 * PIXEL_M
    scan.positions_m *= 0.9
    scan.write()
    train("--set=train_conf.stages=[{epochs: 1}]")
    stages = f"[{{epochs: 1}}, {{engine: {engine}, epochs: 14, refine: [object, probe, positions]}}]"
    run = train(f"--set=train_conf.stages={stages}", "--resume")
    tops_px = (run.arrays["positions"][:, 0] - run.attributes["origin_m"][0]) / PIXEL_M - 12
    last_top_px = run.arrays["object"].shape[1] - 24
    room_px = np.array([tops_px.min(), last_top_px - tops_px.max()])
    assert room_px.min() > -1e-3
    assert (room_px < 1e-3).sum() >= least_edges  # or nothing would have had to be held


@pytest.mark.parametrize("move_px", [-1e6, 1e6, float("nan")])
def test_a_blown_up_position_reaches_the_guard_and_not_beyond_the_canvas(move_px):
    make_scan().write()
    _, problem = problem_of("train_conf.refine=[object, positions]")
    problem.model.corrections["positions"].value.fill_(move_px)
    corners = problem.batch(torch.arange(64)).corners.numpy()
    assert corners.min() >= 0
    assert (corners + 24 <= problem.model.canvas.shape).all()


@pytest.mark.slow
def test_flux_and_background_cost_little(device):
    y, x = np.indices((32, 32))
    flux, background = (
        np.random.default_rng(1).normal(1, 0.1, 144),
        0.2 + 2 * np.exp(-((y - 5) ** 2 + (x - 20) ** 2) / 60),
    )
    flags = (SCORED, HELD_OUT, "--epochs=20", f"--device={device}")
    make_scan((32, 32), (12, 12), counts=3e5).write()
    clean = train(*flags, folder="clean").summary["final"]["nrmse"]
    (scan := make_scan((32, 32), (12, 12), counts=3e5, flux=flux, background=background)).write()
    assert train(*flags, folder="ignored").summary["final"]["nrmse"] > 1.5 * clean
    run = train(*flags, "--set=train_conf.refine=[object, probe, flux, background]", draw=True)
    arrays = run.arrays
    assert run.summary["final"]["nrmse"] < 1.25 * clean
    assert (arrays["flux"] / flux).std() < 0.01 and arrays["flux"].mean() == pytest.approx(1, abs=0.02)
    is_dark = np.hypot(y - 16, x - 16) > 10
    assert arrays["background"][is_dark].mean() == pytest.approx(background[is_dark].mean(), rel=0.25)
    assert np.corrcoef(arrays["background"][is_dark], background[is_dark])[0, 1] > 0.6

    grid, fitted = (
        (run.attributes["pixel_m"], run.attributes["origin_m"]),
        ~np.isin(range(144), held_out_frames()),
    )
    counts = expected_counts(arrays["object"], arrays["probe"], arrays["positions"], *grid)
    counts = arrays["flux"][:, None, None] * counts + arrays["background"]
    misfit = ((np.sqrt(counts) - np.sqrt(scan.frames)) ** 2)[fitted].sum() / scan.frames[fitted].sum()
    assert run.summary["final"]["misfit"] == pytest.approx(misfit, rel=1e-3)


@pytest.mark.parametrize("engine", ["gradient", "ml"])
def test_held_out_frames_never_move_what_is_shared(engine):
    (scan := make_scan(background=2)).write()
    stage = f"{{engine: {engine}, epochs: 4, refine: [object, probe, positions, flux, background]}}"
    flags = (HELD_OUT, "--set=precision=float64", f"--set=train_conf.stages=[{stage}]")
    run = train(*flags)
    scan.frames[held_out_frames()] = scan.frames[0] // 2
    scan.write()
    spoilt = train(*flags, folder="spoilt")
    for name in ("object", "probe", "background"):
        np.testing.assert_allclose(spoilt.arrays[name], run.arrays[name], atol=1e-9)
    assert (spoilt.arrays["flux"][held_out_frames()] < 0.7).all()


GRADIENT = "[{epochs: 30}]"
DM_THEN_ML = "[{engine: dm, epochs: 10}, {engine: ml, epochs: 50}]"


@pytest.mark.parametrize(
    ("magnification", "stages"), [slow(1, GRADIENT), (50, GRADIENT), (1, DM_THEN_ML), slow(50, DM_THEN_ML)]
)
def test_near_field(magnification, stages):
    scan, random, near_m = make_scan((32, 40), (7, 7)), np.random.default_rng(2), 2e-5
    y, x = np.indices((32, 40))
    speckle = ndimage.gaussian_filter(random.normal(size=(32, 40)), 1.5, mode="wrap")
    scan.probe = (100 * np.exp(-((((y - 16) / 11) ** 2 + ((x - 20) / 14) ** 2) ** 2) + 3j * speckle))[None]
    optics = {"wavelength_m": WAVELENGTH_M, "near_m": near_m}
    mean = expected_counts(
        np.exp(1j * scan.phase[None]), scan.probe, scan.positions_m, (PIXEL_M,) * 2, 0, **optics
    )
    scan.frames = random.poisson(mean)
    distance_m = near_m * magnification
    geometry = {"propagation": "near", "wavelength": f"{WAVELENGTH_M} m", "distance": f"{distance_m} m"}
    geometry["detector_pixel"] = f"{PIXEL_M * magnification} m"
    if magnification > 1:
        geometry["focus_to_sample"] = f"{distance_m / (magnification - 1)} m"
    scan.write(geometry=geometry, model={})
    run = train(SCORED, f"--set=train_conf.stages={stages}")
    assert (run.summary["final"]["nrmse"] < 0.1, run.summary["warnings"]) == (True, [])
    grid = (run.attributes["pixel_m"], run.attributes["origin_m"])
    counts = expected_counts(run.arrays["object"], run.arrays["probe"], scan.positions_m, *grid, **optics)
    misfit = ((np.sqrt(counts) - np.sqrt(scan.frames)) ** 2).sum() / scan.frames.sum()
    assert run.summary["final"]["misfit"] == pytest.approx(misfit, rel=1e-3)


@pytest.mark.parametrize(
    "setting", ["model.object={slices: 2, thickness: 1 um}", "train_conf.noise=amplitude"]
)
def test_a_background_is_fitted_under_the_amplitude_loss(setting):
    """Several slices warm up under it. Its slope is unbounded where the model and the background are dark."""
    make_scan(background=3).write()
    run = train("--set=train_conf.refine=[object, probe, background]", f"--set={setting}", "--epochs=10")
    assert "step_shortened" not in [warning["code"] for warning in run.summary["warnings"]]
    assert run.summary["final"]["chi2"] < 2
