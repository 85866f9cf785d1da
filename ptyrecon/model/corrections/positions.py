"""Frames that were not taken where the scan says."""

from collections.abc import Mapping
from functools import cached_property

import torch
from torch import Tensor

from ptyrecon.kernels.cuda.program import blocks_for
from ptyrecon.kernels.cuda.signatures import Arguments
from ptyrecon.model.correction import Correction
from ptyrecon.model.corrections.leds import LedStepper, moves_to_edge_px
from ptyrecon.model.curvature import NUDGE, Sample
from ptyrecon.model.kind import Kind
from ptyrecon.model.light import seen_by_probe
from ptyrecon.model.problem import Problem
from ptyrecon.model.stepper import ALL_FRAMES, Stepper
from ptyrecon.model.unknown import Scope
from ptyrecon.physics.optics import SLOPE_REACH_PX, image_slopes

# Shares of a frame's own and of the mean curvature. They keep a frame still along an edge or on a blank area.
OWN_DAMPING = 0.05
MEAN_DAMPING = 0.05
# Of a frame's counts. An empty object has no curvature, and gives no reason to move.
LEAST_DAMPING = 1e-5
MARGIN = 1.3  # on the measured curvature, as other frames may show more
LEAST_SEEN_SHARE = 0.35


class Positions(Correction):
    """The value is each frame's (y, x) move from its recorded position, in object pixels.

    It needs no operator or dataset of its own, since every model and result has positions.
    """

    name = "positions"
    scope = Scope.FRAME

    def shape(self) -> tuple[int, ...]:
        return (2,)

    def first_guess(self) -> Tensor:
        if self.experiment.is_fourier:
            return torch.from_numpy(moves_to_edge_px(self.experiment))
        return super().first_guess()

    def offer_(self, values: dict[str, Tensor], frames: Tensor | None = None) -> None:
        """The model gives the operators what is left of all moves, once it has chosen the windows."""

    def moves_px(self, frames: Tensor) -> Tensor:
        return self.value[frames]

    def project_(self) -> None:
        """Every window stays on the canvas."""
        self.value.clamp_(*self._bounds_px)

    @cached_property
    def _bounds_px(self) -> tuple[Tensor, Tensor]:
        corners, shifts_px, last_corner = self.experiment.recorded_windows
        recorded_px = corners + shifts_px
        return -recorded_px, last_corner - recorded_px

    def fix_gauge_(self, change: Tensor, fitted_frames: Tensor) -> None:
        """Moving all frames equals moving the object."""
        change -= change[fitted_frames].mean(0)


class PositionStepper(Stepper):
    share = 1.0
    max_step = 1.0

    compliance: Tensor  # (all frames, 2, 2): the inverse of the loss's curvature
    first_moves_px: Tensor  # (all frames, 2): the value when the stage began

    def __init__(self, correction: Correction, problem: Problem) -> None:
        super().__init__(correction, problem)
        self.register_buffer("compliance", self.experiment.zeros(self.experiment.num_frames, 2, 2))
        self.register_buffer("first_moves_px", correction.value.clone())

    def measure_curvature(self) -> None:
        """Moving a frame changes its wave by probe · ∇object, and the detector sees about half of that."""
        model = self.problem.model
        slopes = model.territory.filtered(image_slopes, model.object.transmission().prod(0), SLOPE_REACH_PX)
        along_y, along_x = torch.view_as_real(slopes)
        products = torch.stack([along_y * along_y, along_y * along_x, along_x * along_x])
        # The rest is a few numbers for each frame. On a GPU it would be some twenty tiny launches.
        yy, yx, xx = seen_by_probe(model, torch.add(*products.unbind(-1))).cpu().unbind(1)
        trace = (yy + xx).clamp(min=0)
        mean_trace = trace[self.problem.partition.training].mean()
        damping = (
            OWN_DAMPING * trace
            + MEAN_DAMPING * mean_trace
            + LEAST_DAMPING * self.problem.scan.counts_per_frame
        )
        # In units of the damping, so that the determinant stays within float32.
        yy = yy / damping + 1
        yx = yx / damping
        xx = xx / damping + 1
        inverse = torch.stack([xx, -yx, -yx, yy], 1) / ((yy * xx - yx**2) * damping)[:, None]
        inverse /= self._seen_share(trace + 2 * damping)
        self.compliance.copy_(inverse.view(-1, 2, 2))

    def _seen_share(self, traces: Tensor) -> Tensor:
        """The measured curvature of a few frames over its estimate. A weak or smooth object shows less."""
        sample = Sample(self.problem)
        nudges_px = self.compliance.new_tensor([[0, 0], [NUDGE, 0], [0, NUDGE]])
        batch = sample.batch.repeated(len(nudges_px))
        batch.own_values["positions"].view(len(nudges_px), -1, 2).add_(nudges_px[:, None])
        by_nudge = sample.amplitudes(batch=batch).view(len(nudges_px), -1)
        measured = sample.curvature(by_nudge[1:] - by_nudge[0], NUDGE).cpu().trace()
        estimated = traces[sample.frames.cpu()].mean()
        return (MARGIN * measured / estimated).nan_to_num(1.0).clamp(LEAST_SEEN_SHARE, 1)

    def precondition(
        self, gradient: Tensor, curvature: Tensor | None = None, frames: Tensor | slice = ALL_FRAMES
    ) -> Tensor:
        return (self.compliance[frames] * gradient[:, None]).sum(2)

    def step_frames_(self, rows: Tensor, by_row: Mapping[str, Tensor], share: Tensor) -> None:
        if self.problem.program is None:
            super().step_frames_(rows, by_row, share)
            return
        job = Arguments(
            "PositionStep",
            self.problem.device,
            count=len(rows),
            max_step_px=self.max_step,
            share=share,
            rows=rows,
            own_frames=self.experiment.own_frames,
            gradient=by_row[self.name],
            compliance=self.compliance,
            moves_px=self.correction.value,
        )
        self.problem.program.launch("step_positions", blocks_for(2 * len(rows)), job)


# They wait until there is something to find them by.
KIND = Kind(Positions, PositionStepper, fourier_stepper=LedStepper, wait_epochs=2)
