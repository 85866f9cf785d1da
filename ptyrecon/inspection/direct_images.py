"""Images that follow from the frames with no reconstruction: on a grid over the scan, in its own frame."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from ptyrecon.analysis.region import mean_step

MIN_WEIGHT_SHARE = 0.1  # of the typical pixel's, for a pixel to count as scanned
GAP_PX = 0.4  # the smoothing that closes the gaps between scattered samples
MAX_GRID_PIXELS = 2**26
# A weaker transfer of phase is not divided out in full: below its first peak, and at its later zeros.
LEAST_COARSE_TRANSFER = 0.1
LEAST_FINE_TRANSFER = 0.6


@dataclass(frozen=True)
class ScanGrid:
    shape: tuple[int, int]
    step: np.ndarray  # (2,), in the positions' unit
    origin: np.ndarray  # (2,)
    is_raster: bool  # whether each position is one of its pixels

    @classmethod
    def of_raster(cls, positions: np.ndarray, shape: tuple[int, int]) -> "ScanGrid":
        step = np.ptp(positions, axis=0) / np.maximum(np.subtract(shape, 1), 1)
        return cls(shape, np.where(step > 0, step, step.max()), positions.min(0), is_raster=True)

    @classmethod
    def over(cls, positions: np.ndarray) -> "ScanGrid":
        """With about one position a pixel."""
        extent = np.ptp(positions, axis=0)
        step = max(mean_step(positions), math.sqrt(extent.prod() / MAX_GRID_PIXELS)) or 1.0
        height, width = (np.rint(extent / step).astype(int) + 1).tolist()
        return cls((height, width), np.full(2, step), positions.min(0), is_raster=False)

    def finer(self, factor: int) -> "ScanGrid":
        """Over the same area."""
        step = self.step / factor
        shape = (self.shape[0] * factor, self.shape[1] * factor)
        return ScanGrid(shape, step, self.origin - (self.step - step) / 2, is_raster=False)


class Gridding:
    """The mean of samples at any places, each shared among its four nearest pixels."""

    def __init__(self, grid: ScanGrid, images: int = 1) -> None:
        self._grid = grid
        self._sums = np.zeros((1 + images, math.prod(grid.shape)))  # the weights come first

    def add(self, places: np.ndarray, values: np.ndarray) -> None:
        """`places` is (samples, 2), and `values` is (images, samples)."""
        height, width = self._grid.shape
        first, part = np.divmod(np.round((places - self._grid.origin) / self._grid.step, 6), 1)
        for corner in np.ndindex(2, 2):
            row, column = (first + corner).astype(int).T
            weights = np.where(corner, part, 1 - part).prod(1)
            weights *= (row >= 0) & (row < height) & (column >= 0) & (column < width)
            pixels = row.clip(0, height - 1) * width + column.clip(0, width - 1)
            for total, samples in zip(self._sums, (1, *values), strict=True):
                np.add.at(total, pixels, weights * samples)

    def means(self) -> tuple[np.ndarray, np.ndarray]:
        """(images, y, x), with each one's mean where there is no sample; and (y, x), where there are."""
        sums = self._sums.reshape(-1, *self._grid.shape)
        if not self._grid.is_raster:
            sums = ndimage.gaussian_filter(sums, (0, GAP_PX, GAP_PX))
        weights = sums[0]
        scanned = weights > MIN_WEIGHT_SHARE * np.square(weights).sum() / weights.sum()
        overall = sums[1:].sum((1, 2), keepdims=True) / weights.sum()
        return np.where(scanned, sums[1:] / np.where(scanned, weights, 1), overall), scanned


def _frequencies(shape: tuple[int, ...], step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return fft.fftfreq(shape[0], step[0])[:, None], fft.fftfreq(shape[1], step[1])


def _mirrored(image: np.ndarray, odd_axis: int | None = None) -> np.ndarray:
    """Twice as large, so that its edges meet smoothly. A slope changes its sign along its own axis."""
    for axis in (0, 1):
        image = np.concatenate([image, np.flip(image, axis) * (-1 if axis == odd_axis else 1)], axis)
    return image


def integrated(slopes: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The (y, x) image whose gradient is nearest to (2, y, x) slopes. Its mean is zero."""
    along_y, along_x = (fft.fft2(_mirrored(slopes[axis], axis)) for axis in (0, 1))
    q_y, q_x = _frequencies(along_y.shape, step)
    squared = q_y**2 + q_x**2
    squared[0, 0] = 1  # where the numerator is zero
    image = fft.ifft2((q_y * along_y + q_x * along_x) / (2j * np.pi * squared)).real
    return image[: slopes.shape[1], : slopes.shape[2]]


def curl(field: np.ndarray, step: np.ndarray) -> np.ndarray:
    """(y, x), of a (2, y, x) field. A gradient has none."""
    if min(field.shape[1:]) < 2:
        return np.zeros(field.shape[1:])
    return np.gradient(field[0], step[1], axis=1) - np.gradient(field[1], step[0], axis=0)


def phase_from_shadow(contrast: np.ndarray, step: np.ndarray, spread: float) -> np.ndarray:
    """A weak object's (y, x) phase, from its shadow in a defocused beam. `spread` is λ·defocus."""
    spectrum = fft.fft2(_mirrored(contrast))
    q_y, q_x = _frequencies(spectrum.shape, step)
    lag_rad = np.pi * spread * (q_y**2 + q_x**2)
    transfer = -np.sin(lag_rad)
    least = np.interp(abs(lag_rad), (0, np.pi / 2), (LEAST_COARSE_TRANSFER, LEAST_FINE_TRANSFER))
    phase = fft.ifft2(spectrum * transfer / (2 * (transfer**2 + least**2))).real
    return phase[: contrast.shape[0], : contrast.shape[1]]
