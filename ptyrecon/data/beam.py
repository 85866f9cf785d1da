"""Where the direct beam is in a frame."""

import numpy as np

BEAM_LEVEL = 0.2


def bright_level(frame: np.ndarray) -> float:
    """The value above which half of the counts lie. Unlike the maximum, it ignores a hot pixel."""
    values = np.sort(frame, axis=None)
    return float(values[np.searchsorted(values.cumsum(), values.sum() / 2)])


def beam_pixels(mean_frame: np.ndarray) -> np.ndarray:
    """(y, x) bool."""
    return mean_frame > BEAM_LEVEL * bright_level(mean_frame)
