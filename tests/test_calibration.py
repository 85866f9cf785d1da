"""Axes, rotation and defocus that are left to `auto`, and the way there from `inspect`."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from running import assert_same_run, invoke, refusal, slow, train
from scans import PIXEL_M, WAVELENGTH_M, expected_counts, make_scan

from ptyrecon.workflows.orientation import ALL_AXES

AUTO = ("--set=data.position_axes=auto", "--set=model.probe.defocus=auto")
SCORED = "--set=truth.file=scan.truth.h5"


def scan_of(radiation="photon", absorption=0.3):
    """Dense features on a flat ground, which absorb and lower an X-ray's phase, or raise an electron's."""
    scan = make_scan((32, 32), (12, 12))
    matter = 2 * (scan.phase - 0.55).clip(min=0)
    scan.phase = matter if radiation == "electron" else -matter
    transmission = np.exp(1j * scan.phase - absorption * matter)[None]
    scan.frames = np.random.default_rng(0).poisson(
        expected_counts(transmission, scan.probe, scan.positions_m, (PIXEL_M,) * 2, 0)
    )
    scan.write(
        geometry={"wavelength": f"{WAVELENGTH_M} m", "object_pixel": f"{PIXEL_M} m", "radiation": radiation}
    )
    return scan


def record(positions_m, axes, rotation_deg=0):
    """Store the columns that these axes and this rotation would turn into the true positions."""
    cos, sin = np.cos(np.radians(rotation_deg)), np.sin(np.radians(rotation_deg))
    y, x = positions_m.T
    unturned = {"y": y * cos + x * sin, "x": x * cos - y * sin}
    with h5py.File("scan.h5", "a") as file:
        file["positions"][...] = np.column_stack(
            [unturned[axis[-1]] * (-1) ** (axis[0] == "-") for axis in axes]
        )


@pytest.mark.parametrize("axes", ALL_AXES)
def test_each_orientation_and_the_defocus_are_found(axes):
    record((scan := scan_of()).positions_m, axes)
    run = train(*AUTO, "--epochs=0")
    assert run.summary["calibration"] == {
        "position_axes": list(axes),
        "defocus_m": pytest.approx(scan.defocus_m, rel=0.05),
    }
    assert run.summary["warnings"] == []
    np.testing.assert_allclose(run.arrays["positions"], scan.positions_m)


@pytest.mark.parametrize(("axes", "rotation_deg"), [slow(("y", "x"), -33), (("x", "y"), 141)])
def test_an_electron_scan_s_rotation_is_found_and_kept(axes, rotation_deg):
    record((scan := scan_of("electron", absorption=0)).positions_m, axes, rotation_deg)
    flags = (*AUTO, "--set=geometry.scan_rotation=auto", "--set=train_conf.decay_epochs=9", SCORED)
    found = train(*flags, "--epochs=1").summary["calibration"]
    assert (found["position_axes"], found["scan_rotation_deg"]) == (
        list(axes),
        pytest.approx(rotation_deg, abs=0.7),
    )
    assert found["defocus_m"] == pytest.approx(scan.defocus_m, rel=0.05)
    resumed = train(*flags, "--epochs=3", "--resume")
    assert (resumed.summary["calibration"], resumed.summary["final"]["nrmse"] < 0.25) == (found, True)
    assert "auto" not in str(
        [yaml.safe_load(Path("run/resolved.hpar.yaml").read_text())[key] for key in ("geometry", "model")]
    )
    assert_same_run(train(design="run/resolved", folder="again"), resumed, 0)


@pytest.mark.slow
def test_dead_pixels_in_the_bright_field_do_not_mislead():
    record((scan := scan_of()).positions_m, ("-x", "y"))
    with h5py.File("scan.h5", "a") as file:
        is_dead = np.random.default_rng(1).uniform(size=(32, 32)) < 0.04
        is_dead[14] = True
        file["frames"][...] = scan.frames * ~is_dead
    assert train(*AUTO, "--epochs=0").summary["calibration"] == {
        "position_axes": ["-x", "y"],
        "defocus_m": pytest.approx(scan.defocus_m, rel=0.1),
    }


def test_a_pure_phase_object_is_a_tie_that_a_stated_defocus_settles():
    record(scan_of(absorption=0).positions_m, ("-x", "y"))
    assert "geometry_tie" in [
        warning["code"] for warning in train(*AUTO, "--epochs=0", folder="tie").summary["warnings"]
    ]
    settled = train(AUTO[0], "--epochs=0").summary
    assert (settled["calibration"], settled["warnings"]) == ({"position_axes": ["-x", "y"]}, [])


def test_a_scan_of_nothing_is_no_silent_guess():
    scan = make_scan((32, 32), (10, 10))
    scan.frames = np.random.default_rng(0).poisson(np.broadcast_to(scan.frames.mean(0), scan.frames.shape))
    scan.write()
    assert "geometry_weak" in [warning["code"] for warning in train(*AUTO, "--epochs=0").summary["warnings"]]


def test_a_dry_run_leaves_auto_as_it_is():
    make_scan().write()
    design = yaml.safe_load(
        invoke("train", "--design=scan", "--dry-run", *AUTO, "--set=data.center=auto").stdout
    )
    assert (
        design["data"]["position_axes"]
        == design["data"]["center"]
        == design["model"]["probe"]["defocus"]
        == "auto"
    )


def test_two_commands_take_a_file_to_a_right_image():
    scan, name = scan_of(), "it's $a #1 scan.h5"
    with h5py.File(name, "w") as file:
        file.update(
            stack=np.roll(scan.frames, 3, 2),
            motor_positions=1e9 * scan.positions_m[:, ::-1],
            other=np.ones((2, 4, 4)),
        )
        file["motor_positions"].attrs["units"] = "nm"
        file.attrs.update(
            radiation="photon",
            wavelength_m=WAVELENGTH_M,
            distance_m=1.0,
            detector_pixel_m=WAVELENGTH_M / 32 / PIXEL_M,
        )
    output = invoke("inspect", name, "--write-design=my", "--picture=look.png").output
    assert "144 of 32 x 32" in output and "overlap         about 7" in output and "missing" not in output
    assert Path("look.png").stat().st_size > 10_000
    assert "--overwrite" in refusal("inspect", name, "--write-design=my")
    run = train(SCORED, "--epochs=8", design="my")
    assert (run.summary["final"]["nrmse"] < 0.15, run.summary["calibration"]["center"]) == (True, [16, 19])


@pytest.mark.slow
def test_what_is_missing_is_marked_in_the_design():
    np.save("cube.npy", make_scan().frames.reshape(8, 8, 24, 24))
    assert "geometry.scan_step" in invoke("inspect", "cube.npy", "--write-design=sub/my").output
    text = Path("sub/my.hpar.yaml").read_text()
    assert "geometry" in refusal("train", "--design=sub/my")
    values = {
        "radiation": "photon",
        "energy": "12.4 keV",
        "distance": "1 m",
        "detector_pixel": "417 um",
        "scan_step": "33 nm",
    }
    assert text.count("YOU MUST SUPPLY") == len(values)
    for key, value in values.items():
        text = text.replace(f"  {key}:", f"  {key}: {value}")
    Path("sub/my.hpar.yaml").write_text(text)
    assert train("--epochs=1", design="sub/my").summary["status"] == "completed"
