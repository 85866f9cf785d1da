"""Images with no reconstruction, against the specimen that made the frames."""

import h5py
import numpy as np
import pytest
import specimens
from running import invoke
from scipy import ndimage
from specimens import DEFOCUS_M, PIXEL_M, STEP_PX, WAVELENGTH_M, expected_counts

ROWS = 20


def raster_scan(phase_rad, defocus_m, turn_deg=0.0):
    """Writes the scan, and returns the (2, y, x) pixels that the beam went through."""
    turn = np.radians(turn_deg)
    along_px = (np.indices((ROWS, ROWS)).reshape(2, -1).T - (ROWS - 1) / 2) * STEP_PX
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    positions_px = along_px @ rotation.T + specimens.MIDDLE_PX
    transmission = np.exp((specimens.ABSORPTION + 1j) * phase_rad)[None]
    mean = expected_counts(
        transmission, specimens.lens(defocus_m), positions_px * PIXEL_M, (PIXEL_M, PIXEL_M), 0
    )
    with h5py.File("scan.h5", "w") as file:
        file["frames"] = np.random.default_rng(0).poisson(1e6 * mean).reshape(ROWS, ROWS, *mean.shape[1:])
    return positions_px.T.reshape(2, ROWS, ROWS)


GEOMETRY = (
    "--set=geometry.radiation=photon",
    f"--set=geometry.wavelength={WAVELENGTH_M} m",
    f"--set=geometry.object_pixel={PIXEL_M} m",
    f"--set=geometry.scan_step={STEP_PX * PIXEL_M} m",
)


def looks_of(*flags):
    result = invoke("inspect", "scan.h5", "--quick-look=looks.h5", *flags)
    assert result.exit_code == 0, result.output
    with h5py.File("looks.h5") as file:
        arrays = {name: file[name][()] for name in file}
        return arrays, {name: dict(file[name].attrs) for name in file} | {"": dict(file.attrs)}


def correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


@pytest.mark.parametrize("turn_deg", [0, 30])
def test_a_focused_beam_gives_the_phase_in_radians_at_any_scan_rotation(turn_deg):
    phase_rad = ndimage.gaussian_filter(specimens.particle(), 3)
    seen_rad = ndimage.map_coordinates(phase_rad, raster_scan(phase_rad, 0, turn_deg))
    arrays, attributes = looks_of(*GEOMETRY, f"--set=geometry.scan_rotation={turn_deg} deg")
    assert np.std(arrays["dpc_phase"] - seen_rad) < 0.1 * seen_rad.std()
    assert correlation(arrays["bright_field"], seen_rad) > 0.9
    assert arrays["curl"].std() < 0.02 * seen_rad.std()
    assert attributes["dpc_phase"]["units"] == "rad"
    assert attributes["dpc_phase"]["pixel_m"] == pytest.approx([STEP_PX * PIXEL_M] * 2, rel=1e-6, abs=0)


def test_parallax_finds_the_defocus_and_shows_what_dpc_blurs():
    phase_rad = specimens.texture() / 2
    places_px = raster_scan(phase_rad, 2 * DEFOCUS_M)
    arrays, attributes = looks_of(*GEOMETRY)
    assert attributes[""]["defocus_m"] == pytest.approx(2 * DEFOCUS_M, rel=0.05)

    def agreement(name):
        steps_px = np.reshape(attributes[name]["pixel_m"], (2, 1, 1)) / PIXEL_M
        grid_px = places_px[:, :1, :1] + np.indices(arrays[name].shape) * steps_px
        return correlation(arrays[name], ndimage.map_coordinates(phase_rad, grid_px))

    assert agreement("parallax") > max(0.7, agreement("dpc_phase"))


def test_frames_alone_give_looks_that_claim_no_scale():
    raster_scan(specimens.particle(), 0)
    arrays, attributes = looks_of()
    assert arrays["center_of_mass"].shape == (ROWS, ROWS, 2)
    assert attributes["dpc_phase"]["units"] != "rad"
    assert "pixel_m" not in attributes["dpc_phase"]
    with h5py.File("scan.h5") as file:
        counts = file["frames"][()].sum((2, 3))
    assert (arrays["bright_field"] + arrays["dark_field"] <= counts).all()
    assert (arrays["bright_field"] > 0.7 * counts).all()
