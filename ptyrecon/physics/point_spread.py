"""A detector that spreads each count over its neighbours. A frame's opposite edges are taken to meet."""

import math

import torch
from torch import Tensor

# Three sigmas of the widest Gaussian that a design can state.
MAX_REACH_PX = 12


def neighbour_ratio(sigma_px: float) -> float:
    """A Gaussian's second tap over its first. Unlike sigma, it acts to first order even where it is zero."""
    return math.exp(-0.5 / sigma_px**2) if sigma_px else 0.0


def sigma_px(ratio: float) -> float:
    """The inverse of `neighbour_ratio`."""
    return math.sqrt(-0.5 / math.log(ratio)) if ratio > 0 else 0.0


def gaussian_taps(ratio: Tensor) -> Tensor:
    """(2 · MAX_REACH_PX + 1,) weights along one axis, which sum to 1."""
    taps = ratio ** torch.arange(-MAX_REACH_PX, MAX_REACH_PX + 1, device=ratio.device).square()
    return taps / taps.sum()


def spread(frames: Tensor, weights: Tensor) -> Tensor:
    """Convolve (frames, y, x) with small, centred (y, x) weights."""
    shape = frames.shape[1:]
    rows, columns = (
        (torch.arange(size, device=frames.device) - size // 2) % side
        for size, side in zip(weights.shape, shape, strict=True)
    )
    wrapped = frames.new_zeros(shape).index_put((rows[:, None], columns), weights, accumulate=True)
    return torch.fft.irfft2(torch.fft.rfft2(frames) * torch.fft.rfft2(wrapped), s=shape)
