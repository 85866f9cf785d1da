"""Filters of a limited reach, which give the same pixels on any part of an image that is wide enough."""

import torch
from torch import Tensor


def tapered_taps(gains: Tensor, reach_px: int) -> Tensor:
    """The (2 · reach + 1)² taps of a filter, from the gains of an rfft2 on a square grid well over that size.

    They fade towards the rim, since a cut would ring.
    """
    offsets_px = torch.arange(-reach_px, reach_px + 1, device=gains.device)
    taps = torch.fft.irfft2(gains)[offsets_px[:, None], offsets_px]
    taper = torch.cos(offsets_px.to(taps) * (torch.pi / 2 / (reach_px + 1))).square()
    return taps * taper[:, None] * taper


def gains_of(taps: Tensor, shape: list[int]) -> Tensor:
    """The inverse: real gains for an rfft2 on a grid of this shape. The taps are even."""
    reach_px = len(taps) // 2
    offsets_px = torch.arange(-reach_px, reach_px + 1, device=taps.device)
    places = (offsets_px % shape[0])[:, None], offsets_px % shape[1]
    return torch.fft.rfft2(taps.new_zeros(shape).index_put_(places, taps, accumulate=True)).real
