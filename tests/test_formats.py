import zipfile
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from running import invoke, refusal, train
from scans import PIXEL_M, WAVELENGTH_M, make_scan
from writers import SCAN_SHAPE, WRITERS

from ptyrecon.data.opening import open_measured
from ptyrecon.design.loading import Overrides, load_design


@cache
def raster_scan():
    return make_scan((128, 128), SCAN_SHAPE, jitter_px=0)


@cache
def plain_misfit():
    scan = raster_scan()
    scan.write(model={"probe": {"defocus": f"{scan.defocus_m} m"}}, train_conf={"epochs": 1})
    return train(folder="plain").summary["final"]["misfit"]


def write(name):
    if "merlin" in name:
        pytest.importorskip("rsciio", reason="RosettaSciIO, the extra for vendors' files, is not installed")
    scan = raster_scan()
    design = WRITERS[name](scan.frames, scan.positions_m)
    model = {"probe": {"defocus": f"{scan.defocus_m} m"}}
    Path("my.hpar.yaml").write_text(yaml.safe_dump(design | {"model": model, "train_conf": {"epochs": 1}}))
    return design["data"]["file"]


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_scan(name):
    scan = raster_scan()
    write(name)
    source, wanted = open_measured(load_design("my", Overrides()).design), np.array([0, 1, 7, 14, 15, 26, 29])
    np.testing.assert_array_equal(source.frames.read_frames(wanted), scan.frames[wanted])
    np.testing.assert_allclose(
        source.positions_m - source.positions_m[0], scan.positions_m - scan.positions_m[0], atol=1e-16
    )
    assert source.optics.pixel_m == pytest.approx((PIXEL_M,) * 2, rel=1e-9, abs=0)
    assert source.optics.known_wavelength_m == pytest.approx(WAVELENGTH_M, rel=1e-9, abs=0)


@pytest.mark.slow
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_image(name):
    file = write(name)
    assert train(design="my").summary["final"]["misfit"] == pytest.approx(plain_misfit(), rel=0.02)
    if name != "raw":
        assert "30 of 128 x 128" in invoke("inspect", file).output


@pytest.mark.parametrize(
    ("name", "file", "cause"),
    [
        ("cxi", "scan.bin", "truncated file"),
        ("ptyd", "scan.ptyd.part010", "scan.ptyd.part010, which is missing"),
        ("dectris", "a_data_000002.h5", "a_data_000002.h5, which is missing"),
        ("empad", "scan_x6_y5.raw", "which is 15 frames, but float32 of shape (5, 6, 128, 128) is 30 frames"),
        ("empad", "scan.xml", "XML is broken"),
        ("raw", "scan.dat", "is 30 frames and takes"),
        ("tiff_stack", "scan.tif", "cannot read"),
        ("tiff_pages", "scan.tif", "cannot read"),
        ("tiff_folder", "frames/Shot_12.TIF", "cannot read"),
        ("matlab", "scan.mat", "truncated file"),
    ],
)
def test_a_file_that_is_cut_short_is_refused(name, file, cause):
    write(name)
    whole = Path(file).read_bytes()
    Path(file).write_bytes(whole[: len(whole) // 2])
    assert cause in refusal("train", "--design=my")
    assert not list(Path().glob("runs/*"))


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((10**8 + 1, 8, 8), "the limit is 100000000 frames"), ((4, 9000, 8), "to 8192 pixels a side")],
)
def test_frames_past_the_limits_are_refused(shape, cause):
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("frames", shape, "u2", chunks=(1, 8, 8))
    assert cause in refusal("inspect", "huge.h5")


@pytest.mark.parametrize(
    ("file", "facts"),
    [
        ("p25.cxi", ["200 of 100 x 100", "9.794912e-11 m", "1.12 m", "5.5e-05 m"]),
        ("formats/example_nxptycho_cxi_compatible.nxs", ["100 of 32 x 32", "0.009380988 eV", "1.5 m"]),
        (
            "formats/arina/test_00_master.h5",
            ["16 of 192 x 192", "(4, 4)", "300000 eV", "geometry.angular_pixel"],
        ),
        (
            "formats/py4DSTEM_size2x3x4x5.h5",
            ["(2, 3, 4, 5)", "1.267969e-10 m", "5.649518e-10 m", "geometry.energy"],
        ),
        ("formats/empad/map4x4.xml", ["(4, 4, 128, 128)", "scan_x4_y4.raw, which is missing"]),
        ("formats/empad/EMPAD_v1.2.2_x32_y64_size0.8.xml", ["(64, 32, 128, 128)"]),
        ("formats/empad/stack_images.xml", ["(10, 128, 128)"]),
    ],
)
def test_files_that_other_programs_wrote(shared, file, facts):
    output = invoke("inspect", shared / "data" / file).output
    assert [fact for fact in facts if fact not in output] == []


def test_merlin_files(shared):
    pytest.importorskip("rsciio", reason="RosettaSciIO, the extra for vendors' files, is not installed")
    zipfile.ZipFile(shared / "data/formats/merlin/Merlin_Single_Quad.zip").extractall()
    for path in Path().glob("*.mib"):
        chip, frames = path.name.split("_")[:2]
        side = 512 if chip == "Quad" else 256
        assert (
            "RAW MIB data not supported" if "RAW" in path.name else f"{frames} of {side} x {side}"
        ) in invoke("inspect", path).output
