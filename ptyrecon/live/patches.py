"""Which frames to fit next. A patch has a bounded size, so a long scan is followed as closely as a short one."""

import numpy as np
from scipy.spatial import KDTree

MIN_PATCH_FRAMES = 128


def next_patch(positions_m: np.ndarray, visits: np.ndarray, most_new: int) -> np.ndarray:
    """Ascending indices: the oldest frames that have had no epoch, and as many of their fitted neighbours.

    The neighbours tie the new part of the object to the rest. With no new frame, the patch lies about the one
    that has had the fewest epochs.
    """
    new = np.flatnonzero(visits == 0)[:most_new]
    fitted = np.flatnonzero(visits)
    if not len(fitted):
        return new
    middles = new if len(new) else [visits.argmin()]
    size = max(MIN_PATCH_FRAMES, 2 * (len(new) or most_new))
    distances_m, _ = KDTree(positions_m[middles]).query(positions_m[fitted])
    return np.union1d(new, fitted[distances_m.argsort(kind="stable")[: size - len(new)]])
