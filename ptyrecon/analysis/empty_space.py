"""Finds the part of an image in which there is no specimen.

There the phase is a plane, all of the specimen lies to one side of that plane, and no part is brighter.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ptyrecon.analysis.planes import plane_through, smoothed_within

MAX_SIDE_PX = 200  # a larger image is binned
SMOOTHING_PX = 1.5
EDGE_PX = 2  # empty space keeps this far from the specimen
# How far it may depart from a plane, as a share of the image's relief, and the least area that it then needs.
TOLERANCES_AND_AREAS = ((0.02, 0.04), (0.05, 0.1), (0.12, 0.25))
NOISE_SIGMAS = 5
NOISY_GRAIN_RATIO = 2.0  # of noise at its strongest and at its weakest
ROUGH_SHARE = 1 / 6  # of the tolerance
MAX_TOLERANCE = 0.3  # of the relief; in a noisier image, the specimen does not stand out
SEEDS_A_SIDE = 10
GROWTH_STEPS = 5
# A smooth hill that the plane merely cuts fills the tolerance evenly, which gives 0.58.
MAX_SPREAD = 0.33
MAX_BEYOND_SHARE = 0.01  # of the image, on the wrong side of the plane
MAX_BEYOND_RATIO = 1 / 3  # of what departs faintly to the wrong side, over what does so to the right one
CLEAR_ABSORPTION = 0.005
MIN_AREA_AGAINST_SIGN = 0.25


@dataclass(frozen=True)
class _Candidate:
    region: np.ndarray  # (y, x) bool
    is_physical: bool  # whether the rest differs from it as matter differs from vacuum


def _binned(image: np.ndarray, factor: int) -> np.ndarray:
    padded = np.pad(image, [(0, -side % factor) for side in image.shape], mode="edge")
    return padded.reshape(len(padded) // factor, factor, -1, factor).mean((1, 3))


class _Finder:
    def __init__(self, phase_rad: np.ndarray, amplitude: np.ndarray, scanned: np.ndarray, sign: int) -> None:
        self._scanned = scanned
        self._amplitude = amplitude
        self._sign = sign
        level_rad = phase_rad - plane_through(phase_rad, scanned)
        self._phase_rad = smoothed_within(level_rad, scanned, SMOOTHING_PX)
        detail_rad = self._phase_rad - smoothed_within(level_rad, scanned, 2 * SMOOTHING_PX)
        self._roughness_rad = np.sqrt(smoothed_within(detail_rad**2, scanned, SMOOTHING_PX))
        # Detail too fine to survive the smoothing is no empty space either.
        grain_rad = np.sqrt(smoothed_within((level_rad - self._phase_rad) ** 2, scanned, SMOOTHING_PX))
        self._grain_rad = grain_rad - NOISY_GRAIN_RATIO * np.percentile(grain_rad[scanned], 5)
        self._noise_rad = 2 * np.percentile(self._roughness_rad[scanned], 5)
        self._relief_rad = np.ptp(np.percentile(self._phase_rad[scanned], [0.1, 99.9]))

    def _seeds(self, is_flat: np.ndarray) -> Iterator[np.ndarray]:
        """The flat pixels of tiles that are mostly flat."""
        side = max(3, round(math.sqrt(self._scanned.sum()) / SEEDS_A_SIDE))
        for top in range(0, is_flat.shape[0], side):
            for left in range(0, is_flat.shape[1], side):
                tile = np.s_[top : top + side, left : left + side]
                if is_flat[tile].sum() > side**2 / 2:
                    seed = np.zeros_like(is_flat)
                    seed[tile] = is_flat[tile]
                    yield seed

    def _above_plane_rad(self, region: np.ndarray) -> np.ndarray:
        return self._phase_rad - plane_through(self._phase_rad, region)

    def _grown(self, region: np.ndarray, is_flat: np.ndarray, tolerance_rad: float) -> np.ndarray:
        for _ in range(GROWTH_STEPS):
            grown = is_flat & (abs(self._above_plane_rad(region)) < tolerance_rad)
            region = grown if grown.any() else region
        return region

    def _judged(self, region: np.ndarray, tolerance_rad: float) -> _Candidate | None:
        above_rad = self._above_plane_rad(region)
        if above_rad[region].std() > MAX_SPREAD * tolerance_rad:
            return None
        is_above = self._scanned & (above_rad > 1.5 * tolerance_rad)
        is_below = self._scanned & (above_rad < -1.5 * tolerance_rad)
        beyond, specimen = sorted((is_above, is_below), key=np.count_nonzero)
        if not specimen.any() or beyond.sum() > MAX_BEYOND_SHARE * self._scanned.sum():
            return None
        # A noisy film has a few strong features on one side, but its faint ones lie on both.
        faint_rad = above_rad[self._scanned & (abs(above_rad) > 0.75 * tolerance_rad)]
        fewer, more = sorted(((faint_rad > 0).sum(), (faint_rad < 0).sum()))
        if fewer > MAX_BEYOND_RATIO * more:
            return None
        absorbed = 1 - self._amplitude[specimen].mean() / self._amplitude[region].mean()
        has_sign_of_matter = (specimen is is_above) == (self._sign > 0)
        is_physical = absorbed > 0 if abs(absorbed) > CLEAR_ABSORPTION else has_sign_of_matter
        is_wide = region.sum() > MIN_AREA_AGAINST_SIGN * self._scanned.sum()
        if not (is_physical or (is_wide and absorbed > -CLEAR_ABSORPTION)):
            return None
        # The skirts of the specimen lie within the tolerance too, but not within the region's own spread.
        spread_rad = 1.5 * np.median(abs(above_rad[region] - np.median(above_rad[region])))
        tight = self._grown(region, region, NOISE_SIGMAS * spread_rad)
        return _Candidate(tight, bool(is_physical))

    def candidates(self) -> Iterator[_Candidate]:
        for share_of_relief, least_area in TOLERANCES_AND_AREAS:
            tolerance_rad = max(share_of_relief * self._relief_rad, NOISE_SIGMAS * self._noise_rad)
            if not tolerance_rad < MAX_TOLERANCE * self._relief_rad:
                return
            rough_rad = ROUGH_SHARE * tolerance_rad
            is_rough = self._scanned & (np.maximum(self._roughness_rad, self._grain_rad) > rough_rad)
            is_flat = self._scanned & ~ndimage.binary_dilation(is_rough, iterations=EDGE_PX)
            is_seen = np.zeros_like(is_flat)
            for seed in self._seeds(is_flat):
                if is_seen[seed].mean() > 0.9:
                    continue
                region = self._grown(seed, is_flat, tolerance_rad)
                is_seen |= region
                is_large = region.sum() >= least_area * self._scanned.sum()
                if is_large and (candidate := self._judged(region, tolerance_rad)):
                    yield candidate


def find_empty_space(
    phase_rad: np.ndarray, amplitude: np.ndarray, scanned: np.ndarray, sign_of_matter: int
) -> np.ndarray:
    """(y, x) bool, all false if there is none. The phase is unwrapped; matter gives it that sign."""
    factor = math.ceil(max(scanned.shape) / MAX_SIDE_PX)
    coarse = _binned(scanned, factor) == 1
    if not coarse.any():
        return np.zeros_like(scanned)
    finder = _Finder(_binned(phase_rad, factor), _binned(amplitude, factor), coarse, sign_of_matter)
    best = max(finder.candidates(), key=lambda each: (each.is_physical, each.region.sum()), default=None)
    if best is None:
        return np.zeros_like(scanned)
    return best.region.repeat(factor, 0).repeat(factor, 1)[: len(scanned), : scanned.shape[1]]
