"""Exports of a result and of a stack, opened by other people's readers."""

from pathlib import Path

import h5py
import mrcfile
import numpy as np
import pytest
import tifffile
from rsciio.hspy import file_reader
from running import refusal, train
from scans import make_scan

import ptyrecon

pytestmark = pytest.mark.xdist_group("exports")

PIXEL_NM = (10, 12.5)
SLICE_NM = 700


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """With oblong pixels and an oblong scan, so that axes that are swapped show."""
    folder = tmp_path_factory.mktemp("exports")
    design = make_scan(scan_shape=(5, 8)).write(folder)
    settings = (
        f"--set=geometry.object_pixel=[{PIXEL_NM[0]} nm, {PIXEL_NM[1]} nm]",
        f"--set=model.object={{slices: 3, thickness: {3 * SLICE_NM} nm}}",
    )
    train(*settings, design=design, folder=folder / "run")
    return ptyrecon.open_result(folder / "run")


def scanned_box(result):
    """Its slices, and the (y, x) of its corner in nm."""
    inside = np.argwhere(result.scanned)
    box = tuple(map(slice, inside.min(0), inside.max(0) + 1))
    return box, 1e9 * np.array(result.origin_m) + inside.min(0) * PIXEL_NM


def test_hyperspy_gets_every_axis(result):
    result.export("hspy", "out")
    box, corner_nm = scanned_box(result)
    [image] = file_reader("out/projected_phase.hspy")
    np.testing.assert_array_equal(image["data"], result.projected_phase[box])
    assert [axis["offset"] for axis in image["axes"]] == pytest.approx(corner_nm)

    [volume] = file_reader("out/phase_slices.hspy")
    assert [(axis["name"], axis["units"]) for axis in volume["axes"]] == [(name, "nm") for name in "zyx"]
    assert [axis["scale"] for axis in volume["axes"]] == pytest.approx([SLICE_NM, *PIXEL_NM])
    assert volume["data"].shape == (3, *image["data"].shape)


def test_mrc_is_valid_and_in_angstroms(result):
    paths = result.export("mrc", "out")
    box, corner_nm = scanned_box(result)
    assert all(mrcfile.validate(path) for path in paths)
    with mrcfile.open("out/projected_amplitude.mrc") as file:
        np.testing.assert_array_equal(file.data.squeeze(), result.projected_amplitude[box])
        assert [file.header.origin.y, file.header.origin.x] == pytest.approx(10 * corner_nm)
    with mrcfile.open("out/phase_slices.mrc") as file:
        assert file.voxel_size.item()[::-1] == pytest.approx(10 * np.array([SLICE_NM, *PIXEL_NM]))


def test_tiff_has_the_pixel_and_the_slice_spacing(result):
    result.export("tiff", "out")
    np.testing.assert_array_equal(
        tifffile.imread("out/projected_phase.tif"), result.projected_phase[scanned_box(result)[0]]
    )
    with tifffile.TiffFile("out/phase_slices.tif") as file:
        unit_nm = {"nm": 1, "um": 1000}[file.imagej_metadata["unit"]]
        assert file.imagej_metadata["spacing"] * unit_nm == pytest.approx(SLICE_NM)
        assert unit_nm / np.array(file.pages[0].resolution[::-1]) == pytest.approx(PIXEL_NM)


def test_the_result_states_its_slice_spacing(result):
    with h5py.File(result.folder / "recon.h5") as file:
        assert 1e9 * file["object"].attrs["slice_m"] == pytest.approx(SLICE_NM)
    assert 1e9 * result.slice_m == pytest.approx(SLICE_NM)


def test_one_scan_is_no_tomogram(result):
    assert "series of projections" in refusal("export", result.folder, "--to=nxtomo", "--out=out")
    assert not list(Path().glob("out/*"))
