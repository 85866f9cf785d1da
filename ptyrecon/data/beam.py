"""Where the direct beam is in a frame."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

BEAM_LEVEL = 0.2


def bright_level(frame: np.ndarray) -> float:
    """The value above which half of the counts lie. Unlike the maximum, it ignores a hot pixel."""
    values = np.sort(frame, axis=None)
    return float(values[np.searchsorted(values.cumsum(), values.sum() / 2)])


def beam_pixels(mean_frame: np.ndarray) -> np.ndarray:
    """(y, x) bool."""
    return mean_frame > BEAM_LEVEL * bright_level(mean_frame)


def with_gaps_filled(frame: Tensor, good: Tensor) -> Tensor:
    """Grow the good pixels' values into the bad ones, a ring at a time. Both are as in memory."""
    values = torch.fft.fftshift(frame)
    known = torch.fft.fftshift(good)
    while not known.all():
        sums, weights = avg_pool2d(torch.stack([values, known.double()]), 3, stride=1, padding=1)
        values = torch.where(known, values, sums / weights.clamp(min=1e-9))
        known = weights > 0
    return torch.fft.ifftshift(values)
