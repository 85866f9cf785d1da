"""`model.detector.blur` as an array: a measured point spread, brought to the pixels of the cleaned frames."""

import numpy as np

from ptyrecon.data.references import find_named
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.design.schema import DesignValues
from ptyrecon.io.formats import read_whole
from ptyrecon.messages import InputError
from ptyrecon.physics.point_spread import MAX_REACH_PX

KEY = "model.detector.blur"
MAX_SIDE_PX = 8192
# The rest may lie beyond `MAX_REACH_PX`, or be a measurement's negative noise.
MIN_KEPT_SHARE = 0.95


def _binned(spread: np.ndarray, binning: int) -> np.ndarray:
    """From one evenly lit bin to the others. Its sides are odd."""
    from scipy.signal import convolve2d  # which is slow to import, and seldom needed

    triangle = np.convolve(np.ones(binning), np.ones(binning))
    wide = convolve2d(spread, np.outer(triangle, triangle))
    top, left = np.array(wide.shape) // 2 % binning
    return wide[top::binning, left::binning]


def given_spread(design: DesignValues, file: ScanFile | None, binning: int) -> np.ndarray | None:
    """(y, x) weights with odd sides, which sum to 1. The stored array's middle is [y // 2, x // 2]."""
    reference = design.model.detector.point_spread
    if reference is None:
        return None
    if file is None:
        raise InputError("a simulated scan takes a width here, and no array.", KEY)
    stored = find_named(reference, file, KEY)
    if len(stored.shape) != 2 or stored.dtype.kind not in "iuf" or max(stored.shape) > MAX_SIDE_PX:
        raise InputError(
            f"{stored.label} is {stored.dtype} of shape {stored.shape}, but must be one real image.",
            KEY,
        )
    whole = read_whole(stored, KEY).astype(float)
    whole = np.pad(whole, [(0, 1 - side % 2) for side in whole.shape])
    top, left = (np.array(whole.shape) // 2 - MAX_REACH_PX).clip(min=0)
    spread = whole[top : len(whole) - top, left : whole.shape[1] - left].clip(min=0)
    if not (np.isfinite(whole).all() and spread.sum() > MIN_KEPT_SHARE * abs(whole).sum()):
        raise InputError(
            f"{stored.label} is no point spread. That is finite, not negative, and lies within "
            f"{MAX_REACH_PX} pixels of the array's middle. Centre it, or give its sigma instead.",
            KEY,
        )
    spread = _binned(spread, binning)
    return spread / spread.sum()
