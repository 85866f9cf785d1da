"""Stochastic gradient descent with momentum, preconditioned so that its steps need no tuning."""

import torch
from torch import Tensor

from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.data.beam import bright_level
from ptyrecon.design.stages import Stage
from ptyrecon.engines import long_range
from ptyrecon.engines.base import Epoch
from ptyrecon.engines.depth_smoothing import smooth_in_depth_
from ptyrecon.engines.object_step import best_object_step
from ptyrecon.engines.preconditioners.coarse_phase import CoarsePhase
from ptyrecon.engines.preconditioners.depth_gain import depth_gain
from ptyrecon.engines.preconditioners.step_sizes import decay
from ptyrecon.engines.replay import Replay, recorder_for
from ptyrecon.engines.stochastic import StochasticEngine
from ptyrecon.model.gauges import hold_brightness_
from ptyrecon.model.light import floored
from ptyrecon.model.padding import restrain_unseen_detail_
from ptyrecon.model.problem import Problem

# Several slices can settle on a wrong, wrapped object unless they start gently.
WARM_UP_EPOCHS = 3
# A thick crystal keeps the gentle loss for this share of the full-step epochs.
ROUGH_SHARE = 0.8
LEAST_ROUGH_GAIN = 1.2
LEAST_ROUGH_COUNTS = 20  # in a bright pixel; with fewer, the amplitude loss is biased


class GradientEngine(StochasticEngine):
    object_velocity: Tensor  # like the object's real-split unknown
    depth_gain: Tensor  # on the host

    def __init__(self, stage: Stage, problem: Problem) -> None:
        model = problem.model
        super().__init__(stage, problem, {"object": model.object.value.shape, "light": model.canvas.shape})
        self.coarse_phase = CoarsePhase(problem)
        self.register_buffer("object_velocity", torch.zeros_like(model.object.value))
        self.register_buffer("depth_gain", torch.tensor(1.0, dtype=torch.float64))
        self._is_bright = bright_level(problem.scan.mean_frame.numpy()) > LEAST_ROUGH_COUNTS
        self._gradients = self.gradients_into(self.sums["object"])
        self._object_step = best_object_step(problem)(
            model.object, self.step_sizes, self.coarse_phase, self.sums, self.object_velocity
        )
        # A replayed step always reads the same memory.
        self._rows = torch.zeros(problem.partition.local_batch_size, dtype=torch.int64, device=problem.device)
        changed = [unknown.value for unknown in model.unknowns(stage.refine).values()]
        changed += [self.object_velocity, self.probe_velocity, self.pulls, *self.sums.arrays()]
        self._replay = Replay(changed, recorder_for(problem), self.warnings)

    def _is_warming_up(self, epoch: Epoch) -> bool:
        model = self.problem.model
        return model.slices > 1 and model.began_empty and epoch.in_run < WARM_UP_EPOCHS

    def _is_rough(self, epoch: Epoch) -> bool:
        """Whether to take the amplitude loss, as the Poisson loss follows outliers while a fit is poor."""
        model = self.problem.model
        is_thick = float(self.depth_gain) > LEAST_ROUGH_GAIN
        is_early = model.began_empty and epoch.in_run < ROUGH_SHARE * self.stage.full_step_epochs
        return self._is_warming_up(epoch) or (is_thick and is_early and self._is_bright)

    def begin_epoch(self, epoch: Epoch) -> None:
        if epoch.in_stage == 0 and self.problem.model.is_continuous:
            self.depth_gain.copy_(depth_gain(self.problem))
        super().begin_epoch(epoch)
        self.coarse_phase.measure(self.penalty, epoch.in_stage)

    def compute_gradients(self, rows: Tensor, epoch: Epoch) -> FlatBuffer:
        is_gentle = self._is_rough(epoch) and self.stage.noise == "auto"
        noise = "amplitude" if is_gentle else self.noise_name()
        self._rows[: len(rows)] = rows
        self._replay(self._fit_rows, len(rows), noise, self.shares(self.corrections.per_frame, epoch))
        return self.sums

    def _fit_rows(self, count: int, noise: str, frame_shares: tuple[float, ...]) -> None:
        batch = self.problem.batch(self._rows[:count])
        self.fit_batch(batch, noise, self._gradients, frame_shares)
        self._object_step.note_light(batch.corners)

    def update(self, epoch: Epoch) -> None:
        self.set_pace(epoch)
        self._replay(self._step_all, self._is_warming_up(epoch), self.shares(self.corrections.shared, epoch))

    def _step_all(self, is_warming_up: bool, shared_shares: tuple[float, ...]) -> None:
        if self.penalty:
            light = floored(self.step_sizes.usual_light)
            self.penalty.add_gradient_(self.problem.model.object.value, light, self.sums["object"])
        if "object" in self.stage.refine:
            self._object_step.take(is_warming_up, float(self.depth_gain))
        self.update_shared(shared_shares)

    def finish_epoch(self, epoch: Epoch) -> Tensor:
        tally = super().finish_epoch(epoch)
        if "object" in self.stage.refine:
            pace = decay(self.stage, epoch.in_stage + 1)
            restrain_unseen_detail_(self.problem.model, pace)
            if self.problem.model.is_continuous:
                smooth_in_depth_(self.problem.model, pace)
            if self._has_loose_brightness:
                hold_brightness_(self.problem.model)
            if self._has_free_long_range and long_range.is_due(self.stage, epoch.in_stage + 1):
                long_range.step_long_range_(self.problem, epoch.step_scale)
        self.move_jointly(epoch)
        return tally

    @property
    def _has_loose_brightness(self) -> bool:
        """Only a penalty feels it."""
        is_gauge = "probe" in self.stage.refine and not self.problem.model.probe_is_hidden
        drifts = self.problem.model.slices > 1 and not self.problem.experiment.source.by_first_rules
        return bool(self.penalty) and is_gauge and drifts

    @property
    def _has_free_long_range(self) -> bool:
        """Whether the frames alone set it, and no bound, penalty or refined shift of the beam."""
        experiment = self.problem.experiment
        is_held = self.problem.model.object.is_unwrapped or self.penalty or "beam_shift" in self.stage.refine
        is_unseen = experiment.is_near or self.problem.model.probe_is_hidden
        return not (is_held or is_unseen or experiment.source.by_first_rules)

    def drop_momentum(self) -> None:
        super().drop_momentum()
        self.object_velocity.zero_()

    def step_report(self) -> dict[str, float]:
        return super().step_report() | {"object": float(self.step_sizes.object * self.step_sizes.pace)}
