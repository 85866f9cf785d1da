"""The detector: it adds the modes' intensities, and sees nothing at its bad pixels."""

import torch
from torch import Tensor

from ptyrecon.physics.scalars import scalar


class Detector:
    def __init__(self, good: Tensor | None) -> None:
        self._good = good  # (y, x), 1 or 0 in the working precision; None when all are good

    def _masked(self, counts: Tensor) -> Tensor:
        return counts if self._good is None else counts.mul_(self._good)

    def counts(self, stored: Tensor, dtype: torch.dtype) -> Tensor:
        """A copy of (frames, y, x) measured counts in the working precision."""
        return self._masked(stored.to(dtype, copy=True))

    def intensity(self, wave: Tensor) -> Tensor:
        """(frames, y, x) expected counts of a (frames, modes, y, x) wave."""
        first, *others = torch.view_as_real(wave).unbind(1)
        squares = first * first
        for mode in others:
            squares.addcmul_(mode, mode)
        return self._masked(torch.add(*squares.unbind(-1)))

    def send_back(self, wave: Tensor, slope: Tensor) -> None:
        """Overwrite the wave with slope·conj(wave), the loss's derivative by it."""
        plus_and_minus = slope.to(wave.dtype).mul_(scalar(1 - 1j, wave.dtype))
        torch.view_as_real(wave).mul_(torch.view_as_real(plus_and_minus)[:, None])
