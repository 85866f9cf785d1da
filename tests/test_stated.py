"""What a file states beside its frames is used, or is named as unused."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import yaml
import zarr
from running import cleaned, codes, invoke, plan_of, refusal, train
from scans import PIXEL_M, WAVELENGTH_M, make_scan
from writers import DISTANCE_M, SCAN_SHAPE, WRITERS, cube, pitch_m, write_matlab

CXI_DETECTOR = "entry_1/instrument_1/detector_1"
DETECTORS = {
    "cxi": ("scan.bin", CXI_DETECTOR),
    "nexus": ("scan.nxs", "e/i/d"),
    "dectris": ("a_master.h5", "entry/instrument/detector"),
    "ptylab": ("scan.hdf5", "/"),
    "ptyd": ("scan.ptyd", "/"),
}
SHAPE = (24, 24)
RESPONSE = np.where(np.arange(24) < 7, 0.5, 1.0) * np.ones(SHAPE)
SCAN = make_scan(SHAPE, SCAN_SHAPE, jitter_px=0)


def write(layout, frames=SCAN.frames, **fields):
    """The fields are added to the detector's group."""
    Path("scan.hpar.yaml").write_text(yaml.safe_dump(WRITERS[layout](frames, SCAN.positions_m)))
    name, group = DETECTORS[layout]
    with h5py.File(name, "a") as file:
        for key, value in fields.items():
            file[group].pop(key, None)
            file[group][key] = value


@pytest.mark.parametrize(
    ("layout", "recorded", "fields"),
    [
        ("cxi", SCAN.frames + 100, {"data_dark": np.full(SHAPE, 100)}),
        ("cxi", SCAN.frames + 100, {"data_dark": np.stack([np.full(SHAPE, 90), np.full(SHAPE, 110)])}),
        ("cxi", SCAN.frames * RESPONSE + 9, {"qe_mask": 0.8 * RESPONSE, "data_dark": np.full(SHAPE, 9)}),
        ("nexus", SCAN.frames * RESPONSE, {"flatfield": RESPONSE, "flatfield_applied": False}),
        ("nexus", SCAN.frames, {"flatfield": RESPONSE, "flatfield_applied": True}),
        (
            "dectris",
            SCAN.frames * RESPONSE,
            {"detectorSpecific/flatfield": 1 / RESPONSE, "flatfield_correction_applied": 0},
        ),
        (
            "dectris",
            SCAN.frames,
            {"detectorSpecific/flatfield": 1 / RESPONSE, "flatfield_correction_applied": 1},
        ),
        ("dectris", SCAN.frames, {"pixel_mask": np.full(SHAPE, 2**31, "u4")}),
    ],
)
def test_corrections_are_applied_once(layout, recorded, fields):
    write(layout, recorded, **fields)
    np.testing.assert_allclose(cleaned(), SCAN.frames, rtol=1e-6)


def test_the_design_s_corrections_replace_the_file_s():
    write("cxi", SCAN.frames * RESPONSE, qe_mask=RESPONSE.T, data_dark=np.full(SHAPE, 100))
    np.save("flat.npy", 500 * RESPONSE)
    np.testing.assert_allclose(cleaned("data={dark: 0, flat: flat.npy}"), SCAN.frames, rtol=1e-6)
    np.testing.assert_allclose(
        cleaned("data={dark: 0, flat: 1, find_bad_pixels: false}"), SCAN.frames * RESPONSE
    )


@pytest.mark.parametrize("where", ["cxi", "nexus", "ptyd", "design", "saturation"])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_masks_may_differ_by_frame(where, dtype):
    frames = (SCAN.frames / SCAN.frames.max() * 200).astype(dtype)
    is_bad = np.zeros(frames.shape, bool)
    is_bad[1::2, 9:12, 10:13] = is_bad[4, :5] = True
    spoilt = np.where(is_bad, 250, frames).astype(dtype)
    fields = {
        "cxi": {"mask": is_bad * 4},
        "nexus": {"pixel_mask": is_bad * 2},
        "saturation": {"saturation_value": 240},
    }
    write({"design": "cxi", "saturation": "dectris"}.get(where, where), spoilt, **fields.get(where, {}))
    if where == "ptyd":
        with h5py.File("scan.ptyd", "a") as file:
            for chunk in file["chunks"].values():
                chunk["weights"][...] = ~is_bad[chunk["indices"][()]]
    np.save("masks.npy", is_bad)
    np.testing.assert_array_equal(
        cleaned(*["data.mask=masks.npy"] * (where == "design")), np.where(is_bad, np.nan, frames)
    )


@pytest.mark.parametrize(
    ("layout", "fields", "named"),
    [
        ("cxi", {"data_white": RESPONSE}, "data_white"),
        ("cxi", {"intensities": np.arange(30)}, "flux"),
        ("cxi", {"/entry_1/sample_1/geometry_1/surface_normal": [0.5, 0, 0.866]}, "tilted by 30°"),
        ("nexus", {"flatfield": RESPONSE}, "not whether it was applied"),
        ("nexus", {"beam_center_y": 5, "beam_center_x": 12}, "a beam centre of [5, 12]"),
        ("dectris", {"countrate_correction_applied": 0}, "count rate"),
    ],
)
def test_what_is_not_used_is_named(layout, fields, named):
    write(layout, **fields)
    (warning,) = plan_of("scan").warnings
    assert (warning.code, named in warning.message) == ("unused_in_file", True)
    assert named in invoke("inspect", DETECTORS[layout][0]).output


def test_a_tilted_detector_is_refused():
    write("cxi", basis_vectors=[[0, -1, 0], [-0.7, 0, 0.7]])
    assert "reflection" in refusal("train", "--design=scan")


def test_ptylab_states_a_reflection_and_a_spectrum():
    write("ptylab", theta=0)
    upright = plan_of("scan").source.optics
    assert upright.incidence_rad is None
    write("ptylab", theta=60, spectralDensity=[0.9 * WAVELENGTH_M, WAVELENGTH_M])
    optics = plan_of("scan").source.optics
    assert optics.pixel_m == pytest.approx(np.multiply(upright.pixel_m, (1, 2)), rel=1e-9, abs=0)
    assert optics.colours.ratios == pytest.approx((0.9, 1), rel=1e-5)
    assert len(plan_of("scan", "geometry.bandwidth=0").source.optics.colours) == 1


def test_what_ptypy_states_only_among_its_settings():
    write("ptyd", **{"info/propagation": "nearfield", "meta/psize": PIXEL_M, "meta/center": [11.5, 12.6]})
    source = plan_of("scan").source
    assert (source.optics.near_distance_m, source.cleaning.center) == (DISTANCE_M, (12, 13))
    electrons = {"meta/energy": 630.17, "meta/psize": pitch_m(SCAN.frames)[0] * 1.9675e-12 / WAVELENGTH_M}
    write("ptyd", **electrons, **{"info/electron_data": True})
    optics = plan_of("scan").source.optics
    assert (optics.radiation, optics.known_wavelength_m) == ("electron", pytest.approx(1.9675e-12, abs=1e-16))
    write("ptyd", **electrons)
    assert "geometry.radiation: the file does not state" in refusal("train", "--design=scan")
    assert plan_of("scan", "geometry.radiation=electron").source.optics == optics
    write("ptyd", np.random.default_rng(0).poisson(100, SCAN.frames.shape))
    assert "geometry.propagation: the file does not state" in refusal("train", "--design=scan")


def test_a_scale_that_nobody_stated_is_missing():
    WRITERS["hspy_with_the_detector_first"](SCAN.frames, SCAN.positions_m)
    with h5py.File("scan.hspy", "a") as file:
        for index in range(4):
            file[f"Experiments/a/axis-{index}"].attrs["scale"] = 1.0
    assert "missing         geometry.scan_step" in invoke("inspect", "scan.hspy").output


def test_the_vendors_energy_and_placeholders():
    blockfile = pytest.importorskip(
        "rsciio.blockfile", reason="the extra for vendors' files is not installed"
    )
    axes = [
        {"name": "", "size": size, "scale": scale, "units": unit, "offset": 0, "navigate": unit == "nm"}
        for size, scale, unit in [(5, 1, "nm"), (6, 1, "nm"), (24, 1, "cm"), (24, 1, "cm")]
    ]
    original = {"blockfile_header": {"Note": "", "Beam_energy": 200_000, "Scan_rotation": 1500}}
    signal = {"data": cube(SCAN.frames // 100).astype("u1"), "axes": axes, "attributes": {"_lazy": False}}
    blockfile.file_writer("scan.blo", signal | {"metadata": {}, "original_metadata": original})
    shown = invoke("inspect", "scan.blo").output
    assert "200 keV" in shown and "a scan rotation of 15°" in shown
    assert "missing         geometry.scan_step" in shown


def test_volts_mean_electrons_to_inspect_as_to_train():
    SCAN.write()
    geometry = f"--set=geometry={{energy: 300kV, object_pixel: {PIXEL_M} m}}"
    assert "radiation       electron" in invoke("inspect", "scan.h5", geometry, "--write-design=my").output
    assert yaml.safe_load(Path("my.hpar.yaml").read_text())["geometry"]["scan_rotation"] == "auto"


def test_the_pixel_after_a_crop_is_announced():
    SCAN.write()
    note = "The object pixel is 15 nm. The geometry gives 10 nm for the detector as recorded, but data.crop"
    train("--set=data.crop=16")
    assert note in Path("run/train.log").read_text()
    geometry = "--set=geometry={radiation: photon, wavelength: 1 A, object_pixel: 10 nm}"
    assert note in invoke("inspect", "scan.h5", geometry, "--set=data.crop=16").output


def test_a_pickled_zarr_array_is_never_decoded():
    zarr.create_array("scan.zarr", data=SCAN.frames, zarr_format=2)
    described = json.loads(Path("scan.zarr/.zarray").read_text())
    Path("scan.zarr/.zarray").write_text(json.dumps(described | {"compressor": {"id": "pickle"}}))
    assert "pickle" in refusal("inspect", "scan.zarr")


def probe_on(side, pixel_m):
    """One lopsided beam, sampled on any grid."""
    y, x = (np.indices((side, side)) - side // 2) * pixel_m / PIXEL_M
    return np.exp(-((y - 1) ** 2) / 12 - x**2 / 20 + 0.05j * x * (x + y))[None] * pixel_m / PIXEL_M


def write_probe(program, probe, pixel_m):
    in_matlab = np.moveaxis(probe, 0, -1)
    if program == "fold_slice":
        varied = np.stack([in_matlab, 0 * in_matlab + 1], -1)
        scipy.io.savemat(
            "probe.any", {"probe": varied, "object": np.eye(9), "p": {"dx_spec": [1e10 * pixel_m] * 2}}
        )
    elif program == "fold_slice v7.3":
        parts = np.rec.fromarrays([in_matlab.real, in_matlab.imag], names="real,imag")
        write_matlab("probe.any", **{"probe": parts, "p/dx_spec": np.full((1, 2), pixel_m)})
    else:
        layouts = {
            "ptypy": {"content/probe/S00G00/data": probe, "content/probe/S00G00/_psize": [pixel_m] * 2},
            "ptyrad": {"optimizable_tensors/probe": probe, "model_attributes/dx": 1e10 * pixel_m},
            "phaser": {"probe/data": probe, "probe/sampling": [1e10 * pixel_m] * 2},
            "ptyrecon": {"probe": probe},
        }
        with h5py.File("probe.any", "w") as file:
            file.update(layouts[program], object=np.ones((1, 9, 9)))
            file["object"].attrs["pixel_m"] = [pixel_m if program == "ptyrecon" else 0] * 2


@pytest.mark.parametrize(
    "program", ["ptyrecon", "ptypy", "ptyrad", "phaser", "fold_slice", "fold_slice v7.3"]
)
@pytest.mark.parametrize(
    ("side", "pixel_m"), [(24, PIXEL_M), (24, 1.2 * PIXEL_M), (41, 0.7 * PIXEL_M), (64, PIXEL_M)]
)
def test_a_probe_from_any_result_is_brought_to_this_scan_s_grid(program, side, pixel_m):
    SCAN.write()
    write_probe(program, probe_on(side, pixel_m), pixel_m)
    probe = plan_of("scan", "model.probe={defocus: null, file: probe.any}").source.probe
    np.testing.assert_allclose(probe, probe_on(24, PIXEL_M), atol=3e-3)


def test_a_probe_of_another_size_needs_its_pixel():
    SCAN.write()
    np.save("probe.npy", probe_on(40, PIXEL_M / 2))
    given = "model.probe={defocus: null, file: probe.npy}"
    assert "model.probe.pixel" in refusal("train", "--design=scan", "--set", given)
    assert "does not suit" in refusal(
        "train", "--design=scan", "--set", given, "--set=model.probe.pixel=5 um"
    )
    run = train("--set", given, "--set=model.probe.pixel=5 nm", "--epochs=0")
    assert (run.arrays["probe"].shape, "unused_key" in codes(run.summary)) == ((1, 24, 24), False)


def test_a_cxi_export_has_what_other_programs_need():
    write("cxi")
    run = train("--epochs=1")
    for kind, name, object_image in (("cxi", "recon.cxi", 1), ("ptychodus", "product.cxi", 2)):
        invoke("export", "run", "--to", kind)
        with h5py.File(f"run/export/{name}") as file:
            np.testing.assert_array_equal(file[f"entry_1/image_{object_image}/data"], run.arrays["object"])
            np.testing.assert_array_equal(file[f"entry_1/image_{3 - object_image}/data"], run.arrays["probe"])
            found = [file[f"{CXI_DETECTOR}/{key}"][()] for key in ("distance", "y_pixel_size")]
            found.append(file["entry_1/instrument_1/source_1/energy"][()])
        np.testing.assert_allclose(
            found, [DISTANCE_M, pitch_m(SCAN.frames)[0], 1.98644586e-25 / WAVELENGTH_M], 1e-6
        )
