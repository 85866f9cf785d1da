"""A few of the detector's pixels, which pose the same problem on a smaller grid.

Leaving out the high angles makes the object's pixels larger. Keeping only every second pixel halves the
window, which loses little while the probe lies within that half.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ptyrecon.physics.optics import Optics

HELD_SHARE = 0.9  # of the light, which defines how far a pupil or a probe reaches
PUPIL_REACHES = 1.7  # that are kept. Detail shows where scattered light meets the beam, so up to 2
WINDOW_PER_PROBE = 1.5  # in width, so that the probe has room to change
SIDE_MULTIPLE_PX = 8  # for quick FFTs
MIN_SIDE_PX = 32  # a smaller frame costs hardly less


def _orders(side: int) -> Tensor:
    """The signed index of each frequency of an FFT."""
    return torch.fft.fftfreq(side, 1 / side).round().long()


def _reach_px(light: Tensor, offsets_px: Tensor) -> float:
    """Half the width, about offset 0, that holds most of a profile."""
    distances_px, nearest_first = offsets_px.abs().sort(stable=True)
    held = light[nearest_first].cumsum(0)
    return float(distances_px[torch.searchsorted(held, HELD_SHARE * held[-1])]) + 0.5


def _centring(shape: tuple[int, ...]) -> Tensor:
    """The (y, x) factor on a spectrum that moves the middle of its window to [0, 0]."""
    along_y, along_x = (_orders(side).double() * (side // 2) / side for side in shape)
    return torch.exp(2j * math.pi * (along_y[:, None] + along_x))


def _among(shape: tuple[int, ...], larger: tuple[int, ...], strides: tuple[int, ...] = (1, 1)) -> tuple:
    """The index of a small grid's (y, x) frequencies in a larger one."""
    rows, columns = (strides[axis] * _orders(shape[axis]) % larger[axis] for axis in (0, 1))
    return np.s_[..., rows[:, None], columns]


def _zero_padded(array: Tensor, shape: tuple[int, ...]) -> Tensor:
    padded = array.new_zeros(len(array), *shape)
    padded[_among(array.shape[1:], shape)] = array
    return padded


@dataclass(frozen=True)
class CoarseGrid:
    fine: Optics  # in the far field, and not oversampled
    shape: tuple[int, int]
    strides: tuple[int, int]  # in the detector's pixels

    @classmethod
    def holding(cls, fine: Optics, pupil: Tensor, beam: Tensor) -> "CoarseGrid":
        """The smallest for a probe with these (y, x) intensities, of its spectrum and on the specimen."""
        sides, strides = [], []
        for axis, side in enumerate(fine.window):
            span_px = 2 * PUPIL_REACHES * _reach_px(pupil.sum(1 - axis), _orders(side))
            span_px = min(span_px, fine.frame_shape[axis])
            width_px = 2 * _reach_px(beam.sum(1 - axis), torch.arange(side) - side // 2)
            loosest = side / (WINDOW_PER_PROBE * width_px)
            worthwhile = span_px / MIN_SIDE_PX + 0.25  # rounded up if that wastes little
            stride = max(1, int(min(loosest, worthwhile)))
            wanted_px = max(MIN_SIDE_PX, SIDE_MULTIPLE_PX * round(span_px / stride / SIDE_MULTIPLE_PX))
            sides.append(min(wanted_px, fine.frame_shape[axis] // stride))
            strides.append(stride)
        return cls(fine, (sides[0], sides[1]), (strides[0], strides[1]))

    @property
    def _span(self) -> tuple[int, int]:
        return self.shape[0] * self.strides[0], self.shape[1] * self.strides[1]

    @cached_property
    def optics(self) -> Optics:
        height_m, width_m = np.multiply(self.fine.pixel_m, np.divide(self.fine.window, self._span)).tolist()
        return replace(self.fine, frame_shape=self.shape, pixel_m=(height_m, width_m), pad_px=(0, 0))

    def picked(self, frames: Tensor) -> Tensor:
        """Its pixels of (..., y, x) frames or spectra."""
        return frames[_among(self.shape, frames.shape[-2:], self.strides)]

    def coarse_spectrum(self, spectrum: Tensor) -> Tensor:
        """Of a centred (modes, y, x) probe."""
        return self.picked(spectrum * _centring(self.fine.window)) / _centring(self.shape)

    def fine_spectrum(self, spectrum: Tensor) -> Tensor:
        """The way back. That probe is dark beyond the coarse window, and at the higher angles."""
        waves = _zero_padded(torch.fft.ifft2(spectrum * _centring(self.shape)), self._span)
        return _zero_padded(torch.fft.fft2(waves), self.fine.window) / _centring(self.fine.window)
