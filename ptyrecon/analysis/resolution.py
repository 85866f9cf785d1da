"""The Fourier ring correlation of two phase images, or the shell correlation of two volumes.

The threshold is the half bit of van Heel and Schatz, J. Struct. Biol. 151, 250 (2005). Of images, it is taken
of the phase's slopes, which within a ring is the same, but has neither wraps nor a ramp.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from scipy import fft, ndimage

from ptyrecon.analysis.region import scanned_region
from ptyrecon.io.large_images import is_wide, tiles
from ptyrecon.io.result import Reconstruction

INNER_SCALE = 0.85
MAX_RINGS = 40
MAX_SHIFT_PX = 12
# The curve must stay under the threshold for so many rings, as a crystal has empty ones between its peaks.
RINGS_BELOW = 3
WINDOW_SOFTNESS = 1 / 40  # of its side
VOLUME_TAPER = 0.25  # of each side, both ends together

Tile = tuple[slice, slice]


@dataclass(frozen=True)
class RingCorrelation:
    frequency_per_m: list[float]
    correlation: list[float]
    threshold: list[float]
    resolution_m: float  # the half period
    is_pixel_limited: bool


def _slope_spectra(result: Reconstruction, tile: Tile, window: np.ndarray) -> np.ndarray:
    phase_rad = result.phase_rad[:, tile[0], tile[1]]
    slopes = np.stack([np.roll(phase_rad, -1, axis) - phase_rad for axis in (1, 2)])
    slopes = (slopes if result.is_unwrapped else (slopes + np.pi) % (2 * np.pi) - np.pi).sum(1, dtype=float)
    ramp = (slopes * window).sum((1, 2), keepdims=True) / window.sum()
    return fft.fft2((slopes - ramp) * window)


def _aligned(cross: np.ndarray) -> np.ndarray:
    """A cross spectrum, less the shift that best matches its two images."""
    k_y, k_x = (fft.fftfreq(size) for size in cross.shape)
    shifts = np.indices((2 * MAX_SHIFT_PX + 1,) * 2).reshape(2, -1).T - MAX_SHIFT_PX
    start = shifts[fft.ifft2(cross).real[tuple((shifts % cross.shape).T)].argmax()]

    def ramps(shift_px: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.exp(2j * np.pi * k_y * shift_px[0]), np.exp(2j * np.pi * k_x * shift_px[1])

    def mismatch(shift_px: np.ndarray) -> float:
        along_y, along_x = ramps(shift_px)
        return -(along_y @ cross @ along_x).real / (abs(cross).sum() + 1e-300)

    options = {"initial_simplex": start + np.array([[0, 0], [0.5, 0], [0, 0.5]]), "xatol": 1e-3}
    return cross * np.outer(
        *ramps(scipy.optimize.minimize(mismatch, start, method="Nelder-Mead", options=options).x)
    )


def _windows(result: Reconstruction) -> Iterator[tuple[Tile, np.ndarray, float]]:
    """Each tile that was scanned, its soft (y, x) window, and the side of a square of that area."""
    shape = result.phase_rad.shape[1:]
    for rows, columns in tiles(shape).values():
        positions_px = result.positions_px - (rows.start, columns.start)
        sides = (rows.stop - rows.start, columns.stop - columns.start)
        inside = scanned_region(positions_px, sides, INNER_SCALE, margin_px=1)
        side_px = np.sqrt(inside.sum())
        if is_wide(shape):  # a tile's edges would otherwise show in both images alike
            border = math.ceil(3 * WINDOW_SOFTNESS * min(side_px, *sides))
            inside &= np.pad(np.ones(np.subtract(sides, 2 * border), bool), border)
        if inside.any():
            yield (
                (rows, columns),
                ndimage.gaussian_filter(inside.astype(float), WINDOW_SOFTNESS * side_px),
                side_px,
            )


def _rings_for(side_px: float) -> int:
    return int(np.clip(side_px / 3, 4, MAX_RINGS))


def _by_ring(
    powers: Sequence[np.ndarray], nyquist_shares: np.ndarray, window: np.ndarray, rings: int
) -> np.ndarray:
    """(powers + 1, rings): the sums of each, and the number of independent samples."""
    ring = np.minimum(nyquist_shares * rings, rings).astype(int).ravel()
    # Beyond the window the images are blank, which adds samples to a ring but no information.
    samples = np.broadcast_to(np.mean(window**2) ** 2 / np.mean(window**4), window.shape)
    return np.stack([np.bincount(ring, values.ravel(), rings + 1)[:rings] for values in (*powers, samples)])


def _ring_sums(
    first: Reconstruction, second: Reconstruction, tile: Tile, window: np.ndarray, rings: int
) -> np.ndarray:
    """(4, rings): the cross power, each image's own, and the number of independent samples."""
    ours = _slope_spectra(first, tile, window)
    theirs = _slope_spectra(second, tile, window)
    k_y, k_x = (fft.fftfreq(size, side_m) for size, side_m in zip(window.shape, first.pixel_m, strict=True))
    nyquist_shares = np.hypot(k_y[:, None], k_x) * 2 * max(first.pixel_m)
    cross = _aligned((ours * theirs.conj()).sum(0)).real
    powers = (cross, (abs(ours) ** 2).sum(0), (abs(theirs) ** 2).sum(0))
    return _by_ring(powers, nyquist_shares, window, rings)


def ring_correlation(first: Reconstruction, second: Reconstruction) -> RingCorrelation:
    """Of a wide object, the sums over each ring are those of all its tiles."""
    pixel_m = max(first.pixel_m)
    by_tile = []
    for tile, window, side_px in _windows(first):
        rings = MAX_RINGS if is_wide(first.phase_rad.shape) else _rings_for(side_px)
        by_tile.append(_ring_sums(first, second, tile, window, rings))
    return _from_sums(np.sum(by_tile, 0), pixel_m)


def shell_correlation(first: np.ndarray, second: np.ndarray, voxel_m: Sequence[float]) -> RingCorrelation:
    """Of two volumes on one grid."""
    tapers = (scipy.signal.windows.tukey(side, VOLUME_TAPER).astype(np.float32) for side in first.shape)
    window = np.einsum("i,j,k->ijk", *tapers)
    ours, theirs = (fft.fftn((each - each.mean()) * window) for each in (first, second))
    axes = (
        fft.fftfreq(side, side_m).astype(np.float32)
        for side, side_m in zip(first.shape, voxel_m, strict=True)
    )
    nyquist_shares = np.sqrt(sum(each**2 for each in np.ix_(*axes))) * 2 * max(voxel_m)
    powers = ((ours * theirs.conj()).real, abs(ours) ** 2, abs(theirs) ** 2)
    sums = _by_ring(powers, nyquist_shares, window, _rings_for(min(first.shape)))
    return _from_sums(sums, max(voxel_m))


def _from_sums(sums: np.ndarray, pixel_m: float) -> RingCorrelation:
    """They are as `_ring_sums` gives them."""
    cross, ours, theirs, samples = sums
    rings = len(cross)
    correlation = cross / np.sqrt(ours * theirs + 1e-300)
    root = np.sqrt(np.maximum(1, samples))
    threshold = (0.2071 + 1.9102 / root) / (1.2071 + 0.9102 / root)
    frequency_per_m = (np.arange(rings) + 0.5) / (2 * pixel_m * rings)
    margin = correlation - threshold
    above = np.flatnonzero(margin > 0)
    last = next(
        (index for index in above if not (margin[index + 1 : index + 1 + RINGS_BELOW] > 0).any()), None
    )
    if last is None or last == rings - 1:
        resolution_m = 0.5 / frequency_per_m[0] if last is None else pixel_m
    else:
        resolution_m = 0.5 / np.interp(0, margin[[last + 1, last]], frequency_per_m[[last + 1, last]])
    return RingCorrelation(
        frequency_per_m.tolist(),
        correlation.tolist(),
        threshold.tolist(),
        float(resolution_m),
        bool(last == rings - 1),
    )
