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
# A beam that lights this share of the detector leaves no room for scattered light.
FILLING_SHARE = 0.9


def _are_roots(values: np.ndarray) -> bool:
    """Whether ascending values begin as 1, √2, √3 and so on, or are the roots of whole numbers."""
    if len(values) < RUNGS:
        return False
    is_whole = np.allclose(values, np.rint(values), rtol=1e-5, atol=0)
    if not is_whole and values.max() < 300 and np.allclose(values**2, np.rint(values**2), rtol=1e-5, atol=0):
        return True
    rungs = np.sqrt(np.arange(1, RUNGS + 1))
    step = values[:RUNGS] @ rungs / (rungs @ rungs)
    if is_whole:  # they were rounded, so small steps look like any whole numbers
        return bool(step > 5 and abs(values[:RUNGS] - step * rungs).max() < 0.65)
    return np.allclose(values[:RUNGS], step * rungs, rtol=1e-3, atol=0)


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
    values = np.unique(frame[(frame > 0) & np.isfinite(frame)]).astype(float)
    if not len(values):
        return False
    return _are_roots(values) or (frames >= MIN_FRAMES and _vary_like_roots(mean, variance, values[0]))


def fills_the_detector(mean_frame: np.ndarray, good: np.ndarray) -> bool:
    """As a near-field beam does."""
    return bool(beam_pixels(mean_frame * good).sum() > FILLING_SHARE * good.sum())
