"""Fly scans, spectra, reflection and read noise: against exact sums, and on simulated scans."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import yaml
from running import (
    Outcome,
    all_output,
    assert_same_run,
    cleaned,
    invoke,
    plan_of,
    ranks,
    refusal,
    sets,
    slow,
    statuses,
    train,
)
from scans import make_scan

import ptyrecon
from ptyrecon.data.calibration.darks import read_noise_of
from ptyrecon.data.travel import along_neighbours
from ptyrecon.io.formats.base import LoadedArray
from ptyrecon.model.coloured_probe import in_colours
from ptyrecon.physics.colours import Colours
from ptyrecon.physics.detector_grid import DetectorGrid
from ptyrecon.physics.optics import Optics

TIMES = np.array([-0.5, 0.2, 0.5])
LINES = "{wavelengths: [18 nm, 20 nm, 22.5 nm]}"


def simulate(*assignments):
    """Writes scan.h5, its truth and its design. The beam is 5 pixels in radius."""
    design = {
        "geometry": {"wavelength": "20 nm", "angular_pixel": "10 mrad", "scan_step": "220 nm"},
        "simulate": {
            "scan_shape": 12,
            "frame_shape": 32,
            "scan_jitter": 0.15,
            "object": {"pattern": "grains", "phase": "0.7 rad"},
            "probe": {"semiangle": "50 mrad", "defocus": "7 um"},
        },
        "model": {"probe": {"defocus": "6.5 um"}},
        "search": False,
    }
    Path("made.hpar.yaml").write_text(yaml.safe_dump(design))
    result = invoke("simulate", "--design=made", "--out=scan", "--overwrite", *sets(*assignments))
    assert result.exit_code == 0, result.output


def error_of(*assignments, folder="run"):
    return train(*sets(*assignments), folder=folder).summary["final"]["nrmse"]


@pytest.mark.parametrize("incidence_rad", [None, 0.0, 1.2, -0.8])
@pytest.mark.parametrize("window", [(32, 32), (27, 40)])
def test_the_detectors_grid_gives_the_fourier_sum_at_each_pixel(window, incidence_rad):
    wavelength, ratios = 0.3, (0.85, 1.0, 1.4)
    optics = Optics("photon", window, (1.0, 1.0), wavelength, colours=Colours(ratios, ratios))
    optics = optics if incidence_rad is None else optics.at_incidence(incidence_rad)
    y, x = (np.arange(side) - side / 2 for side in window)
    envelope = np.exp(-np.add.outer((y / window[0]) ** 2, (x / window[1]) ** 2) / 0.13**2)
    wave = envelope * np.exp(1j * np.random.default_rng(0).normal(size=window))
    grid = DetectorGrid.of(optics)
    spectra = torch.fft.fft2(torch.from_numpy(wave) * (1 if grid.emphasis is None else grid.emphasis)).expand(
        3, 1, *window
    )
    found = grid.along_y.apply(grid.along_x.apply(spectra).mT).mT.abs().square()[:, 0].numpy()

    sines_y, sines_x = np.meshgrid(*(wavelength * np.fft.fftfreq(side) for side in window), indexing="ij")
    solid_angle = 1
    if incidence_rad is not None:
        distance = np.sqrt(1 + sines_y**2 + sines_x**2)
        solid_angle = (1 - sines_x * np.tan(incidence_rad)) / distance**4
        sine, cosine = np.sin(incidence_rad), np.cos(incidence_rad)
        sines_y, sines_x = sines_y / distance, ((sines_x * cosine + sine) / distance - sine) / cosine
    for ours, ratio in zip(found, ratios, strict=True):
        cycles = np.stack([sines_y, sines_x]) / (wavelength * ratio)
        along_y, along_x = (
            np.exp(-2j * np.pi * k[..., None] * r) for k, r in zip(cycles, (y, x), strict=True)
        )
        exact = abs(np.einsum("ijy,yx,ijx->ij", along_y, wave, along_x)) ** 2 * solid_angle / ratio**2
        is_held = (abs(cycles) < 0.49).all(0)
        assert abs(ours - exact)[is_held].max() < 0.01 * exact.max()
        assert not ours[(abs(cycles) > 0.65).any(0)].any()


@pytest.mark.parametrize(("bandwidth", "side_px"), [(0.01, 64), (0.3, 64), (0.5, 512)])
def test_a_band_keeps_its_mean_and_its_width(bandwidth, side_px):
    colours = Colours.of_band(bandwidth, side_px)
    offsets = np.subtract(colours.ratios, 1)
    assert np.dot(colours.weights, offsets) == pytest.approx(0, abs=1e-12)
    assert 2.3548 * np.dot(colours.weights, offsets**2) ** 0.5 == pytest.approx(bandwidth, rel=1e-4)


def test_a_colours_first_probe_is_that_of_achromatic_optics():
    def probe(ratio):
        k = torch.fft.fftfreq(64, dtype=torch.float64)
        squared_angles = ratio**2 * (k[:, None] ** 2 + k**2)
        pupil = torch.exp(-squared_angles / 0.1**2 + 200j * squared_angles / ratio)
        return torch.fft.fft2(torch.fft.fftshift(torch.fft.ifft2(pupil / pupil.norm())))

    for found, ratio in zip(
        in_colours(probe(1)[None], Colours((0.8, 1.3), (0.5, 0.5))), (0.8, 1.3), strict=True
    ):
        assert abs((found * probe(ratio).conj()).sum()) == pytest.approx(0.5**0.5, rel=1e-3)


def test_the_path_follows_a_curve():
    def circle(times):
        return np.stack([np.sin(times / 4), np.cos(times / 4)], -1)

    frames = np.arange(30)
    found = circle(frames)[:, None] + along_neighbours(circle(frames), TIMES)
    errors = abs(found - circle(frames[:, None] + TIMES)).max((1, 2))
    assert errors[1:-1].max() < 0.002 and errors.max() < 0.03  # of a step of 0.25


@pytest.mark.parametrize("is_snake", [False, True])
@pytest.mark.parametrize("noise", [0, 0.03])
def test_the_path_goes_straight_on_at_the_ends_of_lines(is_snake, noise):
    lines, columns = np.indices((5, 8)).reshape(2, -1)
    headings = np.where(is_snake & (lines % 2 == 1), -1, 1)
    positions = np.stack([lines, headings * (columns - 3.5)], 1) + np.random.default_rng(0).normal(
        0, noise, (40, 2)
    )
    expected = headings[:, None, None] * TIMES[:, None] * (0, 1)
    assert abs(along_neighbours(positions, TIMES) - expected).max() <= 3 * noise


def write_encoder(rows_each, covered=1.0):
    """Of a stage that swings across its line, which no neighbour shows. Returns the true path."""
    scan = make_scan((16, 16), (4, 5))
    scan.write()

    def offsets_m(times):
        return 30e-9 * np.stack([np.sin(3 * times), times], -1)

    counts = np.resize(rows_each, 20)
    frames = np.arange(20).repeat(counts)
    times = covered * np.concatenate([(np.arange(count) + 0.5) / count - 0.5 for count in counts])
    readings_m = np.stack([frames // 5, frames % 5], 1) * 30e-9 + offsets_m(times)
    return frames, readings_m, offsets_m


def test_an_encoders_table_gives_the_positions_and_the_path():
    frames, readings_m, offsets_m = write_encoder([40, 37, 44])
    rows = [
        f"{frame + 1};{1e9 * x:.4f};{1e9 * y:.4f}" for frame, (y, x) in zip(frames, readings_m, strict=True)
    ]
    Path("encoder.csv").write_text("\n".join(["Trigger No.;X (nm);Y (nm)", *rows]).replace(".", ","))
    source = plan_of(
        "scan", "data.positions=encoder.csv", "data.position_unit=nm", "geometry.scan_rotation=90 deg"
    ).source
    turn = np.array([[0, 1], [-1, 0]])
    np.testing.assert_allclose(source.positions_m[7], np.array([30e-9, 60e-9]) @ turn, atol=1e-12)
    times = np.array([-0.4, 0.1, 0.3])
    np.testing.assert_allclose(source.travel_m(times, duty=1)[7], offsets_m(times) @ turn, atol=1e-10)

    Path("encoder.csv").write_text("\n".join(["frame;x (nm);y (nm)", *rows[:40], *rows[77:]]))
    assert "frame 3 follows frame 1" in refusal(
        "train", "--design=scan", *sets("data.positions=encoder.csv", "data.position_unit=nm")
    )


@pytest.mark.parametrize("covered", [1.0, 0.5])
@pytest.mark.parametrize("shape", [(20, 16, 2), (320, 2)])
def test_equally_many_rows_need_no_numbers_and_may_span_the_exposure_alone(shape, covered):
    frames = np.arange(20).repeat(16)
    make_scan((16, 16), (4, 5)).write()
    times = covered * np.tile((np.arange(16) + 0.5) / 16 - 0.5, 20)
    np.save("track.npy", 30e-9 * np.stack([frames // 5, frames % 5 + times], 1).reshape(shape))
    given = ("data.positions=track.npy", "data.position_unit=m")
    assert "geometry.fly_duty" in refusal("train", "--design=scan", *sets(*given))
    source = plan_of("scan", *given, "geometry.fly_duty=0.5").source
    np.testing.assert_allclose(source.travel_m(np.array([0.4]), 0.5)[:, 0], [[0, 6e-9]] * 20, atol=1e-12)


@pytest.mark.parametrize(
    ("assignments", "words"),
    [
        (["geometry.incidence=90 deg"], "geometry.incidence: 90 deg does not light the surface"),
        (["geometry.fly_duty=80"], "0 to 1, not 80"),
        (["geometry.bandwidth=10"], "For 10% write 0.1"),
        (["geometry.spectrum.wavelengths=[0.1 nm, 0.3 nm]"], "the line at 0.3 nm has 3 times"),
        (["geometry.spectrum={energies: [12 keV, 13 keV], weights: [1]}"], "1 weights for 2 lines"),
        (["geometry.spectrum.energies=[12 keV, 13 keV]", "geometry.bandwidth=0.1"], "not both"),
        (["geometry.spectrum.weights=[1, 2]"], "either its wavelengths or its energies"),
        (["geometry.bandwidth=0.1", "geometry.radiation=electron"], "electrons differ too little"),
        (["geometry.bandwidth=0.1", "model.probe.varying=2"], "cannot vary"),
        (
            ["geometry.fly_duty=1", "train_conf.stages=[{engine: dm}]"],
            "geometry.fly_duty: the difference map",
        ),
        (["geometry.incidence=40 deg", "model.object={slices: 2, thickness: 1 um}"], "one slice"),
        (["train_conf.stages=[{refine: [object, incidence]}]"], "not in reflection"),
        (["train_conf.stages=[{refine: [object, spectrum]}]"], "one colour"),
        (["data.read_noise=-1"], "the sigma of a reading"),
    ],
)
def test_what_is_impossible_is_refused(assignments, words):
    make_scan((16, 16), (4, 5)).write()
    assert words in refusal("train", "--design=scan", *sets(*assignments))


def test_a_fly_scan_is_as_sharp_as_its_model():
    simulate("geometry.fly_duty=1")
    assert error_of() < 0.65 * error_of("geometry.fly_duty=0", folder="without")


def test_the_weights_of_lines_are_found_and_stated_ones_are_held():
    simulate(
        f"geometry.spectrum={LINES}",
        f"simulate.spectrum={LINES[:-1]}, weights: [2, 5, 3]}}",
        "simulate.scan_shape=16",
    )
    run = train()
    assert run.summary["refinement"]["spectrum_weights"] == pytest.approx([0.2, 0.5, 0.3], abs=0.04)
    assert run.summary["final"]["nrmse"] < 0.75 * error_of("geometry.spectrum=null", folder="without")
    assert (run.arrays["probe"].shape, run.arrays["probe_by_colour"].shape) == (
        (1, 32, 32),
        (3, 1, 32, 32, 2),
    )
    again = train("--epochs=0", "--set=model.start_from=run", folder="again")
    assert again.summary["final"]["misfit"] == pytest.approx(run.summary["final"]["misfit"], rel=0.02)
    for engine in ("gradient", "ml"):
        flags = sets(
            "geometry.spectrum.weights=[1, 1, 2]", f"train_conf.stages=[{{engine: {engine}, epochs: 3}}]"
        )
        held = train(*flags, folder=engine).summary["refinement"]["spectrum_weights"]
        assert held == pytest.approx([0.25, 0.25, 0.5], abs=0.005)


def test_a_reflection_gives_its_angle_and_its_heights():
    simulate(
        "geometry.incidence=-59 deg", "simulate.incidence=-60 deg", "geometry.scan_step=[220 nm, 440 nm]"
    )
    run = train(*sets("train_conf.stages=[{refine: [object, probe, incidence]}]"))
    assert run.summary["refinement"]["incidence_deg"] == pytest.approx(-60, abs=0.2)
    assert run.attributes["pixel_m"] == pytest.approx([62.5e-9, 125e-9], rel=0.01)
    assert run.summary["final"]["nrmse"] < 0.06 and run.summary["final"]["chi2"] < 1.3
    # At 60 degrees, a step of half a wavelength is half a turn.
    result = ptyrecon.open_result("run")
    np.testing.assert_allclose(run.arrays["height"], -10e-9 * result.projected_phase / np.pi, rtol=0.01)
    np.testing.assert_allclose(result.height_m, run.arrays["height"], rtol=1e-5)
    assert "height.tif" in [path.name for path in result.export("tiff")]
    again = train("--epochs=0", "--set=model.start_from=run", folder="again")
    assert again.summary["final"]["misfit"] == pytest.approx(run.summary["final"]["misfit"], rel=0.01)


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_negative_readings_are_data(dtype):
    scan = make_scan((16, 16), (4, 5), counts=1e4)
    readings = np.rint(2 * scan.frames + np.random.default_rng(0).normal(0, 8, scan.frames.shape)).astype(
        dtype
    )
    replace(scan, frames=readings).write()
    assert readings.min() < -20
    np.testing.assert_allclose(cleaned("data.gain=2", "data.read_noise=8"), (readings / 2 + 16).clip(min=0))


@pytest.mark.parametrize("count", [2, 20])
def test_dark_frames_give_the_read_noise_despite_patterns_drift_and_cosmic_rays(count):
    random = np.random.default_rng(0)
    darks = (
        random.normal(100, 30, (64, 64))
        + random.normal(0, 9, (count, 1, 1))
        + random.normal(0, 5, (count, 64, 64))
    )
    darks[0, :3, :9] += 300
    assert read_noise_of(LoadedArray("darks", darks), np.ones((64, 64), bool)) == pytest.approx(5, rel=0.04)


@pytest.mark.parametrize("sigma", [1, 8])
def test_read_noise_is_found_from_the_frames_and_fitted_as_noise(sigma):
    simulate(f"simulate.detector.read_noise={sigma}", "simulate.counts_per_frame=1e5")
    with h5py.File("scan.h5", "a") as file:
        file["frames"][5] = np.random.default_rng(0).normal(0, sigma, (32, 32))
    summary = train(*sets("data.read_noise=auto")).summary
    assert summary["calibration"]["read_noise"] == pytest.approx(sigma, rel=0.1)
    assert summary["final"]["chi2"] == pytest.approx(1, abs=0.15)
    assert summary["cleaning"]["empty_frames"] == 1


@pytest.mark.parametrize(
    ("truth", "name", "value"),
    [
        slow("simulate.fly_duty=1", "fly_duty", 1),
        slow("simulate.fly_duty=0.6", "fly_duty", 0.6),
        slow("simulate.bandwidth=0.3", "bandwidth", 0.3),
        slow("simulate.probe.modes=3", "modes", 3),
    ],
)
def test_a_default_run_finds_what_the_design_leaves_out(truth, name, value):
    simulate(truth, "simulate.scan_shape=16", "search=auto")
    summary = train().summary
    kept = [entry for entry in summary["search"] if entry["kept"]]
    assert ([entry["name"] for entry in kept], summary["verdict"]) == ([name], "sound")
    assert list(kept[0]["change"].values()) == pytest.approx([value], rel=0.2)


def test_three_ranks_and_a_resumed_run_equal_one_unbroken():
    simulate(
        "geometry={incidence: 50 deg, fly_duty: 1}",
        f"geometry.spectrum={LINES}",
        "simulate={scan_shape: 7, counts_per_frame: 1e4, detector: {read_noise: 2}}",
    )
    stages = "train_conf.stages=[{epochs: 6, decay_epochs: 6, refine: [object, probe, incidence]}]"
    flags = sets("precision=float64", "batch_size=7", stages)
    with ranks(3, "--device=cpu", *flags, "--epochs=3") as processes:
        assert statuses(processes) == [0] * 3, all_output()
    assert abs(Outcome.of("run").summary["refinement"]["incidence_deg"] - 50) > 1e-3
    assert_same_run(train(*flags, "--resume"), train(*flags, folder="alone"))
    assert "fly_duty changed" in refusal(
        "train", "--design=scan", "--base-path=run", *flags, "--resume", "--set=geometry.fly_duty=0.5"
    )
