"""The shift between two images, or two profiles, of which only some pixels are known."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from ptyrecon.analysis.planes import smoothed_within
from ptyrecon.io.projection import Projection

# The search compares features between these sizes. Coarser ones include the ramp, which is unknown.
FINE_PX = 1.0
COARSE_PX = 6.0
EDGE_PX = 3
# Few pixels can agree by chance, so an overlap of this side counts only half.
CHANCE_SIDE_PX = 22
MIN_OVERLAP_SHARE = 0.03
RUNNER_UP_SHARE = 0.9  # of the best score; a periodic specimen has many such peaks
MIN_CORRELATION = 0.5
REFINEMENTS = 4
MAX_REFINED_PX = 2.0


class Known(NamedTuple):
    values: np.ndarray  # real or complex
    where: np.ndarray  # bool, of the same shape


@dataclass(frozen=True)
class Match:
    shift_px: np.ndarray  # a feature at pixel p of the fixed image is at p + shift in the moving one
    correlation: float
    score: float  # the correlation, less what a small overlap may owe to chance

    @property
    def is_sure(self) -> bool:
        return self.correlation >= MIN_CORRELATION


def _detail(image: Known) -> np.ndarray:
    detail = smoothed_within(*image, FINE_PX) - smoothed_within(*image, COARSE_PX)
    return np.where(image.where, detail, 0)


def _coarse_match(fixed: Known, moving: Known, expected_px: np.ndarray) -> Match:
    """To the nearest pixel. A complex factor between the two does not matter."""
    shape = [fft.next_fast_len(side) for side in np.add(fixed.where.shape, moving.where.shape)]

    def correlated(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return abs(fft.ifftn(fft.fftn(first, shape).conj() * fft.fftn(second, shape)))

    first = _detail(fixed)
    second = _detail(moving)
    overlap = correlated(fixed.where, moving.where)
    powers = correlated(abs(first) ** 2, moving.where) * correlated(fixed.where, abs(second) ** 2)
    # The floor keeps two stretches of empty space from matching by their rounding errors.
    correlation = correlated(first, second) / np.sqrt(powers + 1e-6 * powers.max() + 1e-300)
    score = correlation * np.sqrt(overlap / (overlap + CHANCE_SIDE_PX**first.ndim))
    score[overlap < MIN_OVERLAP_SHARE * overlap.max()] = 0
    is_peak = score == ndimage.maximum_filter(score, 3, mode="wrap")
    peaks = np.argwhere(is_peak & (score >= RUNNER_UP_SHARE * score.max()))
    shifts_px = np.where(peaks < moving.where.shape, peaks, peaks - shape)
    nearest = np.linalg.norm(shifts_px - expected_px, axis=1).argmin()
    peak = tuple(peaks[nearest])
    return Match(shifts_px[nearest].astype(float), float(correlation[peak]), float(score[peak]))


def _refined_px(fixed: Known, moving: Known, start_px: np.ndarray) -> np.ndarray:
    """By Gauss-Newton steps, with a factor and a plane between the two left free."""
    places = np.argwhere(ndimage.binary_erosion(fixed.where, iterations=EDGE_PX))
    inner = ndimage.binary_erosion(moving.where, iterations=EDGE_PX + 1)
    places = places[ndimage.map_coordinates(inner, (places + start_px).T, order=0)]
    if len(places) <= 2 * (2 + places.shape[1]):
        return start_px
    wanted = smoothed_within(*fixed, FINE_PX)[tuple(places.T)]
    spline = ndimage.spline_filter(smoothed_within(*moving, FINE_PX) + 0j, output=complex, mode="mirror")
    plane = np.linalg.qr(np.column_stack([np.ones(len(places)), places - places.mean(0)]))[0]

    def flat(values: np.ndarray) -> np.ndarray:
        return values - plane @ (plane.T @ values)

    def seen(shift_px: np.ndarray) -> np.ndarray:
        return flat(ndimage.map_coordinates(spline, (places + shift_px).T, prefilter=False, mode="mirror"))

    shift_px = start_px
    for _ in range(REFINEMENTS):
        now = seen(shift_px)
        factor = np.vdot(now, wanted) / (np.vdot(now, now).real + 1e-300)
        nudges = np.eye(len(shift_px)) / 2
        slopes = factor * np.column_stack([seen(shift_px + each) - seen(shift_px - each) for each in nudges])
        normal = (slopes.conj().T @ slopes).real
        shift_px = shift_px + np.linalg.pinv(normal) @ (slopes.conj().T @ flat(wanted - factor * now)).real
    return shift_px if abs(shift_px - start_px).max() < MAX_REFINED_PX else start_px


def register(fixed: Known, moving: Known, expected_px: np.ndarray) -> Match:
    """Any shift is found. `expected_px` only decides between those that fit about equally well."""
    coarse = _coarse_match(fixed, moving, expected_px)
    return replace(coarse, shift_px=_refined_px(fixed, moving, coarse.shift_px))


def displacement(fixed: Projection, moving: Projection) -> Match:
    """By how many pixels the specimen has moved, by the two's own origins. They have the same pixel."""
    first, second = (
        Known(np.log(each.amplitude.clip(min=1e-3)) + 1j * each.phase_rad, each.scanned)
        for each in (fixed, moving)
    )
    unmoved_px = np.subtract(fixed.origin_m, moving.origin_m) / fixed.pixel_m
    match = register(first, second, unmoved_px)
    return replace(match, shift_px=match.shift_px - unmoved_px)
