"""Stochastic gradient descent with momentum, preconditioned so that its steps need no tuning.

docs/gradient.md explains the constants.
"""

import torch
from torch import Tensor

from ptyrecon.design.stages import Stage
from ptyrecon.engines.base import Epoch
from ptyrecon.engines.object_step import best_object_step
from ptyrecon.engines.preconditioners.coarse_phase import CoarsePhase
from ptyrecon.engines.replay import Replay, recorder_for
from ptyrecon.engines.scan_map import refine_scan_map
from ptyrecon.engines.stochastic import StochasticEngine
from ptyrecon.model.light import floored
from ptyrecon.model.problem import Problem

WARM_UP_EPOCHS = 3


class GradientEngine(StochasticEngine):
    object_velocity: Tensor  # like the object's real-split unknown

    def __init__(self, stage: Stage, problem: Problem) -> None:
        model = problem.model
        super().__init__(stage, problem, {"object": model.object.split.shape, "light": model.canvas.shape})
        self.coarse_phase = CoarsePhase(problem)
        self.register_buffer("object_velocity", torch.zeros_like(model.object.split))
        arrays = (self.sums["object"], self.sums["light"], self.object_velocity)
        self._object_step = best_object_step(problem)(problem, self.step_sizes, self.coarse_phase, *arrays)
        self._rows = torch.zeros(problem.partition.local_batch_size, dtype=torch.int64, device=problem.device)
        changed = [
            *model.unknowns(stage.refine).values(),
            self.object_velocity,
            self.probe_velocity,
            *self.sums.arrays(),
        ]
        self._replay = Replay(changed, recorder_for(problem), self.warnings)

    def begin_epoch(self, epoch: Epoch) -> None:
        super().begin_epoch(epoch)
        self.coarse_phase.measure(self.penalty, epoch.in_stage)

    def step(self, rows: Tensor, epoch: Epoch) -> Tensor:
        model = self.problem.model
        # Several slices can settle on a wrong, wrapped object unless they start gently.
        is_warming_up = model.slices > 1 and model.began_empty and epoch.in_run < WARM_UP_EPOCHS
        noise = "amplitude" if is_warming_up and self.stage.noise == "auto" else self.noise_name()
        self._rows[: len(rows)] = rows
        self.set_pace(epoch)
        self._replay(self._before_exchange, len(rows), noise, self.frame_shares(epoch))
        self.problem.ranks.exchange(self.sums)
        self._replay(self._after_exchange, is_warming_up, self.share("background", epoch))
        return self.sums["tally"]

    def _before_exchange(self, frames: int, noise: str, frame_shares: tuple[float, float]) -> None:
        batch = self.problem.batch(self._rows[:frames])
        self.measure(batch, noise, frame_shares, self.sums["object"])
        self._object_step.note_light(batch.corners)

    def _after_exchange(self, is_warming_up: bool, background_share: float) -> None:
        if self.penalty:
            light = floored(self.step_sizes.usual_light)
            self.penalty.add_gradient_(self.problem.model.object.split, light, self.sums["object"])
        if "object" in self.stage.refine:
            self._object_step.take(is_warming_up)
        self.step_probe_and_background(background_share)

    def finish_epoch(self, epoch: Epoch) -> Tensor:
        tally, refined = super().finish_epoch(epoch), self.stage.refine
        # Interpolation blurs a little, so the last epochs leave the map alone.
        if (
            self.share("positions", epoch)
            and "object" in refined
            and epoch.in_stage < self.stage.full_step_epochs
        ):
            refine_scan_map(self.problem, epoch.in_run + 1, "probe" in refined, epoch.step_scale)
            self.problem.constrain_()
        return tally

    def drop_momentum(self) -> None:
        super().drop_momentum()
        self.object_velocity.zero_()

    def step_report(self) -> dict[str, float]:
        return super().step_report() | {"object": float(self.step_sizes.object * self.step_sizes.pace)}
