"""One step of the forward model, and how steps are chained.

The backward pass carries dL/dψ, half the conjugate of torch's gradient. A linear step then needs only its
transpose, and nothing is conjugated until the very end.
"""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from ptyrecon.physics.batch import Batch, Gradients, SharedValues
from ptyrecon.physics.colours import Colours
from ptyrecon.physics.detector_grid import DetectorGrid
from ptyrecon.physics.patches import Patches, patches_for

# Takes the loss's derivative by an operator's output, which it may overwrite, and returns that by its input.
Pullback = Callable[[Tensor], Tensor]


class Place(Enum):
    """Where a correction's operator acts. One on waves must be linear, as they are not normalised."""

    PROBE = "the probe's (modes, y, x) spectrum, which may gain a first axis of frames"
    ENTRANCE = "the (frames, modes, y, x) wave that falls on the first slice"
    GAP = "that wave on its way from each slice to the next"
    EXIT = "that wave as it leaves the last slice"
    BEAM = "the (frames, y, x) intensity that reaches the detector"
    DETECTOR = "the (frames, y, x) counts that the detector makes of it"


@dataclass(frozen=True)
class Setup:
    """The fixed arrays of an experiment, in the working precision and on the device."""

    slices: int
    window: tuple[int, int]  # of the waves
    frame_shape: tuple[int, int]  # of the counts
    dtype: torch.dtype  # real
    device: torch.device
    # Free space turns a spectrum's phase by -Σ rad · (cycles a pixel)², summed over y and x.
    gap_rad: tuple[float, float] = (0.0, 0.0)  # from a slice to the next
    near_rad: tuple[float, float] | None = None  # to the detector; None in the far field
    oversample: int = 1  # model pixels along a side of the detector's
    pupil_floor: float = math.inf  # the power in the probe's spectrum below which its phase means little
    good: Tensor | None = None  # (y, x), 1 or 0; None when all pixels are good
    saturation: Tensor | None = None  # (y, x): counts from here on say only "at least so many"
    colours: Colours = Colours()  # noqa: RUF009
    detector_grid: DetectorGrid | None = None
    flies: bool = False  # whether its batches have a "travel"

    @cached_property
    def strengths(self) -> Tensor:
        """(colours,), as `Colours` has them."""
        return torch.tensor(self.colours.strengths, dtype=self.dtype, device=self.device)

    @property
    def emphasis(self) -> Tensor | None:
        return self.detector_grid.emphasis if self.detector_grid else None

    def good_in(self, batch: Batch) -> Tensor | None:
        """`good`; or (frames, y, x), if some of these frames have lost further pixels."""
        if batch.is_recorded is None:
            return self.good
        return batch.is_recorded if self.good is None else batch.is_recorded * self.good

    def fresnel_phase_rad(self, rad: tuple[float, float]) -> Tensor:
        """(y, x) in float64, on the host."""
        along_y, along_x = (torch.fft.fftfreq(side, dtype=torch.float64) for side in self.window)
        return -(rad[0] * along_y[:, None] ** 2 + rad[1] * along_x**2)

    def fresnel_factor(self, rad: tuple[float, float]) -> Tensor:
        """(y, x), on a spectrum."""
        return torch.exp(1j * self.fresnel_phase_rad(rad)).to(self.device, self.dtype.to_complex())


class Chunk:
    """A few frames on their way through the operators."""

    def __init__(self, shared: SharedValues, batch: Batch, gradients: Gradients) -> None:
        self.batch = batch
        self.values = {**shared, **batch.own_values}
        self.gradients = gradients
        for by_row in gradients.by_row.values():
            by_row.index_fill_(0, batch.rows, 0)

    @cached_property
    def patches(self) -> Patches:
        """Its frames' windows, which are the same on every slice."""
        height, width = self.values["probe"].shape[-2:]
        return patches_for(self.batch.corners, (height, width), self.values["object"])

    def add_complex_derivative(self, name: str, derivative: Tensor) -> None:
        """Add dL/dψ for a correction that holds ψ real-split, and so takes a gradient."""
        self.add_derivative(name, 2 * torch.view_as_real(derivative.conj_physical()))

    def add_derivative(self, name: str, derivative: Tensor) -> None:
        """`derivative` has the shape of `values[name]`."""
        if name in self.gradients.by_row:
            self.gradients.by_row[name].index_add_(0, self.batch.rows, derivative)
        else:
            self.gradients.summed[name].add_(derivative)


def by_colour(waves: Tensor, chunk: Chunk, setup: Setup) -> Tensor:
    """A view of (frames, waves, y, x) as (frames, object modes, colours, probe modes · moments, y, x).

    Those are the states of the experiment, whose intensities add up.
    """
    object_modes = len(chunk.values["object_modes"]) if "object_modes" in chunk.values else 1
    return waves.unflatten(1, (object_modes, len(setup.colours), -1))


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
        traced.values = chunk.values | {name: chunk.values[name].clone() for name in self.reads}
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
