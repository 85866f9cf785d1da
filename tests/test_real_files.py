"""Files as detectors, MATLAB and notebooks really leave them."""

import struct
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
import writers
import yaml
import zarr
from running import invoke, refusal
from scans import make_scan
from writers import OPTICS, SCAN_SHAPE, STEP

from ptyrecon.data.opening import open_measured
from ptyrecon.design.loading import Overrides, load_design


@cache
def scan():
    return make_scan((24, 24), SCAN_SHAPE, counts=1e4, jitter_px=0)


def write(design):
    Path("my.hpar.yaml").write_text(yaml.safe_dump(design | {"model": {"probe": {"defocus": "20 um"}}}))


def opened(design):
    write(design)
    return open_measured(load_design("my", Overrides()).design)


def merlin(header, count=30):
    pytest.importorskip("rsciio", reason="RosettaSciIO, the extra for vendors' files, is not installed")
    design = writers.merlin(scan().frames[:count], None)
    del design["data"]["scan_shape"]
    Path("scan.hdr").write_text("HDR,\t\n" + "".join(f"{key}:\t{value}\n" for key, value in header.items()))
    return design


@pytest.mark.parametrize(
    "header",
    [{"ScanX": 6, "ScanY": 5}, {"Frames in Acquisition (Number)": 30, "Frames per Trigger (Number)": 6}],
)
@pytest.mark.parametrize("count", [30, 20])
def test_a_merlins_header_gives_the_raster_even_if_the_scan_was_stopped(header, count, capfd, caplog):
    source = opened(merlin(header, count))
    assert np.ptp(source.positions_m - scan().positions_m[:count], axis=0).max() < 1e-15
    assert [each.code for each in source.warnings] == ["unpaired_frames"] * (count < 30)
    assert capfd.readouterr() == ("", "")
    assert all(record.name.startswith("ptyrecon") for record in caplog.records)


def test_a_merlins_files_of_one_frame_share_their_header():
    design = merlin({"ScanX": 6, "ScanY": 5})
    for number, frame in enumerate(scan().frames, 1):
        writers.merlin(frame[None], None)
        Path("scan.mib").rename(f"scan{number}.mib")
    source = opened(design | {"data": {"file": "scan*.mib"}})
    np.testing.assert_array_equal(source.frames.read(), scan().frames)
    assert source.recorded.raster_shape == SCAN_SHAPE


def test_a_header_that_states_four_chips_restores_their_gap():
    source = opened(merlin({"ScanX": 6, "ScanY": 5, "Assembly Size (NX1, 2X2)": "   2x2"}))
    assert source.cleaning.chip_gaps.model_dump() == {"rows": (12,), "columns": (12,), "width": 2}


@pytest.mark.parametrize("linked", ["e/i/d/pixel_mask", "e/i/d"])
def test_a_mask_or_a_whole_detector_may_be_an_external_link(linked):
    design = writers.nexus(scan().frames, scan().positions_m)
    is_bad = np.eye(24, k=9, dtype=bool)
    with h5py.File("scan.nxs", "r+") as file, h5py.File("meta.h5", "w") as meta:
        file["e/i/d/pixel_mask"] = 2 * is_bad
        file.copy(linked, meta, "elsewhere")
        del file[linked]
        file[linked] = h5py.ExternalLink("meta.h5", "/elsewhere")
    source = opened(design)
    np.testing.assert_array_equal(source.frames.read_frames(np.arange(30)), scan().frames)
    np.testing.assert_array_equal(source.good, ~is_bad)


def write_as_matlab_does(path, frame):
    """Of class double, but stored in the smallest type that holds it."""
    scipy.io.savemat(path, {"dp": frame.astype(np.min_scalar_type(frame.max()))})
    content = bytearray(Path(path).read_bytes())
    struct.pack_into("B", content, 144, 6)
    Path(path).write_bytes(content)


def test_numbered_matlab_files_of_one_class_may_be_stored_in_different_types():
    frames = scan().frames.clip(max=200)
    frames[7] *= 100
    for index, frame in enumerate(frames):
        write_as_matlab_does(f"dp_{index}.mat", frame)
    np.testing.assert_array_equal(opened(writers.raster_design("dp_*.mat")).frames.read(), frames)


def test_a_matlab_probe_keeps_its_imaginary_part():
    design = writers.matlab_v7(scan().frames, scan().positions_m)
    scipy.io.savemat("probe.mat", {"probe": scan().probe[0]})
    Path("my.hpar.yaml").write_text(yaml.safe_dump(design | {"model": {"probe": {"file": "probe.mat"}}}))
    probe = open_measured(load_design("my", Overrides()).design).probe
    assert np.linalg.norm(probe.imag) > 0.3 * np.linalg.norm(probe)


def test_thumbnails_are_not_taken_for_the_frames():
    Path("folder").mkdir()
    for index, frame in enumerate(scan().frames):
        scipy.io.savemat(f"folder/dp_{index}.mat", {"dp": frame})
        tifffile.imwrite(f"folder/dp_{index}.tif", frame[::2, ::2].astype("u1"))
    write(writers.raster_design("folder"))
    message = refusal("train", "--design=my")
    assert "dp_0.mat" in message and "dp_0.tif" in message


def test_an_empty_last_file_is_named_as_the_cause():
    design = writers.tiff_folder(scan().frames, None)
    Path("frames/Shot_30.TIF").touch()
    write(design)
    assert "Shot_30.TIF is empty" in refusal("train", "--design=my")


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_file_that_the_caller_has_open_is_read(mode):
    design = writers.cxi(scan().frames, scan().positions_m)
    with h5py.File("scan.bin", mode):
        np.testing.assert_array_equal(opened(design).frames.read(), scan().frames)


def test_an_array_of_objects_does_not_hide_the_others_in_a_zarr_store():
    design = writers.zspy(scan().frames, None)
    Path("scan.zspy/notes").mkdir()
    Path("scan.zspy/notes/.zarray").write_text(
        '{"chunks": [1], "compressor": null, "dtype": "|O", "fill_value": 0, "filters": [{"id": "pickle"}], '
        '"order": "C", "shape": [1], "zarr_format": 2}'
    )
    np.testing.assert_array_equal(opened(design).frames.read_frames(np.arange(30)), scan().frames)
    assert invoke("inspect", "scan.zspy").exit_code == 0


def test_a_vast_raster_with_a_wrong_step_is_refused_before_its_positions_are_made():
    zarr.create_array("vast.zarr", shape=(10_000, 10_000, 32, 32), dtype="u2", chunks=(1, 1, 32, 32))
    write({"data": {"file": "vast.zarr"}, "geometry": OPTICS | {"scan_step": "1 um"}})
    assert "geometry.scan_step" in refusal("train", "--design=my", "--dry-run")
    stated = [f"--set=geometry.{key}={value}" for key, value in (OPTICS | {"scan_step": "1 um"}).items()]
    result = invoke("inspect", "vast.zarr", "--set=geometry.radiation=photon", *stated)
    assert "geometry.scan_step" in result.output


def test_inspect_replaces_neither_file_if_one_cannot_be_written():
    writers.zarr_array(make_scan((128, 128), SCAN_SHAPE, jitter_px=0).frames, None)
    Path("looks.npz").write_text("earlier")
    Path("look.png").mkdir()
    stated = [f"--set=geometry.{key}={value}" for key, value in (OPTICS | STEP).items()]
    flags = ("--quick-look=looks.npz", "--picture=look.png", "--overwrite")
    assert "look.png" in refusal("inspect", "scan.zarr", *stated, *flags)
    assert Path("looks.npz").read_text() == "earlier"
