"""Where a specimen has empty space to its left and right, which gives a volume its zero."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from ptyrecon.analysis.series.alignment import Alignment, Loader
from ptyrecon.io.projection import Projection

FLANK_PX = 2
# A row is whole if the phase at both of its ends is below this share of the specimen's.
MAX_FLANK_SHARE = 0.08
MEAN_SIDE_PX = 64
VOTING_ROWS = 7  # of that mean


def faint_rad(phase_rad: np.ndarray) -> float:
    """A phase below this counts as empty."""
    return float(MAX_FLANK_SHARE * np.percentile(abs(phase_rad), 99.9))


def whole_rows(projection: Projection) -> np.ndarray:
    """(rows,) bool."""
    phase_rad = np.where(projection.empty, 0.0, projection.phase_rad)
    is_whole = np.full(len(phase_rad), projection.reference != "none")
    limit_rad = faint_rad(phase_rad)
    for direction in (1, -1):
        scanned = projection.scanned[:, ::direction]
        is_flank = scanned & (scanned.cumsum(1) <= FLANK_PX)
        flank_rad = (phase_rad[:, ::direction] * is_flank).sum(1) / FLANK_PX
        is_whole &= scanned.any(1) & (abs(flank_rad) <= limit_rad)
    return is_whole


def radii_px(scans: Sequence[Loader], alignment: Alignment) -> np.ndarray:
    """(rows of the grid,): how far from the axis the specimen can reach. Infinite if it leaves the scans.

    The mean of all projections decides, as single ones may be noisy or have gaps.
    """
    factor = alignment.grid.factor_for(MEAN_SIDE_PX)
    sums = np.zeros((2, *alignment.grid.coarser(factor).shape))
    referenced = 0
    for index, load in enumerate(scans):
        copy = alignment.coarse_copy(load(), index, factor)
        sums += copy.phase_rad, copy.scanned
        referenced += copy.reference != "none"
    total_rad, visits = sums
    scanned = visits >= visits.max() / 2
    mean = replace(
        copy,
        phase_rad=scanned * total_rad / visits.clip(min=1),
        scanned=scanned,
        empty=np.zeros_like(scanned),
        reference="found" if 2 * referenced > len(scans) else "none",
    )
    height, width = scanned.shape
    radius_px = factor * (abs(np.flatnonzero(scanned.any(0)) - width // 2).max() + 0.5)
    seen = np.flatnonzero(scanned.any(1))
    rows_px = np.arange(alignment.grid.shape[0]) - alignment.grid.shape[0] // 2
    # A row that few scans reach is taken to be like the nearest that most do.
    by_majority = ndimage.median_filter(whole_rows(mean)[seen], VOTING_ROWS, mode="mirror")
    is_whole = np.interp(rows_px, factor * (seen - height // 2), by_majority) > 0.5
    return np.where(is_whole, radius_px, np.inf)
