"""The files of an LED-array microscope, and what `inspect` makes of them."""

import tracemalloc
from functools import cache
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import pytest
import scipy.io
import tifffile
import yaml
from running import invoke, refusal, sets
from scans import make_scan
from writers import write_matlab

from ptyrecon.data.opening import open_measured
from ptyrecon.data.pairing import visiting_order
from ptyrecon.design.loading import Overrides, load_design
from ptyrecon.inspection.led_sets import Brightness
from ptyrecon.io.formats import find_frames, open_container
from ptyrecon.io.formats.base import LoadedArray
from ptyrecon.messages import InputError

OPTICS = {"wavelength": "500 nm", "numerical_aperture": 0.1, "image_pixel": "1.5 um", "distance": "60 mm"}
GEOMETRY = OPTICS | {"propagation": "fourier"}
LEDS_MM = 4.0 * (visiting_order((7, 7), "raster") - 3)
EXPOSURES = 1.5 + np.arange(49)


@cache
def images():
    """Nine are bright, and the rest fade with their angle."""
    radii_mm = np.linalg.norm(LEDS_MM, axis=1)
    levels = np.where(radii_mm < 6, 150, 600 / np.maximum(radii_mm, 1) ** 2)
    return np.random.default_rng(0).poisson(levels[:, None, None], (49, 32, 40)).astype("u2")


def write_table(*columns, header="y (mm),x (mm)"):
    np.savetxt("leds.csv", np.column_stack(columns), "%g", ",", header=header, comments="")


@pytest.fixture(autouse=True)
def plain_set(own_folder_and_no_launcher):
    np.save("set.npy", images())
    write_table(LEDS_MM)


def loaded(geometry=GEOMETRY, model=None, **data):
    design = {"data": {"file": "set.npy", "positions": "leds.csv"} | data, "geometry": geometry}
    Path("my.hpar.yaml").write_text(yaml.safe_dump(design | {"model": model}))
    return load_design("my", Overrides())


def opened(geometry=GEOMETRY, **data):
    return open_measured(loaded(geometry, **data).design)


def grid(**data):
    return opened(GEOMETRY | {"scan_step": "4 mm"}, positions=None, **{"scan_shape": [7, 7]} | data)


def leds_mm(source):
    return 1e3 * source.optics.microscope.leds_m(source.positions_m)


def write_folder(suffix, frames):
    Path("images").mkdir()
    for number, image in enumerate(frames, 1):
        if suffix == "png":
            Path(f"images/led{number}.png").write_bytes(imagecodecs.png_encode(image))
        else:
            tifffile.imwrite(f"images/led{number}.tif", image)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("dtype", "channels"), [("u1", 1), ("u2", 1), ("u2", 3), ("u1", 4)])
def test_a_folder_of_images_is_read_in_the_order_of_its_numbers(suffix, dtype, channels):
    frames = (images() * (257 if dtype == "u2" else 1)).astype(dtype)
    write_folder(suffix, np.stack([frames, frames, frames, frames * 0][:channels], -1).squeeze())
    np.save("images/leds.npy", LEDS_MM)
    for name in ("images", f"images/*.{suffix}"):
        np.testing.assert_array_equal(opened(file=name).frames.read(), frames, strict=True)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_true_colours_are_refused(suffix):
    write_folder(suffix, (images()[..., None] * [0, 1, 0]).astype("u1"))
    loaded(file="images")
    assert f"led1.{suffix} is in colour" in refusal("train", "--design=my", "--dry-run")


def test_only_the_wanted_images_are_decoded_and_a_damaged_one_is_named():
    write_folder("png", images())
    damaged = Path("images/led20.png")
    damaged.write_bytes(damaged.read_bytes()[:200])
    frames = opened(file="images").frames
    np.testing.assert_array_equal(frames.read_frames(np.array([3, 30])), images()[[3, 30]])
    assert "led20.png" in refusal("inspect", "images")


def test_previews_do_not_displace_another_series():
    write_folder("tif", images())
    for number in range(60):
        Path(f"images/preview{number}.png").write_bytes(imagecodecs.png_encode(np.zeros((8, 8), "u1")))
    np.testing.assert_array_equal(opened(file="images").frames.read(), images())


@pytest.mark.parametrize("is_old", [True, False])
@pytest.mark.parametrize("shape", [(32, 32), (64, 56), (49, 49), (49, 32), (32, 49), "first"])
def test_a_matlab_array_gives_upright_images(shape, is_old):
    frames = np.random.default_rng(0).random((49, *((32, 32) if shape == "first" else shape)))
    stored = frames if shape == "first" else np.moveaxis(frames, 0, -1)
    if is_old:
        scipy.io.savemat("set.mat", {"stack": stored})
    else:
        write_matlab("set.mat", stack=stored)
    for source in (opened(file="set.mat"), grid(file="set.mat")):
        np.testing.assert_array_equal(source.frames.read_frames(np.arange(49)), frames)


def test_the_measured_set_opens_and_its_leds_are_a_spiral(shared):
    source = open_measured(load_design(str(shared / "data/blood"), Overrides()).design)
    stack = scipy.io.loadmat(shared / "data/bloodsmear_green.mat")["imlow_HDR"]
    np.testing.assert_array_equal(source.frames.read(), np.moveaxis(stack, -1, 0))
    spiral = 4 * (visiting_order((15, 15), "spiral") - 7)
    np.testing.assert_allclose(leds_mm(source) - leds_mm(source)[0], spiral, atol=1e-6)
    assert (
        "guessed         geometry.propagation: fourier"
        in invoke("inspect", shared / "data/bloodsmear_green.mat").output
    )


def write_ptylab(**more):
    with h5py.File("set.hdf5", "w") as file:
        file.update(ptychogram=images(), encoder=1e-3 * LEDS_MM, wavelength=5e-7, zled=[0.06])
        file.update(dxd=6e-6, magnification=4, **more)


@pytest.mark.parametrize("has_aperture", [True, False])
def test_ptylabs_file_is_a_whole_design(has_aperture):
    write_ptylab(**{"NA": 0.1} if has_aperture else {})
    design = loaded({} if has_aperture else {"numerical_aperture": 0.1}, file="set.hdf5", positions=None)
    source = open_measured(design.design)
    assert not design.warnings and not source.warnings
    assert source.optics.microscope.image_pixel_m == pytest.approx((1.5e-6, 1.5e-6))
    assert source.optics.microscope.cutoff_per_m == pytest.approx(2e5)
    # Both programs' objects are the spectrum reversed, on which PtyLab puts the pupil at -sin/λ.
    sines = LEDS_MM / np.hypot(np.linalg.norm(LEDS_MM, axis=1, keepdims=True), 60)
    np.testing.assert_allclose(source.positions_m, -sines / 5e-7, atol=1e-6)


@pytest.mark.parametrize(
    ("exposures", "header"),
    [
        (EXPOSURES.tolist(), None),
        ("times.npy", None),
        ("times.txt", None),
        ({"file": "times.mat", "dataset": "times"}, None),
        ("exposure", "y (mm),x (mm),Exposure (ms)"),
        ({"column": "t"}, "y (mm),x (mm),t"),
        ({"file": "leds.csv", "column": 3}, ""),
    ],
)
def test_exposures_come_from_a_list_a_file_or_a_column(exposures, header):
    np.save("times.npy", EXPOSURES)
    np.savetxt("times.txt", EXPOSURES, header="exposure (ms)", comments="")
    scipy.io.savemat("times.mat", {"times": EXPOSURES})
    if header is not None:
        write_table(LEDS_MM, EXPOSURES, header=header)
    design = loaded(exposures=exposures, position_unit="mm", skip=[2]).design
    source = open_measured(design.model_validate(design.as_written()))
    np.testing.assert_array_equal(source.exposures, EXPOSURES)
    np.testing.assert_allclose(leds_mm(source), np.delete(LEDS_MM, 2, 0), atol=1e-9)


def test_a_column_of_exposures_follows_its_leds_past_a_lost_image():
    write_table(LEDS_MM, EXPOSURES, header="y (mm),x (mm),exposure")
    np.save("set.npy", np.delete(images(), 5, 0))
    source = opened(exposures="exposure", lost_frames=[5])
    np.testing.assert_array_equal(source.exposures, np.delete(EXPOSURES, 5))
    assert [warning.code for warning in source.warnings] == ["unpaired_frames"]


@pytest.mark.parametrize(
    ("exposures", "words"),
    [
        ([1, 2], "has 2 exposures, but"),
        ([1, 0], "above zero"),
        (3, "expected a list"),
        ("times.npy", "exposure 4 of 49 in .*times.npy is nan"),
        ("times.csv", "several columns"),
        ("time", "no single column is named 'time'"),
        ({"file": "times.npy", "column": 2}, "only a text table"),
    ],
)
def test_unusable_exposures_are_refused(exposures, words):
    np.save("times.npy", np.where(np.arange(49) == 3, np.nan, 1))
    Path("times.csv").write_text("image,exposure\n1,10\n2,20\n")
    with pytest.raises(InputError, match=words) as caught:
        opened(exposures=exposures)
    assert "data.exposures" in f"{caught.value.key} {caught.value}"


def test_a_grid_is_centred_in_each_order():
    np.testing.assert_allclose(leds_mm(grid()), LEDS_MM, atol=1e-9)
    np.testing.assert_allclose(leds_mm(grid(scan_order="zigzag"))[7], [-8, 12])
    start = [(0, 0), (0, 4), (4, 4), (4, 0), (4, -4), (0, -4), (-4, -4), (-4, 0), (-4, 4), (-4, 8)]
    np.testing.assert_allclose(leds_mm(grid(scan_order="spiral"))[:10], start, atol=1e-9)
    turned = grid(scan_order="spiral", position_axes=["x", "-y"])
    np.testing.assert_allclose(leds_mm(turned)[1], [-4, 0], atol=1e-9)
    np.save("set.npy", images()[:40])
    np.testing.assert_allclose(leds_mm(grid(unpaired="drop")), LEDS_MM[:40], atol=1e-9)


@pytest.mark.parametrize("side", [1, 2, 6, 7])
def test_a_spiral_visits_every_led_in_single_steps(side):
    places = visiting_order((side, side), "spiral")
    assert len(np.unique(places, axis=0)) == side**2
    assert (abs(np.diff(places, axis=0)).sum(1) == 1).all()


def test_a_spiral_on_an_ordinary_scan_is_no_raster_whose_other_orders_are_tried():
    geometry = {"wavelength": "1 nm", "object_pixel": "10 nm", "scan_step": "50 nm"}
    assert (
        opened(geometry, positions=None, scan_shape=[7, 7], scan_order="spiral").recorded.raster_shape is None
    )


@pytest.mark.parametrize("rows", [48, 50, 98])
def test_a_table_that_does_not_fit_gets_one_message(rows):
    write_table(np.tile(LEDS_MM, (2, 1))[:rows])
    loaded()
    message = refusal("train", "--design=my", "--dry-run")
    assert f"leds.csv lists {rows} LEDs" in message and "49 images" in message and "data.positions" in message
    assert "encoder" not in message
    with pytest.raises(InputError, match="the grid has 42 LEDs"):
        grid(scan_shape=[6, 7])


def unused(warnings):
    return {warning.message.split()[0] for warning in warnings if warning.code == "unused_key"}


def test_keys_of_the_other_kind_of_experiment_are_warned_of():
    probe = {"probe": {"semiangle": "1 mrad"}}
    design = loaded(GEOMETRY | {"focus_to_sample": "1 mm"}, probe, zero_frequency="corner")
    assert unused(design.warnings) == {
        "geometry.focus_to_sample",
        "model.probe.semiangle",
        "data.zero_frequency",
    }
    idle = {"geometry.numerical_aperture", "geometry.image_pixel", "data.exposures"}
    for propagation in ("far", None):
        geometry = OPTICS | {"propagation": propagation, "detector_pixel": "1 um"}
        design = loaded(geometry, exposures=[1, 2])
        assert unused([*design.warnings, *open_measured(design.design).warnings]) == idle


@pytest.mark.parametrize(
    "stated",
    [
        {"fly_duty": 0.5},
        {"bandwidth": 0.05},
        {"spectrum": {"wavelengths": ["490 nm", "510 nm"]}},
        {"incidence": "30 deg"},
    ],
)
def test_what_is_not_modelled_is_refused(stated):
    with pytest.raises(InputError, match="Remove this key") as caught:
        opened(GEOMETRY | stated)
    assert caught.value.key == f"geometry.{next(iter(stated))}"


def test_leds_in_pixels_are_refused():
    write_table(LEDS_MM, header="")
    with pytest.raises(InputError, match="no place in pixels"):
        opened(position_unit="px")


def test_inspect_recognises_a_folder_and_asks_for_the_rest():
    write_folder("png", images())
    shown = invoke("inspect", "images", "--write-design=my", "--picture=look.png").output
    assert "49, of which 9 look bright-field" in shown and "beam" not in shown
    text = Path("my.hpar.yaml").read_text()
    design = yaml.safe_load(text)
    assert design["geometry"] == dict.fromkeys(OPTICS) | {"propagation": "fourier"}
    assert design["model"] == {"probe": {"defocus": "auto"}}
    assert text.count("YOU MUST SUPPLY") == 5
    assert "--picture" in refusal("inspect", "images", "--quick-look=looks.h5")


def test_inspect_writes_a_whole_design_for_a_grid():
    known = sets(*(f"geometry.{key}={value}" for key, value in OPTICS.items()), "geometry.scan_step=4 mm")
    shown = invoke("inspect", "set.npy", "--write-design=my", *known).output
    assert "problem" not in shown and "missing" not in shown
    np.testing.assert_allclose(
        leds_mm(open_measured(load_design("my", Overrides()).design)), LEDS_MM, atol=1e-9
    )
    assert "Check their order" in invoke("inspect", "set.npy", *known, *sets("data.scan_order=spiral")).output


@pytest.mark.parametrize("file", ["set.hdf5", "my.hpar.yaml"])
def test_inspect_describes_a_known_microscope(file):
    write_ptylab(NA=0.1)
    loaded()
    shown = invoke("inspect", file, "--picture=look.png").output
    for words in ("of which 9 shine", "synthetic NA    0.37", "58% of the area", "period of 1.3 µm"):
        assert words in shown
    assert Path("look.png").exists() and "problem" not in shown


def test_inspect_keeps_the_files_that_a_design_names():
    loaded()
    assert "is an input" in refusal("inspect", "my.hpar.yaml", "--quick-look=set.npy", "--overwrite")


def test_bursts_among_diffraction_patterns_are_no_bright_field():
    frames = make_scan((32, 32), (7, 7), counts=1e4).frames.astype(float)
    frames[[3, 20, 21]] += 1000
    assert not Brightness.of(LoadedArray("frames", frames), 49).suggests_leds()


def test_no_ordinary_scan_is_taken_for_leds(shared):
    for path in (shared / "data").rglob("*.hpar.yaml"):
        design = load_design(str(path), Overrides()).design
        if design.geometry.propagation != "fourier" and Path(design.data.file).suffix != ".blo":
            frames = open_measured(design).frames
            assert not Brightness.of(frames, 256).suggests_leds(), path


def test_looking_at_all_images_holds_only_a_few():
    write_folder("tif", images().repeat(16, 1).repeat(16, 2))
    frames = find_frames(open_container(Path("images"), "data.file"), None, "data.frames")
    tracemalloc.start()
    Brightness.of(frames, 49)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * frames.frame_bytes
