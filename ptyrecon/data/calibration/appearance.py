"""Signs in the frames themselves that they are not what the design takes them for."""

import math

import numpy as np

from ptyrecon.data.beam import beam_pixels

MIN_FRAMES = 16
MIN_PIXELS = 20
# A pixel is mostly empty if its mean is less than this share of one of its events.
SPARSE_SHARE = 0.3
# Counts vary at least as much as their events imply. Amplitudes vary less than this share of that.
MAX_AMPLITUDE_VARIANCE = 0.7
# The root of a count has a variance of a quarter, to which the specimen adds.
ROOT_VARIANCES = (0.1, 10.0)
EVENT_TOLERANCE = 1.5
RUNGS = 5
ROUNDING = 1e-5
# Roots that were rounded to whole numbers miss their places. With smaller steps, any numbers would fit.
MIN_WHOLE_STEP = 5
MAX_WHOLE_MISS = 0.65
# A beam that lights this share of the detector leaves no room for scattered light.
FILLING_SHARE = 0.9


def _positive_values(frame: np.ndarray) -> np.ndarray:
    return np.unique(frame[(frame > 0) & np.isfinite(frame)]).astype(float)


def root_of_one_count(frame: np.ndarray) -> float | None:
    """If its least values are as 1, √2, √3 and so on, or all are the roots of whole numbers: the first."""
    values = _positive_values(frame)
    if len(values) < RUNGS:
        return None
    rungs = np.sqrt(np.arange(1, RUNGS + 1))
    step = float(values[:RUNGS] @ rungs / (rungs @ rungs))
    misses = abs(values[:RUNGS] - step * rungs)
    if np.allclose(values, np.rint(values), rtol=ROUNDING, atol=0):
        return step if step > MIN_WHOLE_STEP and misses.max() < MAX_WHOLE_MISS else None
    if misses.max() < ROUNDING * values[RUNGS - 1]:
        return step
    squares = values[values**2 * ROUNDING < 0.1] ** 2  # larger ones are whole to within rounding anyway
    return 1.0 if len(squares) >= RUNGS and np.allclose(squares, np.rint(squares), ROUNDING, 0) else None


def _vary_like_roots(mean: np.ndarray, variance: np.ndarray, least_value: float) -> bool:
    """The variance over the mean never falls as counts get brighter, but it does for their roots."""
    ratios = variance[mean > 0] / mean[mean > 0]
    means = mean[mean > 0]
    is_sparse = means < SPARSE_SHARE * ratios
    if is_sparse.sum() < MIN_PIXELS:
        return False
    event = np.median(ratios[is_sparse])
    if not 1 / EVENT_TOLERANCE < event / least_value < EVENT_TOLERANCE:  # then they are no single events
        return False
    octaves = np.floor(np.log2(means / event))
    for octave in range(1, math.ceil(octaves.max()) + 1):
        is_alike = octaves == octave
        if (
            is_alike.sum() >= MIN_PIXELS
            and np.percentile(ratios[is_alike], 40) < MAX_AMPLITUDE_VARIANCE * event
        ):
            # Saturated pixels also vary little, but not by one event's worth.
            least, typical = np.percentile((ratios * means)[is_alike] / event**2, [10, 40])
            if least > ROOT_VARIANCES[0] and typical < ROOT_VARIANCES[1]:
                return True
    return False


def look_like_amplitudes(frame: np.ndarray, mean: np.ndarray, variance: np.ndarray, frames: int) -> bool:
    """From the values of one frame, and from each pixel's mean and variance over so many frames."""
    values = _positive_values(frame)
    if root_of_one_count(frame):
        return True
    return frames >= MIN_FRAMES and len(values) > 0 and _vary_like_roots(mean, variance, values[0])


def fills_the_detector(mean_frame: np.ndarray, good: np.ndarray) -> bool:
    """As a near-field beam does."""
    return bool(beam_pixels(mean_frame * good).sum() > FILLING_SHARE * good.sum())
