"""Joins tiles into one image, with a row of them in memory at a time."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy

from ptyrecon.data.tiles import Tiling
from ptyrecon.io.large_images import new_images

# A tile is drawn to its own level as by this share of a neighbour, so that small errors do not add up.
OWN_LEVEL_WEIGHT = 0.02
UNTRUSTED_SHARE = 0.15  # of an overlap, at the tile's edge

Reader = Callable[[int, int], np.ndarray]  # of the (y, x) transmission of a tile, by its row and column


def _weights(starts: np.ndarray, side: int) -> np.ndarray:
    """(tiles, side) along one axis. They fade across each overlap, and sum to 1 at every pixel."""
    weights = np.ones((len(starts), side))
    for index, overlap in enumerate(side - np.diff(starts)):
        across = ((np.arange(overlap) + 0.5) / overlap - UNTRUSTED_SHARE) / (1 - 2 * UNTRUSTED_SHARE)
        rising = np.sin(np.pi / 2 * across.clip(0, 1)) ** 2
        weights[index, side - overlap :] *= 1 - rising
        weights[index + 1, :overlap] *= rising
    places = starts[:, None] + np.arange(side)
    return weights / np.bincount(places.ravel(), weights.ravel())[places]


def _log_factors(read: Reader, tops: np.ndarray, lefts: np.ndarray) -> np.ndarray:
    """(rows, columns) complex: they best match each tile's brightness and phase to its neighbours'."""
    numbers = np.arange(len(tops) * len(lefts)).reshape(len(tops), len(lefts))
    normal = scipy.sparse.lil_array(OWN_LEVEL_WEIGHT * scipy.sparse.eye_array(numbers.size))
    wanted = np.zeros(numbers.size, complex)
    for row, column in np.ndindex(numbers.shape):
        tile = read(row, column)
        for axis, (before, starts) in enumerate((((row - 1, column), tops), ((row, column - 1), lefts))):
            if min(before) < 0:
                continue
            step = starts[before[axis] + 1] - starts[before[axis]]
            theirs = np.moveaxis(read(*before), axis, 0)[step:]
            ours = np.moveaxis(tile, axis, 0)[: len(theirs)]
            shared = np.vdot(ours, theirs)
            if not abs(shared) > 0:  # one of them is dark
                continue
            gain = np.log(np.linalg.norm(theirs) / np.linalg.norm(ours)) + 1j * np.angle(shared)
            pair = [numbers[row, column], numbers[before]]
            normal[np.ix_(pair, pair)] += np.array([[1, -1], [-1, 1]])
            wanted[pair] += gain, -gain
    return scipy.sparse.linalg.spsolve(normal.tocsr().astype(complex), wanted).reshape(numbers.shape)


def joined(read: Reader, tiling: Tiling, scale: float, scratch: Path) -> tuple[np.ndarray, np.ndarray]:
    """The (1, y, x) transmission, times `scale`, and its phase. Wide ones lie in files in `scratch`."""
    first = read(0, 0)
    height, width = first.shape
    fineness = height // tiling.shape[0]
    tops, lefts = (fineness * np.array(starts) for starts in (tiling.tops, tiling.lefts))
    factors = scale * np.exp(_log_factors(read, tops, lefts))
    down = _weights(tops, height)
    across = _weights(lefts, width)
    shape = (1, int(tops[-1]) + height, int(lefts[-1]) + width)
    transmission = new_images(shape, first.dtype, scratch)
    phase_rad = new_images(shape, first.real.dtype, scratch)

    band = np.zeros((height, shape[2]), first.dtype)
    for row, (top, done) in enumerate(zip(tops, np.diff(tops, append=shape[1]), strict=True)):
        for column, left in enumerate(lefts):
            weights = factors[row, column] * np.outer(down[row], across[column])
            band[:, left : left + width] += weights * read(row, column)
        transmission[:, top : top + done, :] = band[:done]
        phase_rad[:, top : top + done, :] = np.angle(band[:done])
        band = np.pad(band[done:], ((0, done), (0, 0)))
    return transmission, phase_rad
