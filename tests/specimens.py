"""X-ray scans of specimens that lie in empty space, for tests of absolute values and of series."""

from pathlib import Path

import h5py
import numpy as np
import yaml
from scans import PIXEL_M, WAVELENGTH_M, expected_counts
from scipy import ndimage
from skimage.registration import phase_cross_correlation

ENERGY_EV = 1.239841984e-6 / WAVELENGTH_M
SIDE_PX = 24
STEP_PX = 3.5
FIELD_PX = 160
MIDDLE_PX = FIELD_PX / 2
ABSORPTION = 0.05  # of log-amplitude for each radian
DEFOCUS_M = 20 * PIXEL_M**2 / WAVELENGTH_M
# Each one's (y, x, z) in pixels, its radius, and its density.
BALLS = (((1, 2, 0), 12, 1), ((-4, 6, 3), 4, 0.8), ((6, -2, -4), 3.5, -0.7), ((1, -4, 6), 3, 0.8))


def places_px(pixel_m=PIXEL_M):
    """(2, y, x): of the truth's pixels from its middle, in pixels of PIXEL_M."""
    return np.indices((FIELD_PX, FIELD_PX)) * pixel_m / PIXEL_M - MIDDLE_PX


def particle(angle_deg=0.0, shift_px=(0, 0), peak_rad=3.0, pixel_m=PIXEL_M, tilt_deg=0.0):
    """The phase of a ball with inclusions, turned about the vertical through the middle."""
    y, x = places_px(pixel_m) - np.reshape(shift_px, (2, 1, 1))
    upright = (x + 1j * y) * np.exp(-1j * np.radians(tilt_deg))
    y, x = upright.imag, upright.real
    turn = np.radians(angle_deg)
    chords = np.zeros_like(y)
    for (at_y, at_x, at_z), radius, density in BALLS:
        across = x - at_x * np.cos(turn) - at_z * np.sin(turn)
        chords += density * np.sqrt(np.clip(radius**2 - (y - at_y) ** 2 - across**2, 0, None))
    return -ndimage.gaussian_filter(chords, PIXEL_M / pixel_m) * peak_rad / BALLS[0][1]


def texture(seed=0):
    """The phase of a film that fills the field."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(FIELD_PX, FIELD_PX)), 1.5)
    return -0.4 * np.tanh(field / field.std()) - 0.4


def lens(defocus_m=DEFOCUS_M):
    """(1, y, x), of unit power. Its pupil has a soft edge, so that its tails stay within the window."""
    k = np.hypot(*np.meshgrid(np.fft.fftfreq(SIDE_PX), np.fft.fftfreq(SIDE_PX)))
    lag_rad = np.pi * WAVELENGTH_M * defocus_m * (k / PIXEL_M) ** 2
    probe = np.fft.fftshift(np.fft.ifft2((1 + np.tanh((0.25 - k) * SIDE_PX / 0.7)) * np.exp(1j * lag_rad)))
    return probe[None] / np.linalg.norm(probe)


def scanned(phase_rad, seed=0, rows=12, edge=1.0, moved_px=(0, 0), defocus_m=DEFOCUS_M, counts=1e6, keep=1.0):
    """Frames, and (frames, 2) positions in pixels, about the middle of the field."""
    random = np.random.default_rng(seed)
    raster_px = (np.indices((rows, rows)).reshape(2, -1).T - (rows - 1) / 2) * STEP_PX
    positions_px = raster_px + random.uniform(-1, 1, raster_px.shape) + MIDDLE_PX + moved_px
    if keep < 1:
        positions_px = positions_px[random.random(len(positions_px)) < keep]
    transmission = np.exp((edge * ABSORPTION + 1j) * phase_rad)[None]
    mean = expected_counts(transmission, lens(defocus_m), positions_px * PIXEL_M, (PIXEL_M, PIXEL_M), 0)
    return random.poisson(counts * mean).astype(np.uint32), positions_px


def write_scan(path, phase_rad, pixel_m=PIXEL_M, unrecorded_px=(0, 0), attributes=None, **options):
    frames, positions_px = scanned(phase_rad, **options)
    with h5py.File(path, "w") as file:
        file.update(frames=frames, positions=(positions_px - unrecorded_px) * pixel_m)
        file.attrs.update(attributes or {})


def design_keys(**changes):
    distance_m = SIDE_PX * PIXEL_M * 1e-4 / WAVELENGTH_M
    geometry = {"energy": f"{ENERGY_EV} eV", "distance": f"{distance_m} m", "detector_pixel": "100 um"}
    return {
        "data": {"frames": "frames", "positions": "positions"},
        "geometry": geometry | {"radiation": "photon"},
        "model": {"probe": {"defocus": f"{0.9 * DEFOCUS_M} m"}},
        "train_conf": {"epochs": 20},
    } | changes


def write_design(folder=Path(), **changes):
    """As scan.hpar.yaml. It is for scan.h5, unless it has a series."""
    keys = design_keys(**changes)
    if "series" not in keys:
        keys["data"]["file"] = "scan.h5"
    (folder / "scan.hpar.yaml").write_text(yaml.safe_dump(keys))


def truth_on(truth, shape, pixel_m, origin_m):
    """An image with pixels of PIXEL_M, on a result's grid."""
    places_m = np.indices(shape) * np.reshape(pixel_m, (2, 1, 1)) + np.reshape(origin_m, (2, 1, 1))
    return ndimage.map_coordinates(truth, places_m / PIXEL_M, mode="nearest")


def least_error(phase_rad, truth_rad, where):
    """RMS over the truth's, after a shift of up to a pixel. No offset or ramp is removed."""
    shifts_px = (np.indices((9, 9)).reshape(2, -1).T - 4) / 4
    errors = [(phase_rad - ndimage.shift(truth_rad, shift, mode="nearest"))[where] for shift in shifts_px]
    return min(map(np.linalg.norm, errors)) / np.linalg.norm(truth_rad[where])


def misses_px(shifts_px, true_px, angles_deg):
    """(scans, 2): how far the shifts of projections are off, apart from a shift of the whole volume."""
    along_y, along_x = (shifts_px - true_px).T
    turns = np.radians(angles_deg)
    of_volume = np.column_stack([np.ones_like(turns), np.cos(turns), np.sin(turns)])
    explained = of_volume @ np.linalg.lstsq(of_volume, along_x, rcond=None)[0]
    return np.column_stack([along_y - along_y.mean(), along_x - explained])


def particle_voxels(side, peak_rad=3.0):
    """(y, z, x): the phase that each voxel of the particle adds, about the voxel `side // 2`."""
    y, z, x = (np.indices((3 * side,) * 3, sparse=True)[axis] / 3 - 1 / 3 - side // 2 for axis in range(3))
    density = sum(
        each * ((y - at_y) ** 2 + (z - at_z) ** 2 + (x - at_x) ** 2 < radius**2)
        for (at_y, at_x, at_z), radius, each in BALLS
    )
    return -ndimage.gaussian_filter(density, 3)[1::3, 1::3, 1::3] * peak_rad / (2 * BALLS[0][1])


def volume_error(voxels, truth):
    """The RMS error over the truth's deviation in and around the particle, and the ratio of their sums."""
    shape = np.maximum(voxels.shape, truth.shape)
    voxels, truth = (np.pad(each, [(0, more) for more in shape - each.shape]) for each in (voxels, truth))
    peak = abs(truth).max()
    shift = phase_cross_correlation(truth / peak, voxels / peak, upsample_factor=50, normalization=None)[0]
    voxels = np.fft.ifftn(ndimage.fourier_shift(np.fft.fftn(voxels), shift)).real
    near = ndimage.binary_dilation(abs(truth) > 0.05 * peak, iterations=3)
    return np.sqrt(np.square(voxels - truth)[near].mean()) / truth[near].std(), voxels[near].sum() / truth[
        near
    ].sum()
