"""What the engines that step on batches have in common: all but the object."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ptyrecon.design.stages import Stage
from ptyrecon.engines.base import Engine, Epoch
from ptyrecon.engines.frame_steps import FrameSteps
from ptyrecon.engines.preconditioners.step_sizes import StepSizes, decay
from ptyrecon.model.light import anchor_of, penalty_of
from ptyrecon.model.problem import Problem
from ptyrecon.physics.batch import Batch, Gradients
from ptyrecon.physics.noise import NOISE_MODELS

MOMENTUM = 0.8
# Shares of a Newton step.
POSITION_STEP = 1.0
FLUX_STEP = 0.7
BACKGROUND_STEP = 0.05
# From an empty object, positions wait until there is something to find them by.
POSITIONS_WAIT_EPOCHS = 2


def nesterov_(unknown: Tensor, velocity: Tensor, step: Tensor) -> None:
    torch.add(step, velocity, alpha=MOMENTUM, out=velocity)
    unknown.sub_(step).sub_(velocity, alpha=MOMENTUM)


class StochasticEngine(Engine):
    probe_velocity: Tensor  # like the probe's real-split unknown

    def __init__(
        self, stage: Stage, problem: Problem, shapes: dict[str, tuple[int, ...]], merged: int = 1
    ) -> None:
        """`shapes` are the engine's own arrays in the flat buffer. A step takes `merged` rounds."""
        super().__init__(stage, problem)
        model, self.merged = problem.model, merged
        self.penalty, self._anchor = penalty_of(stage, problem), anchor_of(stage, problem)
        self.step_sizes = StepSizes(problem, self.penalty.stiffness)
        self.frame_steps = FrameSteps(problem, stage.refine)
        self.register_buffer("probe_velocity", torch.zeros_like(model.probe.split))
        shapes = shapes | {"probe": model.probe.split.shape, "tally": (4,)}
        if "background" in stage.refine:
            shapes["background"] = (2, *model.canvas.window)
        self.sums = problem.ranks.buffer(shapes, problem.dtype)

    def schedule(self, epoch: Epoch) -> Sequence[Tensor]:
        return self.problem.own_rows(self.problem.partition.epoch_rounds(epoch.in_run + 1), self.merged)

    def begin_epoch(self, epoch: Epoch) -> None:
        self.step_sizes.set_for(self.stage, epoch)
        self.frame_steps.measure_curvature()

    def finish_epoch(self, epoch: Epoch) -> Tensor:
        self.frame_steps.fit_held_out(NOISE_MODELS[self.noise_name()], *self.frame_shares(epoch))
        moves_px = self.problem.model.moves_px
        if self.share("positions", epoch) and "object" in self.stage.refine and moves_px is not None:
            moves_px -= moves_px[self.problem.training_frames].mean(0)
            self.problem.constrain_()
        return self.empty_tally()

    def drop_momentum(self) -> None:
        self.probe_velocity.zero_()

    def step_report(self) -> dict[str, float]:
        return {
            "probe": float(self.step_sizes.probe * self.step_sizes.pace)
            * self.problem.partition.global_batch_size
        }

    def set_pace(self, epoch: Epoch) -> float:
        self.step_sizes.pace.fill_(pace := decay(self.stage, epoch.in_stage + epoch.share_done))
        return pace

    def share(self, name: str, epoch: Epoch) -> float:
        """The factor on the step of positions, flux or background."""
        is_early = self.problem.model.began_empty and epoch.in_run < POSITIONS_WAIT_EPOCHS
        if name not in self.stage.refine or (name == "positions" and is_early):
            return 0.0
        return epoch.step_scale * decay(self.stage, epoch.in_stage + 0.5) ** (
            1 if name == "background" else 0.5
        )

    def frame_shares(self, epoch: Epoch) -> tuple[float, float]:
        return POSITION_STEP * self.share("positions", epoch), FLUX_STEP * self.share("flux", epoch)

    def measure(self, batch: Batch, noise: str, frame_shares: tuple[float, float], by_object: Tensor) -> None:
        """Fill the flat buffer and the real-split `by_object` from this rank's frames, and move them."""
        model, sums = self.problem.model, self.sums
        by_transmission, transmission = torch.view_as_complex(by_object), model.object.transmission()
        out = Gradients(
            by_transmission,
            torch.view_as_complex(sums["probe"]) if "probe" in self.stage.refine else None,
            sums["background"] if "background" in self.stage.refine else None,
            self.frame_steps.by_shift,
            self.frame_steps.by_log_flux,
        )
        kernel = self.problem.kernel
        sums["tally"][:3] = kernel.loss_and_gradients(
            transmission, model.probe.value, [batch], NOISE_MODELS[noise], out
        )
        sums["tally"][3].fill_(len(batch))
        model.object.pull_back_(by_transmission, transmission)
        self.frame_steps.take(batch.rows, *frame_shares)

    def step_probe_and_background(self, background_share: float) -> None:
        model, sums = self.problem.model, self.sums
        if "probe" in self.stage.refine:
            nesterov_(
                model.probe.split,
                self.probe_velocity,
                sums["probe"].mul_(self.step_sizes.probe * self.step_sizes.pace / self.merged),
            )
        if background_share and self._anchor and model.background is not None:
            gradient, curvature = sums["background"]
            self._anchor.add_gradient_(model.background, sums["tally"][3], gradient)
            model.background.addcdiv_(gradient, curvature, value=-BACKGROUND_STEP * background_share).clamp_(
                min=0
            )
