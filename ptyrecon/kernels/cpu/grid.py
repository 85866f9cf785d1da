"""A detector's grid as grid.h reads it: eight lines at a time, whose taps lie under the same frequencies."""

import ctypes

import torch

from ptyrecon.kernels.cpu.library import address
from ptyrecon.physics.detector_grid import Taps

LANES = 8


class PackedTaps(ctypes.Structure):
    """`Taps` of job.h."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("strips", "taps")),
        *((name, ctypes.c_void_p) for name in ("first", "weights")),
    )


class StripTaps:
    def __init__(self, taps: Taps) -> None:
        self._taps = taps
        self._pack()

    def _pack(self) -> None:
        _, lines, pixels, count = self._taps.weights.shape
        in_strips = torch.arange(lines + -lines % LANES).clamp(max=lines - 1).view(-1, LANES)
        first = self._taps.first[:, in_strips].long().movedim(2, -1)  # (colours, strips, pixels, lanes)
        weights = self._taps.weights[:, in_strips].movedim(2, -1)  # (colours, strips, pixels, taps, lanes)
        lowest = first.amin(-1, keepdim=True)
        places = (first - lowest)[..., None, :] + torch.arange(count)[:, None]
        widened = weights.new_zeros(*first.shape[:3], int(places.max()) + 1, LANES)
        self._weights = widened.scatter_(3, places, weights)
        self._first = (lowest % pixels).contiguous()
        self._packed_line = self._taps.weights[0, 0].clone()

    def packed(self) -> PackedTaps:
        if not self._packed_line.equal(self._taps.weights[0, 0]):  # a refined incidence moves the grid
            self._pack()
        _, strips, _, count, _ = self._weights.shape
        return PackedTaps(strips, count, address(self._first, torch.int64), address(self._weights))
