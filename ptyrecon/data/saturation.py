"""`data.saturation: auto`: where a detector stops counting, from how its values pile up there."""

import math

import numpy as np

from ptyrecon.data.mask import holds_no_count
from ptyrecon.data.source import FrameSource
from ptyrecon.io.formats import reading

SAMPLED_FRAMES = 256
MAX_SAMPLED_PIXELS = 2**24
# The highest value must be met this often, and so many times as often as one of those just below it.
MIN_PILE = 8
PILE_FACTOR = 4
NEAR_SHARE = 0.1  # of the highest value: how far below it those reach
# A pixel that holds it while its neighbours stay below this share of it is hot, and says nothing.
NEIGHBOUR_SHARE = 0.1


def _sampled(source: FrameSource) -> np.ndarray:
    """(frames, y, x) as stored, with zero for what is no count."""
    stored = source.frames
    most = max(1, min(SAMPLED_FRAMES, MAX_SAMPLED_PIXELS // math.prod(stored.frame_shape)))
    indices = np.unique(np.linspace(0, stored.num_frames - 1, most).round().astype(int))
    with reading(stored.label, "data.saturation"):
        frames = stored.read_frames(indices)
    is_count = ~holds_no_count(frames) & (True if source.good is None else source.good)
    if source.cleaning.ceiling is not None:
        is_count &= frames <= source.cleaning.ceiling
    return np.where(is_count, frames, 0)


def find_saturation(source: FrameSource) -> float | None:
    """In the frames' stored unit. None if they do not saturate."""
    frames = _sampled(source)
    brightest = frames.max(0).astype(float)
    neighbours = [np.roll(brightest, step, axis) for step in (-1, 1) for axis in (0, 1)]
    values = frames[:, np.max(neighbours, 0) >= NEIGHBOUR_SHARE * brightest]
    top = values.max(initial=0)
    if top <= 0:
        return None
    pile = np.count_nonzero(values == top)
    below = values[(values < top) & (values >= min(top - 1, (1 - NEAR_SHARE) * top))]
    usual = len(below) / max(1, len(np.unique(below)))
    return float(top) if pile >= max(MIN_PILE, PILE_FACTOR * usual) else None
