"""The specimen at another wavelength: its phase and its absorption are so many times as strong."""

from collections.abc import Callable

import torch
from torch import Tensor

DARKEST = 1e-10  # of the intensity


def dispersed(patches: Tensor, strengths: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """(..., colours, y, x) powers of (..., y, x) transmissions, and the pullback of dL/dψ by those.

    A phase is known but for whole turns. It is taken to lie within half a turn of that in the window's
    middle, whose own turns would change no intensity.
    """
    if len(strengths) == 1:
        return patches.unsqueeze(-3), lambda back: back.squeeze(-3)
    height, width = patches.shape[-2:]
    middle = patches[..., height // 4 : height - height // 4, width // 4 : width - width // 4]
    phase_rad = (patches * middle.sum((-2, -1), keepdim=True).conj()).angle()
    exponent = torch.complex((patches.real**2 + patches.imag**2 + DARKEST).log() / 2, phase_rad)
    strengths = strengths[:, None, None]
    factors = ((strengths - 1) * exponent.unsqueeze(-3)).exp()
    return patches.unsqueeze(-3) * factors, lambda back: (back * factors * strengths).sum(-3)
