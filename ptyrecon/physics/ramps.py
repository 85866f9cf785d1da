"""Linear phase ramps. One on a spectrum moves its wave, and one on a wave moves its spectrum."""

import math

import torch
from torch import Tensor

from ptyrecon.physics.operator import Setup
from ptyrecon.physics.optics import sum_along_


class PhaseRamps:
    def __init__(self, setup: Setup, cycles_per_px: list[Tensor], amplitude: float = 1.0) -> None:
        """`cycles_per_px` is the phase that a shift of one pixel gives to each row, and to each column."""
        self._height = setup.window[0]
        self._amplitude = amplitude
        # (2, y + x): a shift along y acts on the first y entries, one along x on the rest.
        self._rad_per_px = (2 * math.pi * torch.block_diag(*cycles_per_px)).to(setup.device, setup.dtype)

    @classmethod
    def on_spectrum(cls, setup: Setup, direction: int, amplitude: float) -> "PhaseRamps":
        """They move the wave by its shift if `direction` is 1, and back if it is -1."""
        cycles_per_px = [-direction * torch.fft.fftfreq(size, dtype=torch.float64) for size in setup.window]
        return cls(setup, cycles_per_px, amplitude)

    @classmethod
    def on_wave(cls, setup: Setup) -> "PhaseRamps":
        """They move the diffraction pattern of a centred wave by its shift, in pixels of the detector."""
        cycles_per_px = [
            setup.oversample * (torch.arange(size).double() - size // 2) / size for size in setup.window
        ]
        return cls(setup, cycles_per_px)

    def phase_rad(self, shifts_px: Tensor) -> Tensor:
        """(frames, 1, y, x): that of the ramps."""
        phase_rad = (shifts_px[:, :, None] * self._rad_per_px).sum(1)
        return phase_rad[:, None, : self._height, None] + phase_rad[:, None, None, self._height :]

    def of(self, shifts_px: Tensor) -> Tensor:
        """(frames, 1, y, x) ramps for (frames, 2) shifts."""
        phase_rad = (shifts_px[:, :, None] * self._rad_per_px).sum(1)
        factors = torch.complex(phase_rad.cos(), phase_rad.sin()).mul_(math.sqrt(self._amplitude))
        along_y = factors[:, None, : self._height, None]
        along_x = factors[:, None, None, self._height :]
        return along_y * along_x

    def by_shift(self, by_log_ramp: Tensor) -> Tensor:
        """The (frames, 2) gradient, from the ramped array times the derivative by it. That is overwritten."""
        summed = sum_along_(by_log_ramp, 1)
        by_phase = -2 * torch.cat([summed.sum(2), summed.sum(1)], 1).imag
        return (by_phase[:, None] * self._rad_per_px).sum(2)
