"""Which frames to fit next. A patch is bounded, so a long scan is followed as closely as a short one."""

import numpy as np
from scipy.spatial import KDTree

MIN_PATCH_FRAMES = 64
MIN_NEIGHBOUR_SHARE = 0.3


def next_patch(positions_m: np.ndarray, is_fitted: np.ndarray, affordable: int) -> np.ndarray:
    """Ascending indices: the oldest frames that are not fitted yet, and their nearest fitted neighbours.

    The neighbours tie the new part of the object to the rest, so they keep a share of the patch.
    """
    most = max(MIN_PATCH_FRAMES, affordable)
    fitted = np.flatnonzero(is_fitted)
    new = np.flatnonzero(~is_fitted)[: most - min(len(fitted), round(MIN_NEIGHBOUR_SHARE * most))]
    distances_m, _ = KDTree(positions_m[new]).query(positions_m[fitted])
    return np.union1d(new, fitted[distances_m.argsort(kind="stable")[: most - len(new)]])
