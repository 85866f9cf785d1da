"""Where a detector stops counting: at the depth that its file states, or where its values pile up."""

import numpy as np

from ptyrecon.data.calibration.readings import is_count
from ptyrecon.data.source import ScanSource

# The highest value must be met this often, and so many times as often as one of those just below it.
MIN_PILE = 8
PILE_FACTOR = 4
NEAR_SHARE = 0.1  # of the highest value: how far below it those reach
# A pixel that holds it while its neighbours stay below this share of it is hot, and says nothing.
NEIGHBOUR_SHARE = 0.1


def find_saturation(source: ScanSource) -> float | None:
    """Of a few frames, in their stored unit. None if they do not saturate."""
    frames = source.frames.read()
    frames = np.where(is_count(source, frames), frames, 0)
    brightest = frames.max(0).astype(float)
    neighbours = [np.roll(brightest, step, axis) for step in (-1, 1) for axis in (0, 1)]
    is_stuck = frames.min(0) == brightest
    values = frames[:, (np.max(neighbours, 0) >= NEIGHBOUR_SHARE * brightest) & ~is_stuck]
    top = values.max(initial=0)
    if top <= 0:
        return None
    pile = np.count_nonzero(values == top)
    below = values[values < top]
    below = below[below >= min(below.max(initial=0), (1 - NEAR_SHARE) * top)]
    usual = len(below) / max(1, len(np.unique(below)))
    return float(top) if top == source.full_count or pile >= max(MIN_PILE, PILE_FACTOR * usual) else None
