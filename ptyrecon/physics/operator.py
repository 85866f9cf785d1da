"""One step of the forward model, and how steps are chained.

The backward pass carries dL/dψ, half the conjugate of torch's gradient. A linear step then needs only its
transpose, and nothing is conjugated until the very end.
"""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from enum import Enum
from typing import ClassVar

import torch
from torch import Tensor

from ptyrecon.physics.batch import Batch, Gradients, SharedValues

# Takes the loss's derivative by an operator's output, which it may overwrite, and returns that by its input.
Pullback = Callable[[Tensor], Tensor]


class Place(Enum):
    """Where a correction's operator acts. One on waves must be linear, as they are not normalised."""

    ENTRANCE = "the (frames, modes, y, x) wave that falls on the first slice"
    GAP = "that wave on its way from each slice to the next"
    EXIT = "that wave as it leaves the last slice"
    BEAM = "the (frames, y, x) intensity that reaches the detector"
    DETECTOR = "the (frames, y, x) counts that the detector makes of it"


@dataclass(frozen=True)
class Setup:
    """The fixed arrays of an experiment, in the working precision and on the device."""

    slices: int
    slice_propagator: Tensor  # (y, x) complex, on the spectrum
    near_propagator: Tensor | None = None  # the same, to the detector; None in the far field
    good: Tensor | None = None  # (y, x), 1 or 0; None when all pixels are good

    def good_in(self, batch: Batch) -> Tensor | None:
        """`good`; or (frames, y, x), if some of these frames have lost further pixels."""
        if batch.is_recorded is None:
            return self.good
        return batch.is_recorded if self.good is None else batch.is_recorded * self.good

    @property
    def window(self) -> tuple[int, int]:
        height, width = self.slice_propagator.shape
        return height, width

    @property
    def dtype(self) -> torch.dtype:
        return self.slice_propagator.dtype.to_real()

    @property
    def device(self) -> torch.device:
        return self.slice_propagator.device


class Chunk:
    """A few frames on their way through the operators."""

    def __init__(self, shared: SharedValues, batch: Batch, gradients: Gradients) -> None:
        self.batch = batch
        self.values = {**shared, **batch.own_values}
        self.gradients = gradients
        for by_row in gradients.by_row.values():
            by_row.index_fill_(0, batch.rows, 0)

    def add_derivative(self, name: str, derivative: Tensor) -> None:
        """`derivative` has the shape of `values[name]`."""
        if name in self.gradients.by_row:
            self.gradients.by_row[name].index_add_(0, self.batch.rows, derivative)
        else:
            self.gradients.summed[name].add_(derivative)


class Operator:
    """Only `forward` must be written. A `vjp` by hand is quicker, and the tests hold it to autograd's."""

    place: ClassVar[Place]  # for the operator of a correction
    reads: ClassVar[tuple[str, ...]] = ()  # the unknowns that it takes from `chunk.values`

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        """Returns a new tensor, and leaves `signal` as it is."""
        raise NotImplementedError

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        """The output, and the pullback, which also adds to the derivatives that the chunk wants.

        The pullback may overwrite `signal`, so it must not count on its own output being left alone.
        """

        def pullback(back: Tensor) -> Tensor:
            names = [name for name in self.reads if name in chunk.gradients]
            by_signal, *by_unknowns = self._differentiate(signal, chunk, names, back)
            for name, derivative in zip(names, by_unknowns, strict=True):
                chunk.add_derivative(name, derivative)
            return by_signal

        return self.forward(signal, chunk), pullback

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _differentiate(self, signal: Tensor, chunk: Chunk, names: list[str], back: Tensor) -> list[Tensor]:
        # The kernel runs in inference mode, whose tensors autograd accepts only as copies.
        traced = copy(chunk)
        traced.values = {name: chunk.values[name].clone() for name in self.reads}
        inputs = [signal.clone(), *(traced.values[name] for name in names)]
        for tensor in inputs:
            tensor.requires_grad_()
        output = self.forward(inputs[0], traced)
        by_output = 2 * back.conj() if back.is_complex() else back
        gradients = torch.autograd.grad(output, inputs, by_output)
        return [each.conj_physical() / 2 if each.is_complex() else each.contiguous() for each in gradients]


def forward_through(operators: Sequence[Operator], signal: Tensor, chunk: Chunk) -> Tensor:
    for operator in operators:
        signal = operator.forward(signal, chunk)
    return signal


def vjp_through(operators: Sequence[Operator], signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
    pullbacks = []
    for operator in operators:
        signal, pullback = operator.vjp(signal, chunk)
        pullbacks.append(pullback)

    def pull_back_through(back: Tensor) -> Tensor:
        # Each is dropped once used, so that its arrays' memory serves again while it is still in cache.
        while pullbacks:
            back = pullbacks.pop()(back)
        return back

    return signal, pull_back_through
