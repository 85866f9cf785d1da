"""Faults of real instruments: each is simulated, and then found or modelled."""

from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import yaml
from running import (
    Outcome,
    all_output,
    assert_same_run,
    codes,
    invoke,
    ranks,
    refusal,
    sets,
    slow,
    statuses,
    train,
)
from scans import PIXEL_M, WAVELENGTH_M, expected_counts, make_scan, squared_frequencies
from scipy import ndimage, special

import ptyrecon
from ptyrecon.analysis.aberrations import probe_aberrations
from ptyrecon.cluster.boxes import Box
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.calibration.centering import Sample
from ptyrecon.data.calibration.disc import disc_radius_px
from ptyrecon.engines.slow_modes.scan_warp import _Warps
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.warping import pixel_grid

SLAB = "{slices: 4, thickness: 20 um}"


def simulate(*assignments, epochs=12):
    """Writes scan.h5, its truth and its design. The beam is 6 pixels in radius."""
    design = {
        "geometry": {"wavelength": "0.1 nm", "object_pixel": "10 nm", "scan_step": "33 nm"},
        "simulate": {
            "scan_shape": 11,
            "frame_shape": 32,
            "object": {"pattern": "grains"},
            "probe": {"semiangle": "2 mrad", "defocus": "30 um"},
        },
        "model": {"probe": {"semiangle": "2 mrad", "defocus": "28 um"}},
        "train_conf": {"epochs": epochs},
        "search": False,
    }
    Path("made.hpar.yaml").write_text(yaml.safe_dump(design))
    result = invoke("simulate", "--design=made", "--out=scan", "--overwrite", *sets(*assignments))
    assert result.exit_code == 0, result.output


def refining(*names):
    return f"train_conf.refine=[object, probe, {', '.join(names)}]"


def without_and_with(*cure, before=()):
    return train(*sets(*before), folder="without").summary, train(*sets(*cure)).summary


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cure", "found"),
    [
        ("simulate.detector.blur=0.7", refining("blur"), {"blur_px": (0.7, 0.03)}),
        ("simulate.detector.blur=0.7", "model.detector.blur=0.7", {}),
        ("simulate.probe.variation=0.3 rad", "model.probe.varying=5", {}),
        ("simulate.pixel_scale=1.04", refining("pixel_size"), {"pixel_scale": (1.04, 0.006)}),
        ("simulate.position_errors={drift: 15 nm}", refining("positions"), {}),
        ("simulate.position_errors={lines: 20 nm}", refining("positions"), {}),
        ("simulate.position_errors={random: 20 nm}", refining("positions"), {}),
    ],
)
def test_a_fault_that_is_modelled_leaves_only_shot_noise(fault, cure, found):
    simulate(fault, epochs=25)
    without, cured = without_and_with(cure)
    assert cured["final"]["chi2"] < min(2, without["final"]["chi2"])
    assert cured["final"]["nrmse"] < 0.6 * without["final"]["nrmse"]
    for key, (truth, tolerance) in found.items():
        assert cured["refinement"][key] == pytest.approx(truth, abs=tolerance)


@pytest.mark.slow
def test_saturation_is_found_and_modelled():
    simulate("simulate.detector.saturation=9000", epochs=20)
    without, cured = without_and_with("data.saturation=auto", before=["data.saturation=null"])
    assert cured["calibration"]["saturation"] == 9000
    assert cured["final"]["nrmse"] < 0.7 * without["final"]["nrmse"]
    simulate()
    assert train("--set=data.saturation=auto", "--epochs=0", folder="clean").summary["calibration"] == {
        "saturation": None
    }


@pytest.mark.slow
def test_a_probe_wider_than_its_window_is_oversampled():
    simulate(
        "simulate.detector.oversample=2",
        "simulate.probe.defocus=80 um",
        "model.probe.defocus=80 um",
        epochs=20,
    )
    without, cured = without_and_with("model.detector.oversample=2")
    assert Outcome.of("run").arrays["probe"].shape == (1, 64, 64)
    assert cured["final"]["chi2"] < 1.5 and cured["final"]["nrmse"] < 0.5 * without["final"]["nrmse"]


def test_padding_gives_back_the_pixel_that_a_crop_took():
    simulate()
    without, cured = without_and_with("data.crop=16", "model.detector.pad=2", before=["data.crop=16"])
    np.testing.assert_allclose(Outcome.of("run").attributes["pixel_m"], PIXEL_M)
    assert cured["final"]["chi2"] < 0.5 * without["final"]["chi2"]


@pytest.mark.slow
def test_a_flickering_specimen_needs_object_modes():
    simulate("simulate.object.flicker=0.3 rad", epochs=25)
    without, cured = without_and_with("model.object.modes=2")
    assert cured["final"]["chi2"] < 0.2 * without["final"]["chi2"]
    assert cured["refinement"]["object_modes_spread"] == pytest.approx(0.3, rel=0.3)
    assert ptyrecon.open_result("run").object_modes.shape[:2] == (2, 1)


def test_a_lopsided_point_spread_is_used_the_right_way_round():
    scan = make_scan(is_noisy=False)
    spread = np.array([[0, 0.1, 0, 0], [0, 0.05, 0.6, 0.2], [0, 0, 0.05, 0]])
    scan.frames = ndimage.convolve(scan.frames, spread[None], mode="wrap")
    scan.write()
    np.save("right.npy", 7 * spread)
    np.save("mirrored.npy", np.pad(spread, [(0, 0), (0, 1)])[::-1, ::-1])
    held = "model.probe={dataset: probe, defocus: null}", "train_conf.stages=[{epochs: 12, refine: [object]}]"
    right, mirrored = (
        train(*sets(*held, f"model.detector.blur={name}.npy"), folder=name) for name in ("right", "mirrored")
    )
    assert right.summary["final"]["misfit"] < 0.05 * mirrored.summary["final"]["misfit"]
    assert right.arrays["point_spread"].sum() == pytest.approx(1)


def leaning_columns(walk_px, spacing_m=5e-6, slices=4):
    """A scan of equal layers. A beam that walks one way equals layers that are shifted the other."""
    scan = make_scan((32, 32), (10, 10))
    spectrum = np.fft.fft2(scan.phase / 2)
    layers = [np.fft.ifft2(ndimage.fourier_shift(spectrum, -depth * walk_px)).real for depth in range(slices)]
    transmission = np.exp(1j * np.array(layers))
    mean = expected_counts(
        transmission, scan.probe, scan.positions_m, (PIXEL_M,) * 2, 0, WAVELENGTH_M, spacing_m
    )
    scan.frames = np.random.default_rng(0).poisson(mean).astype(np.uint32)
    scan.write()


@pytest.mark.parametrize(
    "stages",
    [
        "[{epochs: 25}]",
        slow("[{epochs: 8, refine: [object, probe]}, {engine: ml, epochs: 60}]"),
        slow("[{epochs: 8, refine: [object, probe]}, {engine: neural, epochs: 30}]"),
    ],
)
def test_tilt_and_thickness_are_found(stages):
    leaning_columns(np.array([0.25, -0.4]))
    model = "model.object={slices: 4, thickness: 24 um}"
    run = train(*sets(model, refining("tilt", "thickness"), f"train_conf.stages={stages}"))
    found = run.summary["refinement"]
    assert found["thickness_m"] == pytest.approx(20e-6, rel=0.08)
    assert run.attributes["slice_m"] == pytest.approx(found["thickness_m"] / 4)
    np.testing.assert_allclose(found["tilt_mrad"], [0.5, -0.8], atol=0.1)
    assert max(found["bend_mrad"]) < 0.1


def test_a_stated_tilt_is_the_simulated_one():
    simulate(
        f"simulate.object={SLAB}", "simulate.object.tilt=[1 mrad, -2 mrad]", "simulate.object.phase=0.4 rad"
    )
    right, wrong = (
        train(*sets(f"model.object={SLAB}", f"model.object.tilt={tilt}"), folder=name).summary["final"][
            "nrmse"
        ]
        for name, tilt in (("right", "[1 mrad, -2 mrad]"), ("wrong", "[-1 mrad, 2 mrad]"))
    )
    assert right < 0.7 * wrong


def test_a_warp_moves_the_object_as_it_moves_the_frames():
    torch.manual_seed(0)
    warps = _Warps(5 + 40 * torch.rand(400, 2, dtype=torch.float64), radius_px=4, stretched=[], most_degree=6)
    grid_px = pixel_grid(Box(0, 0, 50, 57), torch.zeros(1, dtype=torch.float64))
    steps = torch.eye(warps.recipes.shape[-1], dtype=torch.float64)
    step = torch.randn_like(steps[0])
    moves_px = warps.moves_px(grid_px.flatten(0, 1), step).view_as(grid_px)
    torch.testing.assert_close(warps.on_pixels(Box(0, 0, 50, 57), step, step.device), moves_px)
    for axis, scaling in enumerate(warps.scalings):
        first, below, beside = warps.moves_px(grid_px[(20, 21, 20), (20, 20, 21)], steps[scaling])
        strains = torch.stack([below - first, beside - first])
        assert strains.nonzero().tolist() == [[axis, axis]]
    first, *others = warps.moves_px(grid_px[(20, 21, 20), (20, 20, 21)], warps.even_stretch)
    torch.testing.assert_close(torch.stack(others) - first, torch.eye(2, dtype=torch.float64))


def test_a_blur_that_is_still_being_found_does_not_stretch_the_scan():
    simulate("simulate.detector.blur=1.0")
    stages = "[{epochs: 10, decay_epochs: 9, refine: [object, probe, blur, positions]}]"
    found = train(f"--set=train_conf.stages={stages}").summary["refinement"]
    assert np.mean(found["scan_scale"]) == pytest.approx(1, abs=0.002)


def test_aberrations_are_read_out_with_their_signs():
    k_y, k_x = np.meshgrid(*[np.fft.fftfreq(64, 2e-11)] * 2, indexing="ij")
    angle, azimuth = 2e-12 * np.hypot(k_y, k_x), np.arctan2(k_y, k_x)
    chi = angle**2 / 2 * (8e-9 + 4e-9 * np.cos(2 * (azimuth - 0.4)))
    chi += angle**3 / 3 * 2e-7 * np.cos(azimuth - 1) + angle**4 / 4 * 1e-5
    probe = np.fft.fftshift(np.fft.ifft2((angle < 0.022) * np.exp(-2j * np.pi * chi / 2e-12)))
    blank = np.ones((1, 4, 4))
    moved = np.roll(probe, (2, -3), (0, 1))[None]
    result = Reconstruction(
        blank, blank, True, moved, np.zeros((1, 2)), (2e-11,) * 2, (0, 0), wavelength_m=2e-12
    )
    found = probe_aberrations(result)
    truth = {"C10": 8e-9, "C12": 4e-9, "phi12": 0.4, "C21": 2e-7, "phi21": 1, "C30": 1e-5}
    assert {name: found[name] for name in truth} == pytest.approx(truth, rel=1e-6, abs=0)


@pytest.mark.parametrize(
    ("lens", "truth"),
    [
        ("{defocus: [33 um, 23 um]}", {"C10": -28e-6, "C12": 5e-6, "phi12": 0}),
        (
            "{aberrations: {c21: 5 mm, PHI21: 0.7 rad, Cs: 2 m}}",
            {"C10": -28e-6, "C21": 5e-3, "phi21": 0.7, "C30": 2},
        ),
    ],
)
def test_a_stated_lens_makes_the_first_probe(lens, truth):
    simulate()
    found = train(f"--set=model.probe={lens}", "--epochs=0").summary["refinement"]["aberrations"]
    assert {name: found[name] for name in truth} == pytest.approx(
        truth, rel=0.01, abs=1e-7 if "C21" in truth else 1e-6
    )


@pytest.mark.parametrize(("radius_px", "blur_px"), [(6.3, 0.3), (13.9, 0.8), (40.2, 1.5)])
def test_the_disc_is_measured_to_a_fraction_of_a_pixel(radius_px, blur_px):
    distance_px = np.hypot(*(np.indices((96, 96)) - np.array([47.3, 49.6])[:, None, None]))
    mean = 500 * special.ndtr((radius_px - distance_px) / blur_px) + 30 * np.exp(-distance_px / radius_px)
    frame = np.random.default_rng(0).poisson(64 * mean) / 64
    good = np.ones_like(frame, bool)
    good[50:53] = False
    assert disc_radius_px(Sample(frame * good, frame, good, 64)) == pytest.approx(radius_px, rel=0.005)


def test_the_angle_of_a_pixel_is_found_from_the_disc():
    simulate("simulate.frame_shape=48", "simulate.object.phase=0.3 rad")
    run = train(*sets("geometry={object_pixel: null, angular_pixel: auto}"), "--epochs=0")
    assert run.summary["calibration"]["angular_pixel_rad"] == pytest.approx(0.01 / 48, rel=0.015)
    np.testing.assert_allclose(run.attributes["pixel_m"], PIXEL_M, rtol=0.015)


def test_a_given_probe_behind_a_beamstop_is_held_and_the_image_is_not_called_sound():
    scan = make_scan((32, 32), (10, 10), counts=1e7)
    scan.write()
    np.save("stop.npy", np.fft.fftshift(squared_frequencies((32, 32), (1, 1))) < 0.27**2)
    flags = sets("model.probe={dataset: probe, defocus: null}", "data={mask: stop.npy, mask_marks: bad}")
    run = train(*flags, "--epochs=40")
    assert "beam_hidden" in codes(run.summary)
    np.testing.assert_allclose(run.arrays["probe"], scan.probe, atol=1e-3 * abs(scan.probe).max())
    assert run.summary["final"]["misfit"] < 0.05


EVERYTHING = sets(
    "precision=float64",
    "batch_size=7",
    "data.validation_fraction=0.1",
    "data.saturation=30000",
    "model.object={kind: potential, slices: 4, thickness: 20 um, tilt: [0.1 mrad, 0], modes: 2}",
    "model.probe={modes: 2, varying: 2}",
    "model.detector={blur: 0.4, pad: 1.25}",
    refining("positions", "flux", "background", "tilt", "thickness", "blur", "pixel_size"),
    "train_conf.stages=[{epochs: 4, decay_epochs: 4}, {engine: ml, epochs: 2}, {engine: neural, epochs: 2}]",
)


@pytest.mark.slow
def test_all_at_once_on_three_ranks_through_a_stop_and_into_a_later_run():
    simulate(
        "simulate.frame_shape=16",
        "simulate.scan_shape=7",
        "simulate.probe.defocus=20 um",
        "model.probe.defocus=20 um",
    )
    unbroken = train(*EVERYTHING, folder="unbroken", draw=True)
    held = {
        "tilt_rad",
        "thickness_m",
        "blur_px",
        "pixel_scale",
        "object_modes",
        "probe_basis",
        "probe_weights",
    }
    assert all(unbroken.arrays[name].any() for name in held)
    page = Path("unbroken/report.html").read_text()
    assert all(
        text in page for text in ("tilt over the scan", "Variation 2", "modes differ", "<th>blur</th>")
    )

    with ranks(3, "--device=cpu", *EVERYTHING) as processes:
        assert statuses(processes) == [0] * 3, all_output()
    assert_same_run(Outcome.of("run"), unbroken, 1e-6)

    polls = count(-27)
    with mock.patch.object(StopRequest, "__bool__", lambda _: next(polls) > 0):
        assert train(*EVERYTHING, folder="stopped", status=75).summary["epochs_done"] == 3
    resume = ("train", "--design=scan", "--base-path=stopped", "--resume", "--device=cpu", *EVERYTHING)
    assert "model.probe.varying changed from 2 to 3" in refusal(*resume, "--set=model.probe.varying=3")
    assert invoke(*resume).exit_code == 0
    assert_same_run(Outcome.of("stopped"), unbroken, 1e-10)

    earlier = (
        "model={start_from: unbroken, probe: {defocus: null, semiangle: null}}",
        "train_conf.stages=[{epochs: 0}]",
    )
    later = train(*EVERYTHING, *sets(*earlier), folder="later").summary
    assert later["final"]["misfit"] == pytest.approx(unbroken.summary["final"]["misfit"], rel=0.02)
    assert later["refinement"]["pixel_scale"] == pytest.approx(unbroken.summary["refinement"]["pixel_scale"])


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        ([refining("tilt")], "one slice has no tilt"),
        (["train_conf.engine=dm", "model.detector.pad=2"], "does not model model.detector.pad"),
        (["model.probe.aberrations={C13: 1 nm}"], "'C13' is not an aberration"),
        (["model.probe.aberrations={C10: 1 um}"], "C10 is minus the defocus"),
        (["model.object.tilt=3 mrad"], "along y and x"),
        (["model.detector.blur={dataset: positions}"], "is no point spread"),
        (["model.detector.blur={dataset: frames}"], "one real image"),
        (["data.saturation=0"], "a stored value above zero"),
        (["geometry={object_pixel: null, angular_pixel: auto}"], "Add model.probe.semiangle"),
    ],
)
def test_bad_input_is_refused(assignments, message):
    make_scan().write()
    assert message in refusal("train", "--design=scan", *sets(*assignments))


@pytest.mark.slow
def test_a_thick_crystal_in_focus_is_right_or_is_called_wrong():
    slab = "{thickness: 160 A, slices: 14}"
    assignments = (
        *("simulate.object.thickness=160 A", f"model.object={slab}", "simulate.scan_shape=18"),
        *("simulate.frame_shape=64", "geometry.angular_pixel=1.55 mrad", "geometry.scan_step=0.5 A"),
        "simulate.probe.defocus=0",
        "model.probe={defocus: 0, modes: 1}",
        "train_conf.stages=[{epochs: 40}]",
    )
    summary = train(*sets(*assignments), design="pto3").summary
    assert summary["final"]["nrmse"] < 0.15 or (summary["verdict"], summary["cause"]) == ("wrong", "poor_fit")
