"""A diffraction pattern that moves over the detector from frame to frame."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptyrecon.io.result import Reconstruction
from ptyrecon.model.correction import Correction
from ptyrecon.model.dataset import Dataset
from ptyrecon.model.kind import Kind
from ptyrecon.model.stepper import MeasuredStepper
from ptyrecon.model.unknown import Scope
from ptyrecon.physics.operator import Chunk, Operator, Place, Pullback, Setup, by_colour
from ptyrecon.physics.ramps import PhaseRamps

# Of the largest, so that the bowls that a line scan cannot have are left out.
LEAST_EIGENVALUE = 1e-9


class ShiftBeam(Operator):
    """A phase ramp on the exit wave moves its pattern by any fraction of a pixel, with no interpolation."""

    place = Place.EXIT
    reads = ("beam_shift",)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._ramps = PhaseRamps.on_wave(setup)
        # (colours, 1): a longer wave needs a gentler ramp to go as far on the detector.
        self._ratios = torch.tensor(setup.colours.ratios, dtype=setup.dtype, device=setup.device)[:, None]

    def _ramps_for(self, chunk: Chunk) -> Tensor:
        """For waves `by_colour`."""
        shifts_px = chunk.values["beam_shift"][:, None] / self._ratios
        return self._ramps.of(shifts_px.flatten(0, 1)).unflatten(0, (len(shifts_px), 1, -1))

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return (by_colour(signal, chunk, self.setup) * self._ramps_for(chunk)).flatten(1, 3)

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        ramps = self._ramps_for(chunk)
        waves = by_colour(signal, chunk, self.setup)

        def pullback(back: Tensor) -> Tensor:
            back = by_colour(back, chunk, self.setup).mul_(ramps)
            if "beam_shift" in chunk.gradients:
                by_log_ramp = waves.mul_(back).transpose(1, 2).flatten(2, 3).flatten(0, 1)
                by_shifts = self._ramps.by_shift(by_log_ramp).view(len(signal), -1, 2)
                chunk.add_derivative("beam_shift", (by_shifts / self._ratios).sum(1))
            return back.flatten(1, 3)

        return (waves * ramps).flatten(1, 3), pullback


class BeamShift(Correction):
    """The value is each frame's (y, x) shift in pixels of the cleaned frames."""

    name = "beam_shift"
    scope = Scope.FRAME
    operator = ShiftBeam

    def shape(self) -> tuple[int, ...]:
        return (2,)

    def descan_px(self) -> Tensor:
        descan_px = self.experiment.scan.descan_px
        return super().first_guess() if descan_px is None else torch.from_numpy(descan_px)

    def first_guess(self) -> Tensor:
        wander_px = self.experiment.scan.wander_px
        if wander_px is None:
            return self.descan_px()
        shifts_px = torch.tensor(wander_px)
        self.fix_gauge_(shifts_px, torch.from_numpy(self.experiment.partition.training))
        return self.descan_px() + shifts_px

    @cached_property
    def hidden_shifts(self) -> Tensor:
        """(fields, all frames, 2) float64: the shifts that equal a ramp or a bowl in the object's phase."""
        canvas = self.experiment.canvas
        padded_shape = self.experiment.source.optics.padded_shape
        positions_px = self.experiment.source.positions_m / canvas.pixel_m
        offsets_px = positions_px - positions_px.mean(0)
        y, x = torch.from_numpy(offsets_px / max(abs(offsets_px).max(), 1)).T
        one = torch.ones_like(y)
        zero = torch.zeros_like(y)
        # The slopes of the phases y, x, y²/2, x²/2 and y·x. A pattern moves by the slope times its side.
        slopes = [
            (one, zero),
            (zero, one),
        ]
        if self.experiment.design.refines("probe"):  # whose curvature must make up for a bowl
            slopes += [(y, zero), (zero, x), (x, y)]
        return torch.stack([torch.stack(pair, 1) for pair in slopes]) * torch.tensor(padded_shape)

    def fix_gauge_(self, change: Tensor, fitted_frames: Tensor) -> None:
        """A steady drift that circles the scan's centre is no slope of any phase, so that part is left."""
        hidden = self.hidden_shifts.to(change.device)
        basis = hidden[:, fitted_frames].flatten(1)
        inverse = torch.linalg.pinv(basis @ basis.T, rtol=LEAST_EIGENVALUE, hermitian=True)
        amounts = inverse @ basis @ change[fitted_frames].flatten().double()
        change -= torch.tensordot(amounts, hidden, 1)


class BeamShiftStepper(MeasuredStepper):
    share = 0.7
    max_step = 0.5


class BeamShiftDataset(Dataset):
    correction: BeamShift

    def loaded(self, stored: np.ndarray) -> Tensor:
        """The scan's descan is then only what the earlier result has left unexplained."""
        return super().loaded(stored) + self.correction.descan_px()

    def describe(self, result: Reconstruction) -> dict[str, Any]:
        shifts_px = result.corrections["beam_shift_px"][result.used]
        return {"beam_shift_rms_px": float(np.sqrt(np.square(shifts_px).sum(1).mean()))}


KIND = Kind(
    BeamShift,
    BeamShiftStepper,
    "beam_shift_px",
    BeamShiftDataset,
    not_in_near_field="a shift of the beam on the detector is modelled only in the far field. "
    "Remove it, and refine positions instead.",
)
