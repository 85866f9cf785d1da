"""Newton steps on what belongs to one frame: its position and its flux."""

import torch
from torch import Tensor, nn

from ptyrecon.model.light import seen_by_probe
from ptyrecon.model.problem import Problem
from ptyrecon.physics.batch import Gradients
from ptyrecon.physics.noise import Noise
from ptyrecon.physics.optics import image_slopes

MAX_MOVE_PX = 1.0
MAX_LOG_FLUX_STEP = 0.5
# Shares of a frame's own and of the mean curvature. They keep a frame still along an edge or on a blank area.
OWN_DAMPING = 0.05
MEAN_DAMPING = 0.05


class FrameSteps(nn.Module):
    compliance: Tensor | None  # (all frames, 2, 2): the inverse of the loss's curvature by position

    def __init__(self, problem: Problem, refined: tuple[str, ...]) -> None:
        super().__init__()
        self._problem = problem
        like, rows = problem.model.probe.split, len(problem.own_frames)
        self.by_shift = like.new_zeros(rows, 2) if "positions" in refined else None  # (rows, 2)
        self.by_log_flux = like.new_zeros(rows, 2) if "flux" in refined else None  # (rows, 2)
        shape = (len(problem.model.recorded_m), 2, 2)
        self.register_buffer("compliance", like.new_zeros(shape) if "positions" in refined else None)

    def measure_curvature(self) -> None:
        """Moving a frame changes its wave by probe · ∇object, and the detector sees about half of that."""
        if self.compliance is None:
            return
        along_y, along_x = image_slopes(self._problem.model.object.transmission().prod(0))
        products = [along_y * along_y.conj(), along_y * along_x.conj(), along_x * along_x.conj()]
        yy, yx, xx = seen_by_probe(self._problem, torch.stack(products).real).unbind(1)
        trace = (yy + xx).clamp(min=0)
        # An empty object has no curvature, and gives no reason to move.
        least = 1e-5 * self._problem.scan.counts_per_frame
        damping = OWN_DAMPING * trace + MEAN_DAMPING * trace[self._problem.training_frames].mean() + least
        yy, yx, xx = ((entry / damping) for entry in (yy + damping, yx, xx + damping))
        adjugate = torch.stack([xx, -yx, -yx, yy], 1) / ((yy * xx - yx**2) * damping)[:, None]
        self.compliance.copy_(adjugate.view(-1, 2, 2))

    def take(self, rows: Tensor, position_step: float, flux_step: float) -> None:
        """Move these frames by shares of their Newton steps, from the gradients that the kernel has left."""
        model, frames = self._problem.model, self._problem.own_frames[rows]
        if position_step and self.by_shift is not None:
            assert model.moves_px is not None
            assert self.compliance is not None
            newton_px = (self.compliance[frames] * self.by_shift[rows, None]).sum(2)
            model.moves_px[frames] -= (position_step * newton_px).clamp_(-MAX_MOVE_PX, MAX_MOVE_PX)
        if flux_step and self.by_log_flux is not None:
            assert model.log_flux is not None
            gradient, curvature = self.by_log_flux[rows].unbind(1)
            newton = gradient / (curvature + 1e-3 * self._problem.scan.counts_per_frame)
            model.log_flux[frames] -= (flux_step * newton).clamp_(-MAX_LOG_FLUX_STEP, MAX_LOG_FLUX_STEP)

    def fit_held_out(self, noise: Noise, position_step: float, flux_step: float) -> None:
        """One step for each held-out frame, which moves nothing else. Then all ranks agree on all frames."""
        problem, model = self._problem, self._problem.model
        if self.by_shift is None and self.by_log_flux is None:
            return
        out, transmission = (
            Gradients(shifts_px=self.by_shift, log_flux=self.by_log_flux),
            model.object.transmission(),
        )
        for rows in problem.own_rows(problem.partition.held_out_rounds()):
            problem.kernel.loss_and_gradients(
                transmission, model.probe.value, [problem.batch(rows)], noise, out
            )
            self.take(rows, position_step, flux_step)
        problem.share_frame_unknowns()
        problem.constrain_()
