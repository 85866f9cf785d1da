"""From the waves at the detector to the counts that it is expected to record."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ptyrecon.physics.batch import Batch
from ptyrecon.physics.detector_grid import DetectorGrid
from ptyrecon.physics.operator import (
    Chunk,
    Operator,
    Pullback,
    Setup,
    by_colour,
    forward_through,
    vjp_through,
)
from ptyrecon.physics.sampling import to_frame, to_window
from ptyrecon.physics.scalars import scalar


class ToDetectorGrid(Operator):
    def __init__(self, setup: Setup, grid: DetectorGrid) -> None:
        super().__init__(setup)
        self._grid = grid

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        in_columns = self._grid.along_x.apply(by_colour(signal, chunk, self.setup))
        return self._grid.along_y.apply(in_columns.mT).mT.flatten(1, 3).contiguous()

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        def pullback(back: Tensor) -> Tensor:
            in_columns = self._grid.along_y.transpose(by_colour(back, chunk, self.setup).mT).mT
            return self._grid.along_x.transpose(in_columns).flatten(1, 3).contiguous()

        return self.forward(signal, chunk), pullback


class Intensity(Operator):
    """Adds the intensities of a frame's (frames, waves, y, x) waves, one for each state of the experiment."""

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        first, *others = torch.view_as_real(signal).unbind(1)
        squares = first * first
        for mode in others:
            squares.addcmul_(mode, mode)
        return torch.add(*squares.unbind(-1))

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        def pullback(slope: Tensor) -> Tensor:
            # This is slope·conj(wave), in one pass of real products.
            plus_and_minus = slope.to(signal.dtype).mul_(scalar(1 - 1j, signal.dtype))
            torch.view_as_real(signal).mul_(torch.view_as_real(plus_and_minus)[:, None])
            return signal

        return self.forward(signal, chunk), pullback


class Sample(Operator):
    """From the model's window to the detector's pixels."""

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return to_frame(signal, self.setup.frame_shape, self.setup.oversample)

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        setup = self.setup
        return self.forward(signal, chunk), lambda slope: to_window(slope, setup.window, setup.oversample)


class Detector:
    """Both the expected and the measured counts are zero at bad pixels, where every loss then vanishes."""

    def __init__(self, setup: Setup, operators: Sequence[Operator] = ()) -> None:
        """`operators` act on the intensity."""
        self._setup = setup
        to_grid = [ToDetectorGrid(setup, setup.detector_grid)] if setup.detector_grid else []
        self.operators = [*to_grid, Intensity(setup), Sample(setup), *operators]

    def masked_(self, counts: Tensor, batch: Batch) -> Tensor:
        good = self._setup.good_in(batch)
        return counts if good is None else counts.mul_(good)

    def measured(self, batch: Batch, expected: Tensor) -> Tensor:
        """A copy of its (frames, y, x) counts in the working precision.

        A saturated pixel agrees with any `expected` counts above its own.
        """
        counts = self.masked_(batch.counts.to(self._setup.dtype, copy=True), batch)
        level = self._setup.saturation
        return counts if level is None else torch.where(counts >= level, counts.maximum(expected), counts)

    def expected(self, wave: Tensor, chunk: Chunk) -> Tensor:
        """(frames, y, x) counts."""
        return self.masked_(forward_through(self.operators, wave, chunk), chunk.batch)

    def vjp(self, wave: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        expected, pullback = vjp_through(self.operators, wave, chunk)
        return self.masked_(expected, chunk.batch), pullback
