"""A detector's gain, noise and pedestal, from the frames alone. They are also the yardstick of the verdict.

A pixel's variance is a straight line in its mean: the photon transfer curve, whose slope is the gain.
Two neighbouring frames differ by that noise and by signal. A high-pass filter leaves little of the signal,
as speckles span several pixels. The rest grows with the square of the light, and is extrapolated away.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
from scipy import fft, ndimage

from ptyrecon.data.beam import beam_pixels
from ptyrecon.data.cleaning import tiled
from ptyrecon.physics.randomness import scattered_indices

MAX_PAIRS = 128
MAX_PIXELS = 2**22
# The bright field is mostly noise if neither neighbouring frames nor neighbouring pixels correlate by more.
MAX_LIKENESS = 0.3
MAX_NOISE_CORRELATION = 0.65
# Two measures of the noise that differ by less than this factor may differ by signal alone.
MAX_SIGNAL_EXCESS = 1.5
MAX_WHITE_CORRELATION = 0.06
GAIN_TOLERANCE = 1.15
FLOOR_SHARE = 1 / 12  # of a quadrant's pixels: the dimmest
# A class of brightness tells the noise if it holds about so many events.
MIN_EVENTS = 300
FITTED_RISE = 2.0  # the dimmest classes are fitted, up to this many times the least noisy
MIN_FITTED = 4
# Where read noise hides the dim pixels, the signal in the bright ones can raise the gain by this factor.
BOUND_DOUBT = 4.0
HIGH_PASS = np.array([1.0, -4, 6, -4, 1]) / math.sqrt(70)
# So many filtered pixels count as one independent pixel.
FILTER_AREA_PX = np.square(np.convolve(HIGH_PASS, HIGH_PASS)).sum() ** 2


@dataclass(frozen=True)
class NoiseLevel:
    gain: float = 1.0  # what a pixel's variance gains with its mean, which is 1 for counts
    correlation: float = 0.0  # between adjacent pixels
    read_chi2: float = 0.0  # what read noise adds to the χ² of a perfect fit
    doubt: float = 1.0  # the factor by which the gain may be too high
    pedestal: tuple[tuple[float, float], ...] = ()  # by quadrant, as each may have its own amplifier
    read_sigma: float = 0.0  # where that is most of the dimmest pixels' noise

    @property
    def chi2(self) -> float:
        """Of a perfect fit."""
        return self.gain + self.read_chi2

    @property
    def is_white(self) -> bool:
        return self.correlation < MAX_WHITE_CORRELATION

    @property
    def rules_out_counts(self) -> bool:
        """Correlated noise has no one gain: it is less in fine detail, and more in coarse."""
        least = self.gain / self.doubt * max(0.0, 1 - 2 * self.correlation) ** 2
        most = self.gain * (1 + 2 * self.correlation) ** 2
        return least > MAX_SIGNAL_EXCESS or (most * MAX_SIGNAL_EXCESS < 1 and self.doubt < math.inf)


def neighbour_pairs(positions_m: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Frames from all over the scan, and the nearest to each."""
    firsts = scattered_indices(len(positions_m), most)
    _, nearest = scipy.spatial.cKDTree(positions_m).query(positions_m[firsts], k=2)
    return firsts, np.where(nearest[:, 0] == firsts, nearest[:, 1], nearest[:, 0])


def pairs_to_measure(positions_m: np.ndarray, frame_px: int) -> tuple[np.ndarray, np.ndarray]:
    return neighbour_pairs(positions_m, max(2, min(MAX_PAIRS, MAX_PIXELS // frame_px)))


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The typical correlation of (pairs, y, x) images at its best shift, as shadows move with the scan."""
    peaks = fft.irfft2(fft.rfft2(first) * fft.rfft2(second).conj(), first.shape[1:]).max((1, 2))
    norms = np.sqrt(np.square(first).sum((1, 2)) * np.square(second).sum((1, 2)))
    return float(np.median(peaks / norms.clip(min=1e-30)))


def _filtered(images: np.ndarray, taps: np.ndarray) -> np.ndarray:
    along_x = ndimage.convolve1d(images, taps, -1, mode="wrap")
    return ndimage.convolve1d(along_x, taps, -2, mode="wrap")


def _dimmest(mean_frame: np.ndarray, good: np.ndarray) -> list[np.ndarray]:
    """The flat indices of each quadrant's floor."""
    # Pixels are sorted by their surroundings, as their own means would sort them by their noise.
    around = ndimage.maximum_filter(ndimage.gaussian_filter(mean_frame, 1), 3).ravel()
    quadrants = tiled(np.arange(4).reshape(2, 2), good.shape)
    floors = []
    for quadrant in range(4):
        is_inside = good & (quadrants == quadrant)
        pixels = np.flatnonzero(is_inside if is_inside.any() else good)
        dim_first = pixels[np.argsort(around[pixels], kind="stable")]
        floors.append(dim_first[: 1 + int(FLOOR_SHARE * len(pixels))])
    return floors


def _moments(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(4, y, x), of one pair of frames."""
    difference = (first - second.astype(float)) / math.sqrt(2)  # whose noise has the variance of one frame's
    adjacent = (np.roll(difference, 1, 0) + np.roll(difference, 1, 1)) / 2
    fine = _filtered(difference, HIGH_PASS)
    return np.stack([first / 2 + second / 2, fine**2, difference**2, difference * adjacent])


class _Transfer:
    """The moments of pairs of frames: the mean, the variance in fine detail and in all, and the covariance
    of adjacent pixels. What the dimmest pixels have of each is the floor, which all pixels have."""

    def __init__(self, first: np.ndarray, second: np.ndarray, good: np.ndarray) -> None:
        by_pair = map(_moments, first, second)  # one pair at a time stays in the cache
        self.moments = sum(by_pair, np.zeros(())) / len(first)
        coverage = _filtered(good.astype(float), HIGH_PASS**2)
        self.moments[1] /= coverage.clip(min=1e-9)
        dimmest = _dimmest(self.moments[0], good)
        self.floors = np.array([self.moments.reshape(4, -1)[:, pixels].mean(1) for pixels in dimmest])
        self.floor = np.stack([tiled(each.reshape(2, 2), good.shape) for each in self.floors.T])
        self.readings = [
            np.concatenate(
                [frames.reshape(len(frames), -1)[:, pixels] for frames in (first, second)], dtype=float
            )
            for pixels in dimmest
        ]

        added = self.moments - self.floor
        added[[0, 2, 3]] = _filtered(added[[0, 2, 3]] * good, HIGH_PASS**2)  # as the fine variance is
        is_lit = (coverage > 0.99) & (added[0] > 0)  # the edge of a gap passes the filter
        _, classes = np.unique(np.floor(2 * np.log2(added[0, is_lit])), return_inverse=True)
        light, fine, variance, covariance = (np.bincount(classes, each[is_lit]) for each in added)
        with_floor = np.bincount(classes, self.moments[1, is_lit])
        pixels = np.bincount(classes)
        # With less than an event to a pixel, the classes would be the middles and the flanks of events.
        has_events = len(first) * light**2 > np.maximum(MIN_EVENTS, pixels) * np.maximum(fine, variance)
        tells = has_events & (2 * fine > with_floor)
        pixels = pixels[tells]
        # By class of brightness, the dimmest first.
        self.lights = light[tells] / pixels
        self.slopes = np.array([fine, variance, covariance])[:, tells] / light[tells]
        self.errors = np.sqrt(2 * FILTER_AREA_PX / (pixels * len(first))) * with_floor[tells] / fine[tells]

    def bound(self) -> float:
        """Signal only adds, so each class bounds the gain of white noise. This is the least bound."""
        gains = self.slopes[0]
        if not len(gains):  # the light is even, or too weak
            mean, fine = self.floors[:, :2].mean(0)
            return float(fine / mean) if 0 < fine < mean**2 * MIN_EVENTS else 1.0
        is_low = gains * (1 - self.errors) <= (gains * (1 + self.errors)).min()
        return float(np.average(gains[is_low], weights=self.errors[is_low] ** -2))

    def in_the_dark(self, row: int) -> np.ndarray | None:
        """All slopes at no light, where there is no signal. None if that row of them rises from the start."""
        gains = self.slopes[row]
        least = (gains * (1 + self.errors)).min(initial=np.inf)
        is_dim = np.logical_and.accumulate((gains > 0) & (gains < FITTED_RISE * least))
        if is_dim.sum() < MIN_FITTED:
            return None
        weights = 1 / (gains * np.hypot(self.errors, 0.02))[is_dim]  # no class is trusted beyond 2%
        rises, starts = np.polyfit(self.lights[is_dim], self.slopes[:, is_dim].T, 1, w=weights)
        if rises[row] < 0:
            return np.average(self.slopes[:, is_dim], 1, weights**2)
        return starts if MAX_SIGNAL_EXCESS * starts[row] > gains[is_dim].min() else None

    @cached_property
    def _skew(self) -> float:
        """The floor's third cumulant."""
        return float(np.mean([((each - each.mean(0)) ** 3).mean() for each in self.readings]))

    @property
    def is_like_counts(self) -> bool:
        """Whether the floor's first three cumulants are alike."""
        mean, fine = self.floors[:, :2].mean(0)
        return bool(mean / GAIN_TOLERANCE < fine < mean * GAIN_TOLERANCE and 2 * self._skew > mean)

    @property
    def is_read_noise(self) -> bool:
        """Whether the floor's noise is white, and lacks the skew of light."""
        _, fine, variance, _ = self.floors.mean(0)
        return bool(variance < MAX_SIGNAL_EXCESS * fine and 3 * self._skew < variance**1.5)

    @property
    def holds_mostly_ones(self) -> bool:
        """Among the floor's readings that are not zero."""
        readings = np.concatenate(self.readings, None)
        return bool(2 * np.sum(readings == 1) > np.count_nonzero(readings))

    def has_dark_floor(self, gain: float) -> bool:
        """Whether most of its readings hold no event."""
        return bool(4 * self.floors[:, 0].mean() < gain)

    def hides_single_events(self, gain: float) -> bool:
        """Whether the floor's noise exceeds one, or is bent by having its negative half set to zero."""
        readings = np.concatenate(self.readings, None)
        is_cut_off = 3 * np.mean(readings == 0) > 1 and np.mean((readings > 0) & (2 * readings < gain)) > 0.1
        return bool(is_cut_off or self.floors[:, 1].mean() > gain**2)

    def read_sigma(self, gain: float, pedestal: float) -> float:
        mean, fine = self.floors[:, :2].mean(0)
        variance = fine - gain * max(0, mean - pedestal)
        return math.sqrt(variance) if self.is_read_noise and 2 * variance > fine else 0.0

    def pedestal(self, gain: float) -> tuple[tuple[float, float], ...]:
        """What the floor reads beyond its light, if that is most of it. Light skews the readings."""
        pedestal = []
        for readings, (mean, fine, *_) in zip(self.readings, self.floors, strict=True):
            cubes = (readings - readings.mean(0)) ** 3 / gain**2
            margin = 3 * cubes.std() / math.sqrt(cubes.size)
            least, most = np.clip([cubes.mean() - margin, cubes.mean() + margin], 0, fine / gain)
            if 2 * most >= mean or 3 * np.mean(readings == 0) > 1:
                return ()
            pedestal.append(float(mean - least))
        return (pedestal[0], pedestal[1]), (pedestal[2], pedestal[3])


def _white(transfer: _Transfer) -> NoiseLevel:
    bound = transfer.bound()
    dark = transfer.in_the_dark(0)
    if dark is None:
        return NoiseLevel(bound, doubt=BOUND_DOUBT if transfer.is_read_noise else math.inf)
    return NoiseLevel(float(dark[0]), doubt=BOUND_DOUBT if transfer.hides_single_events(dark[0]) else 1.0)


def _correlated(transfer: _Transfer, first: np.ndarray, second: np.ndarray) -> NoiseLevel | None:
    """As a camera's is that spreads each event over several pixels, of which the filter passes little.

    Many treat their dim pixels differently, so the bright field is used if the specimen is faint enough.
    """
    dark = transfer.in_the_dark(1)
    is_dark = dark is not None and transfer.has_dark_floor(dark[1]) and not transfer.is_read_noise
    found = dark[1:] if dark is not None and is_dark else None
    mean_frame = transfer.moments[0]
    beam = beam_pixels((mean_frame - transfer.floor[0]).clip(min=0))
    light, _, variance, covariance = (transfer.moments - transfer.floor)[:, beam].sum(1)
    is_noisier = variance > (0 if found is None else MAX_SIGNAL_EXCESS * found[0] * light)
    if is_noisier and covariance < MAX_NOISE_CORRELATION * variance:
        weights = beam / np.sqrt(np.where(beam & (mean_frame > 0), mean_frame, 1))
        if _likeness((first - mean_frame) * weights, (second - mean_frame) * weights) < MAX_LIKENESS:
            found = np.array([variance, covariance]) / light
    if found is None:
        return None
    return NoiseLevel(float(found[0]), round(min(float(found[1] / found[0]), MAX_NOISE_CORRELATION), 2))


def measure_noise(frames: np.ndarray, positions_m: np.ndarray, good: np.ndarray) -> NoiseLevel:
    """`frames` are (frames, y, x), with neighbours among them. Counts are assumed if they tell nothing."""
    if len(frames) < 2 or not good.any():
        return NoiseLevel()
    first, second = (np.where(good, frames[each], 0.0) for each in pairs_to_measure(positions_m, good.size))
    transfer = _Transfer(first, second, good)
    noise = _white(transfer)
    spread = _correlated(transfer, first, second)
    if spread and not spread.is_white and spread.gain > MAX_SIGNAL_EXCESS * noise.gain:
        noise = spread
    if noise.doubt < math.inf and not transfer.is_like_counts:
        noise = replace(noise, pedestal=transfer.pedestal(noise.gain))
    # Too high a gain would hide faults, so whole numbers with no common factor count until proved otherwise.
    is_whole = (first == np.rint(first)).all() and 0 <= first.min() <= first.max() < 2**53
    is_counted = is_whole and not noise.pedestal and np.gcd.reduce(first.astype(np.int64), None) == 1
    is_near_one = 1 / GAIN_TOLERANCE < noise.gain < GAIN_TOLERANCE or transfer.is_like_counts
    # Where no pixel is dark, the specimen's interference with the beam can grow with the light as noise does.
    is_proved = noise.doubt < math.inf and transfer.has_dark_floor(noise.gain)
    is_proved &= noise.gain > BOUND_DOUBT or not transfer.holds_mostly_ones
    if is_counted and noise.is_white and (is_near_one or (noise.gain > 1 and not is_proved)):
        return NoiseLevel()
    mean = transfer.moments[0].clip(min=0)
    weights = good / (mean + min(1, noise.gain))  # as in a χ²
    read_variance = (transfer.floor[1] - noise.gain * transfer.floor[0]).clip(min=0)
    read_chi2 = (weights * read_variance).sum() / max((weights * mean).sum(), 1e-100)
    read_sigma = transfer.read_sigma(noise.gain, float(np.mean(noise.pedestal or 0)))
    return replace(noise, gain=float(f"{noise.gain:.3g}"), read_chi2=float(read_chi2), read_sigma=read_sigma)
