"""How noisy the detector is, from the frames alone: `data.gain: auto`, and the yardstick of the verdict.

Two neighbouring frames differ by noise and by signal. Noise grows with the counts and signal with their
square, so the noise shows in the dim pixels. Where the specimen is so faint that neighbouring frames have
little in common, the bright field is used instead: many cameras treat their dim pixels differently.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import fft, spatial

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
GAIN_TOLERANCE = 1.15
CLASSES = 12  # of brightness
# A class of pixels tells the noise if it holds about so many events.
MIN_EVENTS = 300
FITTED_RISE = 2.0  # classes up to this many times the least noisy are fitted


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
        return NoiseLevel(
            gain=1.0 if is_counts else float(f"{self.gain:.3g}"),
            correlation=0.0 if self.is_white else round(self.correlation, 2),
        )


def neighbour_pairs(positions_m: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Frames from all over the scan, and the nearest to each."""
    # Even steps could all fall in one column of a raster.
    firsts = np.unique((np.arange(most) * GOLDEN_RATIO % 1 * len(positions_m)).astype(int))
    _, nearest = spatial.cKDTree(positions_m).query(positions_m[firsts], k=2)
    return firsts, np.where(nearest[:, 0] == firsts, nearest[:, 1], nearest[:, 0])


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The typical peak correlation of (pairs, y, x) images. A defocused probe's shadow moves with the scan."""
    peaks = fft.irfft2(fft.rfft2(first) * fft.rfft2(second).conj(), first.shape[1:]).max((1, 2))
    norms = np.sqrt(np.square(first).sum((1, 2)) * np.square(second).sum((1, 2)))
    return float(np.median(peaks / norms.clip(min=1e-30)))


class _Differences:
    """Sums over pairs of neighbouring frames, each (y, x), in which the noise has its variance in one frame."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        differences = (first - second) / math.sqrt(2)
        self.counts = (first + second).sum(0) / 2
        self.squares = np.square(differences).sum(0)
        adjacent = sum(np.roll(differences, step, axis) for step in (-1, 1) for axis in (1, 2)) / 4
        self.products = (differences * adjacent).sum(0)

    def level_in(self, pixels: np.ndarray) -> NoiseLevel:
        squares = float(self.squares[pixels].sum())
        return NoiseLevel(
            gain=squares / float(self.counts[pixels].sum()),
            correlation=float(self.products[pixels].sum()) / (squares or 1),
        )


def _in_the_dark(differences: _Differences, mean_frame: np.ndarray) -> NoiseLevel | None:
    """Extrapolated to no light, where there is no signal."""
    is_lit = (mean_frame > 0) & (differences.counts > 0)
    dim_first = np.argsort(np.where(is_lit, mean_frame, np.inf), axis=None, kind="stable")[: is_lit.sum()]
    rows = []
    for members in np.array_split(dim_first, min(CLASSES, len(dim_first))):
        pixels = np.zeros(mean_frame.shape, bool)
        pixels.flat[members] = True
        level = differences.level_in(pixels)
        if level.gain and differences.counts[pixels].sum() > MIN_EVENTS * level.gain:
            rows.append((mean_frame[pixels].mean(), level.gain, level.gain * level.correlation))
    if not rows:
        return None
    means, gains, covariances = np.transpose(rows)
    least = gains.argmin()
    # Below the least noisy class, the noise of reading out takes over.
    is_fitted = (gains < FITTED_RISE * gains[least]) & (means >= means[least])
    gain, covariance = gains[least], covariances[least]
    if is_fitted.sum() > 2 and np.ptp(means[is_fitted]) > 0:
        values = np.column_stack([gains, covariances])[is_fitted]
        gain, covariance = np.polyfit(means[is_fitted], values, 1)[1]
        gain = np.clip(gain, gains[least] / FITTED_RISE, gains[is_fitted].mean())
    return NoiseLevel(float(gain), float(np.clip(covariance / gain, 0, MAX_NOISE_CORRELATION)))


def measure_noise(frames: np.ndarray, positions_m: np.ndarray, good: np.ndarray) -> NoiseLevel:
    """`frames` are (frames, y, x), in a compact part of the scan. Counts are assumed if they tell nothing."""
    if len(frames) < 2:
        return NoiseLevel()
    mean_frame = frames.mean(0, dtype=np.float64) * good
    pairs = neighbour_pairs(positions_m, max(2, min(MAX_PAIRS, MAX_PIXELS // good.size)))
    first, second = (frames[indices].astype(np.float64) * good for indices in pairs)
    differences = _Differences(first, second)
    beam = beam_pixels(mean_frame)
    if not differences.squares[beam].sum() > 0:
        return NoiseLevel()
    bright = differences.level_in(beam)
    dark = _in_the_dark(differences, mean_frame)
    weights = beam / np.sqrt(np.where(beam, mean_frame, 1))
    likeness = _likeness((first - mean_frame) * weights, (second - mean_frame) * weights)
    is_faint = likeness < MAX_LIKENESS and bright.correlation < MAX_NOISE_CORRELATION
    if dark is None or (is_faint and bright.gain > MAX_SIGNAL_EXCESS * dark.gain):
        return NoiseLevel(bright.gain, max(0.0, bright.correlation))
    return dark
