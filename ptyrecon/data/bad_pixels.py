"""Finds detector pixels that cannot be believed, from their sums over a scan."""

import numpy as np

from ptyrecon.data.cleaning import MARKERS, NEGATIVES, SQUARES, SUMS

# A dark-subtracted pixel is negative now and then, a gap nearly always.
GAP_NEGATIVE_SHARE = 0.9
# Oversampled diffraction has no peak this much above its second brightest neighbour.
HOT_FACTOR = 4.0
HOT_SIGMAS = 8.0
# Nor does a pixel stay at zero while its neighbours gather this many counts.
DEAD_NEIGHBOUR_COUNTS = 100
MIN_FRAMES = 9
MAX_STUCK_SHARE = 0.02


def _neighbours(image: np.ndarray) -> np.ndarray:
    """(8, y, x), sorted, with NaN last."""
    padded = np.pad(image, 1, constant_values=np.nan)
    height, width = image.shape
    offsets = [(y, x) for y in range(3) for x in range(3) if (y, x) != (1, 1)]
    return np.sort([padded[y : y + height, x : x + width] for y, x in offsets], axis=0)


def _blank_lines(sums: np.ndarray) -> np.ndarray:
    """(y, 1): rows with no count at all, next to which the nearest rows on both sides have many."""
    totals = sums.sum(1)
    lit = np.flatnonzero(totals)
    after = np.searchsorted(lit, np.arange(len(totals)))
    flanks = np.pad(totals[lit], 1)
    return ((totals == 0) & (np.minimum(flanks[after], flanks[after + 1]) > DEAD_NEIGHBOUR_COUNTS))[:, None]


def find_bad_pixels(
    tallies: np.ndarray, frames: int, good: np.ndarray, with_outliers: bool
) -> dict[str, np.ndarray]:
    """(y, x) masks by kind, among the pixels that are `good` so far."""
    marked = good & ((tallies[MARKERS] > 0) | (tallies[NEGATIVES] >= GAP_NEGATIVE_SHARE * frames))
    good = good & ~marked
    sums = tallies[SUMS]
    if frames < MIN_FRAMES or not with_outliers:
        return {"marked": marked}
    around = _neighbours(np.where(good, sums, np.nan).astype(np.float32))
    known = np.isfinite(around).sum(0)
    # Beside a gap, the second brightest may be among those that are missing.
    second = np.take_along_axis(around, np.where(known == 8, 6, known - 1).clip(min=0)[None], 0)[0]
    # One count, in whatever unit the frames have, is about the least of their sums of squares over sums.
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = (tallies[SQUARES] / sums)[good & (sums > 0)]
        count = np.percentile(ratios, 5) if len(ratios) else 1.0
        hot = (known >= 3) & (
            sums > HOT_FACTOR * second + HOT_SIGMAS * np.sqrt(count * second) + HOT_SIGMAS**2 * count
        )
        stuck = (sums > 0) & (tallies[SQUARES] * frames <= sums**2 * (1 + 1e-9)) & good
    hot |= stuck & (stuck.mean() < MAX_STUCK_SHARE)
    dead = (sums == 0) & (known >= 5) & (around[1] > DEAD_NEIGHBOUR_COUNTS * count)
    seen = np.where(good & ~hot, sums / count, 0)
    dead |= _blank_lines(seen) | _blank_lines(seen.T).T
    return {"marked": marked, "hot": good & hot, "dead": good & dead & ~hot}
