"""Random numbers that depend on the seed and their purpose, and never on the rank."""

from enum import IntEnum

import numpy as np

GOLDEN_RATIO = (1 + 5**0.5) / 2


class Stream(IntEnum):
    """Changing a number here changes every result."""

    HELD_OUT = 1
    ORDER = 2
    SPECIMEN = 3
    JITTER = 4
    SHOT_NOISE = 5
    NETWORK = 6
    DITHER = 7
    HALVES = 8
    OBJECT_MODES = 9
    SCAN_ERRORS = 10
    PROBE_VARIATION = 11
    FLICKER = 12
    FIRST_OBJECT = 13
    DEPTH_GAIN = 14
    HELD_OUT_PIXELS = 15
    READ_NOISE = 16


def generator(seed: int, stream: Stream, index: int = 0) -> np.random.Generator:
    return np.random.default_rng([stream, index, seed])


def scattered_indices(size: int, most: int) -> np.ndarray:
    """Ascending, from all over a scan. Even steps could all fall in one column of a raster."""
    return np.unique((np.arange(most) * GOLDEN_RATIO % 1 * size).astype(int))
