"""Scans that have no place in a stack. Each function takes the (scans, 2, 2) corners, and gives causes."""

import numpy as np

from ptyrecon.design.units import format_length


def cut_short(corners_m: np.ndarray) -> dict[int, str]:
    """The height of a specimen is the same at every angle and energy, and the rows that all have align it."""
    heights_m = np.ptp(corners_m[:, :, 0], axis=1)
    shares = heights_m / np.median(heights_m)
    return {
        index: f"it has only {shares[index]:.0%} of the others' height. Was it stopped?"
        for index in np.flatnonzero(shares < 1 / 2).tolist()
    }


def far_away(corners_m: np.ndarray) -> dict[int, str]:
    """Those that a gap wider than any scan parts from the most, once all are aligned."""
    strays = {}
    for lows_m, highs_m in corners_m.T:  # along each axis
        order = np.argsort(lows_m)
        gaps_m = lows_m[order][1:] - np.maximum.accumulate(highs_m[order])[:-1]
        groups = np.split(order, np.flatnonzero(gaps_m > (highs_m - lows_m).max()) + 1)
        most = max(groups, key=lambda group: (len(group), -group.min()))
        for index in np.setdiff1d(order, most).tolist():
            distance = format_length(abs(lows_m[index] - np.median(lows_m[most])), 2)
            strays[index] = f"it matches no other scan, and lies {distance} from them. Check its positions."
        if strays:
            break
    return strays
