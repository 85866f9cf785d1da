"""What the engines that step on batches of diffraction patterns have in common: all but the object."""

import torch
from torch import Tensor

from ptyrecon.design.stages import Stage
from ptyrecon.engines.base import Epoch
from ptyrecon.engines.batched import BatchedEngine
from ptyrecon.engines.preconditioners.large_batch import decay_power_per_epoch
from ptyrecon.engines.preconditioners.step_sizes import StepSizes, decay
from ptyrecon.engines.priors.compact_probe import shrink_probe_noise_
from ptyrecon.engines.priors.gauges import hold_phase_ramp_
from ptyrecon.engines.priors.regularizers import penalty_of
from ptyrecon.engines.probe_step import best_probe_step
from ptyrecon.engines.slow_modes.colour_weights import weigh_colours_
from ptyrecon.engines.slow_modes.step import step_slow_modes_
from ptyrecon.engines.slow_modes.weak_modes import WeakModes
from ptyrecon.model.problem import Problem
from ptyrecon.physics.noise import NOISE_MODELS


class StochasticEngine(BatchedEngine):
    probe_velocity: Tensor  # like the probe's real-split unknown
    pulls: Tensor  # (all frames, 2): the last gradient by each position; empty unless the scan can move

    def __init__(
        self,
        stage: Stage,
        problem: Problem,
        shapes: dict[str, tuple[int, ...]],
        merged: int = 1,
        boldness: float = 0.0,
    ) -> None:
        super().__init__(stage, problem, shapes, merged)
        probe = problem.model.probe
        self.boldness = boldness
        self._decay_power = decay_power_per_epoch(problem.partition.steps_per_epoch, boldness)
        self.penalty = penalty_of(stage, problem.experiment)
        self.step_sizes = StepSizes(problem, self.penalty.stiffness, boldness)
        self.register_buffer("probe_velocity", torch.zeros_like(probe.value))
        self.weak_modes = WeakModes(probe)
        self._probe_step = best_probe_step(problem)(
            problem, self.step_sizes, self.probe_velocity, merged, boldness
        )
        self.register_buffer(
            "pulls", problem.experiment.zeros(problem.experiment.num_frames * self.corrections.moves_scan, 2)
        )

    def begin_epoch(self, epoch: Epoch) -> None:
        self.step_sizes.set_for(self.stage, epoch)
        self.corrections.measure_curvature()
        self.weak_modes.note()

    def finish_epoch(self, epoch: Epoch) -> Tensor:
        self.set_shares(epoch)
        self.corrections.fit_held_out(NOISE_MODELS[self.noise_name()])
        self.corrections.recenter_(epoch)
        if self._has_loose_frames:
            hold_phase_ramp_(self.problem.model)
            if epoch.in_stage + 1 < self.stage.full_step_epochs:
                self.weak_modes.hasten_()
            self.problem.model.project_()
        if self._has_compact_probe:
            shrink_probe_noise_(self.problem.model, decay(self.stage, epoch.in_stage + 0.5))
        if self.problem.model.probe.colours > 1:
            weigh_colours_(self.problem, epoch.step_scale)
        return self.empty_tally()

    @property
    def _has_compact_probe(self) -> bool:
        """A varying probe's basis would take up what the prior removes, and run away."""
        model = self.problem.model
        is_exempt = model.experiment.is_near or model.probe_is_hidden or "probe_basis" in model.corrections
        return "probe" in self.stage.refine and not is_exempt

    @property
    def _has_loose_frames(self) -> bool:
        """Whether they move, or each have their own probe. The ramp and the modes then drift."""
        experiment = self.problem.experiment
        is_gauge = {"object", "probe"} <= set(self.stage.refine) and not experiment.is_near
        is_loose = "positions" in self.stage.refine or experiment.design.model.probe.varying > 0
        return is_gauge and is_loose

    def move_jointly(self, epoch: Epoch) -> None:
        pulls = None
        if self.corrections.moves_scan:
            self.problem.share_rows_(self.pulls)
            # What the object has had no time to take up would be followed again in every epoch.
            pulls = self.pulls * self.step_sizes.relaxation(self.stage, epoch)
        step_slow_modes_(self.problem, self.corrections, self.stage, epoch, pulls)

    def before_saving(self) -> None:
        if self.corrections.moves_scan:
            self.problem.share_rows_(self.pulls)

    def drop_momentum(self) -> None:
        self.probe_velocity.zero_()

    def step_report(self) -> dict[str, float]:
        per_frame = float(self.step_sizes.probe * self.step_sizes.pace)
        return {"probe": per_frame * self.problem.partition.global_batch_size}

    def set_pace(self, epoch: Epoch) -> float:
        pace = decay(self.stage, epoch.in_stage + epoch.share_done, self._decay_power)
        self.step_sizes.pace.fill_(pace)
        return pace

    def note_batch(self, rows: Tensor, figures: Tensor) -> None:
        if self.corrections.moves_scan:
            frames = self.problem.experiment.own_frames[rows]
            self.pulls[frames] = self.corrections.by_row["positions"][rows]
        super().note_batch(rows, figures)

    def update_shared(self) -> None:
        if "probe" in self.stage.refine:
            self._probe_step.take(self.sums["probe"])
        super().update_shared()
