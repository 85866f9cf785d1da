"""How noisy the detector is, from the frames alone: `data.gain: auto`, and the yardstick of the verdict.

Two neighbouring frames differ by noise and by signal. Noise grows with the counts and signal with their
square, so the noise shows in the dim pixels. Where the specimen is so faint that neighbouring frames have
little in common, the bright field is used instead: many cameras treat their dim pixels differently.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy
from scipy import fft, ndimage

from ptyrecon.data.beam import beam_pixels

GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
MAX_PAIRS = 128
MAX_PIXELS = 2**22
# The bright field is mostly noise if neither neighbouring frames nor neighbouring pixels correlate by more.
MAX_LIKENESS = 0.3
MAX_NOISE_CORRELATION = 0.65
# If it is less than this much noisier than the dim pixels, the difference is taken for signal.
MAX_SIGNAL_EXCESS = 1.6
MAX_WHITE_CORRELATION = 0.06
MAX_COUNTED_CORRELATION = 0.15  # among counts, less is likelier to be signal
GAIN_TOLERANCE = 1.15
CLASSES = 12  # of brightness
ABOVE_FLOOR = 2.0
MAX_FLOOR_EVENTS = 0.25
MIN_NOISE_SHARE = 0.7  # of the variance in the dimmest class
SMOOTHING_PX = 1.0
# A class of pixels tells the noise if it holds about so many events.
MIN_EVENTS = 300
FITTED_RISE = 2.0  # classes up to this many times the least noisy are fitted
# There must be so many of them, over such a range of brightness. Otherwise no pixel is dim enough.
MIN_FITTED = 3
MIN_FITTED_RANGE = 2.0
HIGH_PASS = np.array([1.0, -4, 6, -4, 1])


@dataclass(frozen=True)
class NoiseLevel:
    gain: float = 1.0  # a pixel's variance over its mean, which is 1 for counts
    correlation: float = 0.0  # between adjacent pixels

    @property
    def is_white(self) -> bool:
        return self.correlation < MAX_WHITE_CORRELATION

    def rounded(self) -> "NoiseLevel":
        """What cannot be told from counts, or from white noise, is taken to be that."""
        is_counts = 1 / GAIN_TOLERANCE < self.gain < GAIN_TOLERANCE
        is_white = self.is_white or (is_counts and self.correlation < MAX_COUNTED_CORRELATION)
        return NoiseLevel(
            gain=1.0 if is_counts else float(f"{self.gain:.3g}"),
            correlation=0.0 if is_white else round(self.correlation, 2),
        )


def neighbour_pairs(positions_m: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Frames from all over the scan, and the nearest to each."""
    # Even steps could all fall in one column of a raster.
    firsts = np.unique((np.arange(most) * GOLDEN_RATIO % 1 * len(positions_m)).astype(int))
    _, nearest = scipy.spatial.cKDTree(positions_m).query(positions_m[firsts], k=2)
    return firsts, np.where(nearest[:, 0] == firsts, nearest[:, 1], nearest[:, 0])


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The typical correlation of (pairs, y, x) images at its best shift, as shadows move with the scan."""
    peaks = fft.irfft2(fft.rfft2(first) * fft.rfft2(second).conj(), first.shape[1:]).max((1, 2))
    norms = np.sqrt(np.square(first).sum((1, 2)) * np.square(second).sum((1, 2)))
    return float(np.median(peaks / norms.clip(min=1e-30)))


class _Differences:
    """Of pairs of neighbouring frames, scaled so that the noise has the variance that it has in one."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        differences = (first - second) / math.sqrt(2)
        adjacent = sum(np.roll(differences, step, axis) for step in (-1, 1) for axis in (1, 2)) / 4
        self.pairs = len(first)
        terms = ((first + second) / 2, np.square(differences), differences * adjacent)
        self._moments = np.stack([term.mean(0).ravel() for term in terms])  # (3, y * x)

    def moments_in(self, pixels: np.ndarray) -> np.ndarray:
        """The mean, the variance and the covariance with a neighbour, of pixels given by flat index."""
        return self._moments[:, pixels].mean(1)


def _in_the_dark(differences: _Differences, mean_frame: np.ndarray, good: np.ndarray) -> NoiseLevel | None:
    """Extrapolated to no light, where there is no signal. None if no pixels are dim enough for that."""
    # Pixels are sorted by their surroundings, as their own means would sort them by their noise.
    means = ndimage.maximum_filter(ndimage.gaussian_filter(mean_frame, SMOOTHING_PX), 3).ravel()
    dim_first = np.flatnonzero(good)[np.argsort(means[good.ravel()], kind="stable")]
    # What the darkest pixels have, all have: the noise of reading out.
    floor = differences.moments_in(dim_first[: 1 + len(dim_first) // CLASSES])
    lit = dim_first[means[dim_first] > ABOVE_FLOOR * floor[0]]
    rows = []
    for members in np.array_split(lit, CLASSES) if len(lit) >= CLASSES else ():
        light, variance, covariance = differences.moments_in(members) - floor
        if light > 0 and 0 < MIN_EVENTS * variance < light**2 * len(members) * differences.pairs:
            rows.append((light + 2 * floor[0], variance / light, covariance / light))
    if not rows:
        return None
    table = np.array(rows)
    least = ndimage.median_filter(table[:, 1], 3, mode="mirror").min()  # which one stray class cannot set
    table = table[(table[:, 1] < FITTED_RISE * least) & (table[:, 1] > least / FITTED_RISE)]
    lights, gains = table.T[:2]
    if len(table) < MIN_FITTED or lights.max() < MIN_FITTED_RANGE * lights.min():
        return None
    gain, covariance = np.polyfit(lights, table[:, 1:], 1)[1]
    gain = min(gain, gains.mean())
    if gain < MIN_NOISE_SHARE * gains.min() or floor[0] > MAX_FLOOR_EVENTS * gain:
        return None
    return NoiseLevel(float(gain), float(np.clip(covariance / gain, 0, MAX_NOISE_CORRELATION)))


def _in_finest_detail(first: np.ndarray, second: np.ndarray, good: np.ndarray) -> float:
    """The gain of white noise, from a filter that speckles of several pixels hardly pass. It errs high."""
    taps = np.outer(HIGH_PASS, HIGH_PASS)
    squares = np.square(ndimage.convolve(first - second, taps[None], mode="wrap")).sum(0)
    variances = ndimage.convolve((first + second).sum(0), taps**2, mode="wrap")
    is_whole = ndimage.minimum_filter(good, len(HIGH_PASS), mode="constant") & (variances > 0)
    return float(np.median(squares[is_whole] / variances[is_whole])) if is_whole.any() else 1.0


def measure_noise(frames: np.ndarray, positions_m: np.ndarray, good: np.ndarray) -> NoiseLevel:
    """`frames` are (frames, y, x), in a compact part of the scan. Counts are assumed if they tell nothing."""
    if len(frames) < 2:
        return NoiseLevel()
    mean_frame = frames.mean(0, dtype=np.float64) * good
    pairs = neighbour_pairs(positions_m, max(2, min(MAX_PAIRS, MAX_PIXELS // good.size)))
    first, second = (frames[indices].astype(np.float64) * good for indices in pairs)
    differences = _Differences(first, second)
    beam = beam_pixels(mean_frame)
    light, variance, covariance = differences.moments_in(np.flatnonzero(beam)).tolist()
    if not variance > 0:
        return NoiseLevel()
    bright = NoiseLevel(variance / light, covariance / variance)
    dark = _in_the_dark(differences, mean_frame, good)
    weights = beam / np.sqrt(np.where(beam, mean_frame, 1))
    likeness = _likeness((first - mean_frame) * weights, (second - mean_frame) * weights)
    is_faint = likeness < MAX_LIKENESS and bright.correlation < MAX_NOISE_CORRELATION
    if is_faint and (dark is None or bright.gain > MAX_SIGNAL_EXCESS * dark.gain):
        return NoiseLevel(bright.gain, max(0.0, bright.correlation))
    if dark:
        return dark
    bound = _in_finest_detail(first, second, good)
    # Too high a gain would hide faults, so whole numbers with no common factor are taken for counts.
    is_whole = (first == np.rint(first)).all() and first.max() < 2**53
    is_counts = is_whole and bound > 1 and np.gcd.reduce(first.astype(np.int64), None) == 1
    return NoiseLevel(1.0 if is_counts else bound or 1.0)
