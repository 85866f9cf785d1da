"""Fourier ptychography, against images that are summed here from their definition, and measured ones."""

import signal
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import yaml
from running import (
    Outcome,
    assert_same_run,
    codes,
    invoke,
    outside_scores,
    ranks,
    refusal,
    sets,
    slow,
    statuses,
    train,
    wait_until,
)
from scipy import ndimage

from ptyrecon.data.tiles import Tiling
from ptyrecon.tiling.mosaic import joined

WAVELENGTH_M = 520e-9
APERTURE = 0.1
PIXEL_M = 1.5e-6
HEIGHT_M = 0.08
PITCH_M = 4e-3
FINE = 4
MARGIN_PX = 24
LEVEL = 5000


@dataclass(frozen=True)
class Slide:
    """Bars that absorb and advance the phase, under 9 x 9 LEDs."""

    shape: tuple = (48, 56)
    defocus_m: float = 25e-6
    coma_rad: float = 0.0  # along x, at the pupil's edge
    dome_rad: float = 0.0  # of one wide cell
    tilt: float = 0.0  # of the defocus along x
    pixel_m: float = PIXEL_M

    @property
    def leds_m(self):
        return (np.indices((9, 9)).reshape(2, -1).T - 4) * PITCH_M

    def places_m(self, axis):
        """Of the specimen's pixels, from the middle of the images' first pixel."""
        return (np.arange(FINE * (self.shape[axis] + 2 * MARGIN_PX)) / FINE - MARGIN_PX) * self.pixel_m

    @cache  # noqa: B019
    def phase_rad(self):
        noise = np.random.default_rng(1).standard_normal([len(self.places_m(axis)) for axis in (0, 1)])
        matter = ndimage.gaussian_filter(1.0 * (ndimage.gaussian_filter(noise, 3) > 0.04), 1.5)
        y, x = np.indices(noise.shape) - np.array(noise.shape)[:, None, None] / 2
        dome = np.exp(-((np.hypot(y, x) / 50) ** 4))
        return 0.7 * (matter - ndimage.gaussian_filter(matter, 10)) + self.dome_rad * dome

    def pupil(self, q_y, q_x, defocus_m):
        squares = q_y**2 + q_x**2
        cutoff = APERTURE / WAVELENGTH_M
        coma_rad = self.coma_rad * (3 * squares / cutoff**2 - 2) * q_x / cutoff
        return (squares < cutoff**2) * np.exp(1j * (coma_rad - np.pi * WAVELENGTH_M * defocus_m * squares))

    @cache  # noqa: B019
    def expected(self):
        y_m, x_m = (self.places_m(axis) - self.shape[axis] // 2 * self.pixel_m for axis in (0, 1))
        fading = np.outer(*((np.hanning(len(each)) * 4).clip(max=1) for each in (y_m, x_m)))
        specimen = np.exp((1j - 0.4) * self.phase_rad()) * fading
        q_y, q_x = (np.fft.fftfreq(len(each), self.pixel_m / FINE) for each in (y_m, x_m))
        seen = np.s_[FINE * MARGIN_PX : -FINE * MARGIN_PX : FINE]
        ends_m = self.tilt * x_m[seen][[0, -1]]
        pupils = [self.pupil(q_y[:, None], q_x, self.defocus_m + each) for each in np.unique(ends_m)]
        across = np.linspace(0, 1, self.shape[1])
        images = []
        for led_y, led_x in self.leds_m:
            way_m = np.sqrt((y_m[:, None] - led_y) ** 2 + (x_m - led_x) ** 2 + HEIGHT_M**2)
            light = (HEIGHT_M / way_m) ** 2 * np.exp(2j * np.pi * way_m / WAVELENGTH_M)
            spectrum = np.fft.fft2(specimen * light)
            waves = [np.fft.ifft2(spectrum * pupil)[seen, seen] for pupil in pupils]
            images.append(abs(waves[0] * (1 - across) + waves[-1] * across) ** 2)
        return LEVEL * np.array(images)

    def write(self, change=lambda expected: expected, leds_m=None, **arrays):
        frames = np.random.default_rng(0).poisson(change(self.expected())).astype("u4")
        with h5py.File("scan.h5", "w") as file:
            file.update(frames=frames, positions=self.leds_m if leds_m is None else leds_m, **arrays)
        geometry = {
            "propagation": "fourier",
            "wavelength": f"{WAVELENGTH_M} m",
            "numerical_aperture": APERTURE,
            "image_pixel": f"{self.pixel_m} m",
            "distance": f"{HEIGHT_M} m",
        }
        data = {"file": "scan.h5", "frames": "frames", "positions": "positions"}
        Path("scan.hpar.yaml").write_text(yaml.safe_dump({"data": data, "geometry": geometry}))
        return self

    def errors(self, run):
        """Of the phase where the result says that it lies, over the truth's RMS. No shift is allowed for."""
        found = run.arrays["phase"][0]
        places_m = (
            np.indices(found.shape) * run.attributes["pixel_m"][0] + run.attributes["origin_m"][:, None, None]
        )
        truth = ndimage.map_coordinates(self.phase_rad(), FINE * (places_m / self.pixel_m + MARGIN_PX))
        return (found - truth - (found - truth).mean()) / truth.std()

    def error(self, run):
        return self.errors(run)[8:-8, 8:-8].std()


SLIDE = Slide()
MAX_ERROR = 0.13
IS_BRIGHT = (np.hypot(*SLIDE.leds_m.T) < APERTURE * HEIGHT_M * 1.01)[:, None, None]


def test_the_result_is_the_specimen_upright_and_in_metres_with_its_pupil_and_leds():
    slide = Slide(coma_rad=0.6).write()
    run = train("--frc", draw=True)
    assert (run.summary["verdict"], codes(run.summary)) == ("sound", [])
    assert slide.error(run) < MAX_ERROR
    assert run.summary["refinement"]["defocus_m"] == pytest.approx(slide.defocus_m, abs=2e-6)
    assert abs(run.arrays["positions"] - slide.leds_m).max() < 0.1 * PITCH_M
    assert run.summary["final"]["resolution_m"] < 0.6 * WAVELENGTH_M / APERTURE / 2

    (pupil,) = run.arrays["probe"]
    y, x = np.indices(pupil.shape) - np.array(pupil.shape)[:, None, None] // 2
    pixel_y, pixel_x = run.arrays["pupil_pixel_per_m"]
    truth = slide.pupil(y * pixel_y, x * pixel_x, slide.defocus_m)
    assert abs(np.vdot(truth, pupil)) / np.linalg.norm(truth) / np.linalg.norm(pupil) > 0.98

    assert invoke("export", "run", "--to=tiff").exit_code == 0
    with tifffile.TiffFile("run/export/projected_phase.tif") as image:
        assert 1e-6 / image.pages.first.resolution[0] == pytest.approx(run.attributes["pixel_m"][1])
    assert "Choose tiff" in refusal("export", "run", "--to=cxi")


FAULTS = {
    "stray light": lambda images: images + 60 + 80 * np.linspace(0, 1, images.shape[-1]),
    "a haze from each LED": lambda images: (
        images + 80 * np.exp(-(SLIDE.leds_m**2).sum(1) / 2e-4)[:, None, None]
    ),
    "uneven LEDs": lambda images: images * np.random.default_rng(0).uniform(0.6, 1.3, (len(images), 1, 1)),
    "a dead LED": lambda images: images * (np.arange(len(images)) != 40)[:, None, None],
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_of_the_light_are_fitted(fault):
    SLIDE.write(FAULTS[fault])
    assert SLIDE.error(train("--epochs=12")) < 1.3 * MAX_ERROR


def test_saturated_pixels_are_found_and_say_only_at_least_so_much():
    SLIDE.write()
    with h5py.File("scan.h5", "r+") as file:
        file["frames"][...] = file["frames"][()].clip(max=5600)
    run = train("--epochs=12")
    assert run.summary["calibration"]["saturation"] == 5600
    assert SLIDE.error(run) < 1.3 * MAX_ERROR


def test_exposures_are_allowed_for():
    exposures = np.where(IS_BRIGHT, 1.0, 30.0)
    SLIDE.write(lambda images: images * exposures, exposures=exposures.ravel())
    run = train(*sets("data.exposures=exposures"))
    assert run.summary["verdict"] == "sound"
    assert SLIDE.error(run) < MAX_ERROR


def test_a_wide_cell_keeps_its_phase():
    slide = Slide(dome_rad=1.5).write()
    assert slide.error(train()) < 0.25


def test_a_masked_pixel_does_not_mislead_the_calibration():
    mask = np.zeros(SLIDE.shape, bool)
    mask[20, 30] = True
    SLIDE.write(lambda images: images * ~mask, mask=mask)
    assert train("--epochs=0", *sets("data.mask=mask")).summary["calibration"].keys() == {"defocus_m"}


def _turned(leds_m, degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return leds_m @ [[cos, sin], [-sin, cos]]


TABLES = {
    "shifted and turned": _turned(SLIDE.leds_m, 3) + np.array([1e-3, -0.7e-3]),
    "one LED off": SLIDE.leds_m + np.array([PITCH_M, 0]),
    "too wide": 1.12 * SLIDE.leds_m,
    "mirrored": SLIDE.leds_m * (-1, 1),
    "both signs mistaken": -SLIDE.leds_m,
}


@pytest.mark.parametrize("table", TABLES)
def test_a_board_that_is_not_as_stated_is_found(table):
    SLIDE.write(leds_m=TABLES[table])
    run = train()
    assert run.summary["verdict"] == "sound"
    assert SLIDE.error(run) < 1.2 * MAX_ERROR
    at_true_height_m = (
        run.arrays["positions"] * HEIGHT_M / run.summary["calibration"].get("distance_m", HEIGHT_M)
    )
    assert np.linalg.norm(at_true_height_m - SLIDE.leds_m, axis=1).mean() < 0.08 * PITCH_M


@pytest.mark.parametrize(("defocus_m", "stated"), [(-120e-6, "auto"), slow(70e-6, "-10um")])
def test_a_large_defocus_is_found(defocus_m, stated):
    slide = Slide(defocus_m=defocus_m).write()
    run = train("--epochs=12", *sets(f"model.probe.defocus={stated}"))
    assert run.summary["refinement"]["defocus_m"] == pytest.approx(defocus_m, abs=3e-6)
    assert slide.error(run) < 1.3 * MAX_ERROR


def test_a_table_in_another_order_is_refused_and_a_partly_wrong_one_is_judged():
    order = np.arange(len(SLIDE.leds_m))
    SLIDE.write(leds_m=SLIDE.leds_m[np.hypot(*SLIDE.leds_m.T).argsort()])
    assert "data.positions: the LEDs do not fit the images" in refusal("train", "--design=scan")
    is_dark = ~IS_BRIGHT.ravel()
    order[is_dark] = np.random.default_rng(0).permutation(order[is_dark])
    SLIDE.write(leds_m=SLIDE.leds_m[order])
    assert train("--epochs=8").summary["cause"] == "poor_fit"


@pytest.mark.parametrize(
    ("assignment", "key"),
    [
        ("train_conf.engine=ml", "engine"),
        ("model.probe.modes=2", "model.probe.modes"),
        ("train_conf.refine=[object,beam_shift]", "refine"),
        ("data.position_unit=um", "data.positions"),
        ("geometry.image_pixel=6.5mm", "geometry"),
    ],
)
def test_what_cannot_be_fitted_is_refused(assignment, key):
    SLIDE.write()
    assert f"{key}: " in refusal("train", "--design=scan", *sets(assignment))


EXACT = ("--epochs=4", *sets("precision=float64", "data.validation_fraction=0.1"))


def test_two_ranks_and_a_resumed_run_equal_one_unbroken():
    SLIDE.write()
    alone = train(*EXACT, folder="alone")
    with ranks(2, *EXACT) as processes:
        assert statuses(processes) == [0, 0]
    assert_same_run(Outcome.of("run"), alone, 1e-6)
    steady = sets("train_conf.decay_epochs=9")
    train(*EXACT, *steady, "--epochs=2", folder="resumed")
    assert_same_run(
        train(*EXACT, *steady, "--resume", folder="resumed"), train(*EXACT, *steady, folder="whole")
    )


def test_a_gpu_gives_what_a_cpu_does(gpu):
    SLIDE.write()
    on_cpu = train("--epochs=4", folder="cpu")
    on_gpu = train("--epochs=4", "--device=cuda")
    assert on_gpu.summary["device"] == "cuda"
    assert abs(on_gpu.arrays["object"] - on_cpu.arrays["object"]).max() < 0.01


FIELD = Slide(shape=(48, 112), tilt=0.15)
TILED = ("--epochs=8", *sets("tile_size=48"))


def test_tiles_have_their_own_defocus_and_no_seam_and_are_the_same_from_a_stopped_job_of_two_ranks():
    FIELD.write()
    alone = train(*TILED, folder="alone", draw=True)
    assert alone.summary["verdict"] == "sound"
    centres_m = alone.arrays["tile_centres_m"][0, :, 1] - FIELD.shape[1] // 2 * PIXEL_M
    assert alone.arrays["tile_defocus_m"][0] == pytest.approx(
        FIELD.defocus_m + FIELD.tilt * centres_m, abs=3e-6
    )
    by_column = FIELD.errors(alone)[8:-8].std(0)
    fineness = len(by_column) // FIELD.shape[1]
    in_overlaps = np.r_[32 * fineness : 48 * fineness, 64 * fineness : 80 * fineness]
    assert by_column[in_overlaps].mean() < 1.2 * np.delete(by_column, in_overlaps)[8:-8].mean()
    assert FIELD.error(alone) < 1.3 * MAX_ERROR

    with ranks(2, *TILED) as processes:
        wait_until(lambda: any(Path("run/checkpoint/tiles").glob("*.npz")), pause_s=0.005)
        processes[0].send_signal(signal.SIGTERM)
        assert set(statuses(processes)) <= {0, 75}
    done = {path: path.stat().st_mtime_ns for path in Path("run/checkpoint/tiles").glob("*.npz")}
    Path("run/checkpoint/tiles/0-64.npz").write_bytes(b"cut short")
    done.pop(Path("run/checkpoint/tiles/0-64.npz"), None)
    resumed = train(*TILED, "--resume")
    assert done and all(path.stat().st_mtime_ns == written for path, written in done.items())
    np.testing.assert_allclose(resumed.arrays["object"], alone.arrays["object"], atol=1e-5)
    assert not Path("run/checkpoint/tiles/images.raw").exists()


def test_outliers_are_left_out_of_every_tile_even_if_they_are_listed_only_for_a_resumed_run():
    def with_two_spoiled(expected):
        spoiled = expected.copy()
        spoiled[[13, 67]] = 20 * expected[[67, 13], ::-1]
        return spoiled

    FIELD.write(with_two_spoiled)
    with_them = train(*TILED)
    without = train(*TILED, "--resume", *sets("data.outliers.frames=[13, 67]"))
    assert (without.arrays["tile_unexplained"] < with_them.arrays["tile_unexplained"] / 2).all()
    assert FIELD.error(without) < 0.9 * FIELD.error(with_them)


def test_tiles_of_any_brightness_and_phase_are_joined_into_one_image():
    random = np.random.default_rng(0)
    whole = np.exp(0.3 * (random.standard_normal((40, 66)) + 1j * random.standard_normal((40, 66))))
    tiling = Tiling((12, 14), (0, 8), (0, 9, 19))
    factors = np.exp(0.2 * (random.standard_normal((2, 3)) + 1j * random.standard_normal((2, 3))))

    def read(row, column):
        top, left = 2 * tiling.tops[row], 2 * tiling.lefts[column]
        return factors[row, column] * whole[top : top + 24, left : left + 28]

    ratios = joined(read, tiling, 1.0, Path())[0][0] / whole
    assert abs(ratios / ratios.mean() - 1).max() < 0.01


def test_the_shipped_design_is_simulated_and_its_files_train_alike():
    small = sets("simulate.frame_shape=48", "simulate.scan_shape=9", "simulate.object.pattern=grains")
    direct = train("--epochs=8", *small, design="leds", folder="direct")
    assert invoke("simulate", "--design=leds", "--out=scan", *small).exit_code == 0
    from_files = train("--epochs=8")
    assert direct.summary["final"]["nrmse"] < 0.35
    assert from_files.summary["final"]["nrmse"] == pytest.approx(direct.summary["final"]["nrmse"], abs=0.01)
    aberrations = direct.summary["refinement"]["aberrations"]
    assert (aberrations["C12"], aberrations["phi12"]) == pytest.approx((15e-6, np.radians(30)), rel=0.25)


@pytest.mark.slow
def test_a_camera_that_undersamples_the_images_is_modelled():
    slide = replace(SLIDE, pixel_m=2.8e-6).write()
    assert slide.error(train()) < 2 * MAX_ERROR


def test_measured_blood_is_fitted_also_from_a_table_that_is_off(shared):
    design = shared / "data/blood.hpar.yaml"
    run = train(design=design)
    assert run.summary["verdict"] == "sound"
    assert run.summary["final"]["misfit"] < 0.003
    amplitude = abs(run.arrays["object"])
    is_red_cell = (amplitude > 0.6) & (amplitude < 0.9)
    assert run.arrays["phase"][is_red_cell].mean() > run.arrays["phase"][amplitude > 1.2].mean() + 0.2

    table = np.loadtxt(shared / "data/blood-leds.csv", delimiter=",", skiprows=1)
    np.savetxt(
        "off.csv", _turned(table, 2) + np.array([1, 0]), delimiter=",", header="y (mm),x (mm)", comments=""
    )
    off = train(*sets("data.positions=off.csv", "model.probe.defocus=auto"), design=design, folder="off")
    assert np.corrcoef(amplitude.ravel(), abs(off.arrays["object"]).ravel())[0, 1] > 0.99


@pytest.mark.parametrize("flags", [("--unstated",), slow(("--seed=2",)), slow(("--seed=3",))])
def test_an_outside_simulation_is_reconstructed(shared, flags):
    subprocess.check_call(
        [sys.executable, shared / "tools/make_experiment.py", "scan", "--kind=fourier", *flags]
    )
    assert train().summary["verdict"] == "sound"
    assert outside_scores(shared, "scan.truth.h5")["phase_nrmse"] < 0.145
