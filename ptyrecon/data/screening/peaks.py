"""Tells a true peak one pixel wide, such as a zone plate's zero order, from a hot pixel.

A hot pixel's excess is its own. A true peak has flanks or a twin, or follows the beam and the specimen.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy
from scipy import ndimage

from ptyrecon.data.beam import beam_pixels

# A twin is as bright within this factor.
TWIN_FACTOR = 2.0
# The four nearest pixels of a true peak are this much brighter than the four at its corners.
FLANK_FACTOR = 2.0
FLANK_SIGMAS = 5.0
# Of a correlation over the frames.
MIN_SIGMAS = 3.0
# A pixel follows some light if it changes by at least this share of that light's relative change.
MIN_ELASTICITY = 0.5
# Or what it shares with the totals, or with the nearest frame, varies this much more than a pixel beside it.
MIN_VARIANCE_RATIO = 4.0


def has_twin(sums: np.ndarray, peaks: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Sharp fringes are mirrored about the beam's middle. All arrays are (y, x); `others` are sound."""
    beam = beam_pixels(sums * others) * sums
    found = np.zeros_like(peaks)
    if not (peaks.any() and beam.any()):
        return found
    places = np.argwhere(peaks)
    mirrored = np.rint(2 * np.array(ndimage.center_of_mass(beam)) - places).astype(int)
    mirrored[mirrored == peaks.shape] = 0  # the first row of an even frame is its own mirror image
    is_apart = ((mirrored >= 0) & (mirrored < peaks.shape)).all(1) & (abs(mirrored - places).max(1) > 2)
    own = tuple(places[is_apart].T)
    ratios = sums[tuple(mirrored[is_apart].T)] / sums[own]
    found[own] = (ratios > 1 / TWIN_FACTOR) & (ratios < TWIN_FACTOR)
    return found


def has_flanks(counts: np.ndarray, peaks: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A probe that fills its window makes sharp peaks, but they spill into the nearest pixels."""
    padded = np.pad(np.where(others, counts, np.nan), 1, mode="reflect")
    patches = np.lib.stride_tricks.sliding_window_view(padded, (3, 3))[peaks].reshape(-1, 9)
    nearest = patches[:, [1, 3, 5, 7]].min(1)
    corners = patches[:, [0, 2, 6, 8]].mean(1)
    found = np.zeros_like(peaks)
    found[peaks] = nearest > FLANK_FACTOR * corners + FLANK_SIGMAS * np.sqrt(nearest)
    return found


@dataclass(frozen=True)
class Peak:
    """Its arrays are (frames,)."""

    counts: np.ndarray
    around: np.ndarray  # the mean of the pixels around it
    variance_around: float  # of a typical one of those
    is_central: bool  # whether it is in the middle of the beam


def _sigmas(first: np.ndarray, second: np.ndarray) -> float:
    spread = first.std() * second.std()
    return float(np.cov(first, second)[0, 1] / spread * math.sqrt(len(first))) if spread else 0.0


def _follows(counts: np.ndarray, light: np.ndarray) -> bool:
    if _sigmas(counts, light) < MIN_SIGMAS:
        return False
    return np.cov(counts, light)[0, 1] / light.var() * light.mean() / counts.mean() > MIN_ELASTICITY


def are_real(peaks: list[Peak], totals: np.ndarray, positions_m: np.ndarray) -> list[bool]:
    """`totals` are the frames' counts without the peaks."""
    nearest = scipy.spatial.KDTree(positions_m).query(positions_m, 2)[1][:, 1]

    def is_real(peak: Peak) -> bool:
        counts = peak.counts
        if not peak.is_central:
            # There a pixel with too high a gain is likelier, and it follows those around it.
            return _follows(counts, totals) and _sigmas(counts, peak.around) < MIN_SIGMAS
        least_variance = MIN_VARIANCE_RATIO * peak.variance_around
        with_totals = _sigmas(counts, totals) > MIN_SIGMAS
        with_totals = with_totals and np.cov(counts, totals)[0, 1] ** 2 / totals.var() > least_variance
        over_scan = _sigmas(counts, counts[nearest]) > MIN_SIGMAS
        over_scan = over_scan and np.cov(counts, counts[nearest])[0, 1] > least_variance
        return bool(_follows(counts, totals) or with_totals or over_scan)

    return list(map(is_real, peaks))
