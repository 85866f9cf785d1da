"""Stochastic gradient descent with momentum, preconditioned so that its steps need no tuning."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.data.beam import bright_level
from ptyrecon.design.stages import Stage
from ptyrecon.engines.base import Epoch
from ptyrecon.engines.fast_object_steps import best_object_step
from ptyrecon.engines.grouping import Grouping, steps_per_update
from ptyrecon.engines.momentum import MOMENTUM
from ptyrecon.engines.object_sums import ObjectSums, shapes_to_reduce
from ptyrecon.engines.preconditioners.coarse_phase import CoarsePhase
from ptyrecon.engines.preconditioners.depth_gain import depth_gain
from ptyrecon.engines.preconditioners.large_batch import boldness_of
from ptyrecon.engines.preconditioners.step_sizes import decay
from ptyrecon.engines.priors.depth_smoothing import smooth_in_depth_
from ptyrecon.engines.priors.gauges import hold_brightness_
from ptyrecon.engines.priors.padding import restrain_unseen_detail_
from ptyrecon.engines.replay import Replay, recorder_for
from ptyrecon.engines.slow_modes.smooth_phase import step_smooth_phase_
from ptyrecon.engines.stochastic import StochasticEngine
from ptyrecon.model.light import probe_radius_px
from ptyrecon.model.problem import Problem
from ptyrecon.physics.comparisons import FitCounts
from ptyrecon.physics.noise import NOISE_MODELS

# Several slices can settle on a wrong, wrapped object unless they start gently.
WARM_UP_EPOCHS = 3
# At a large batch that is too few steps. It then lasts for this many, or this share of the full-step epochs.
WARM_UP_STEPS = 60
MAX_WARM_UP_SHARE = 0.6
# On the first guess the Poisson loss overshoots, and a large batch leaves too few steps to recover.
FIRST_ROUGH_STEPS = 2
# A thick crystal keeps the gentle loss for this share of the full-step epochs.
ROUGH_SHARE = 0.8
LEAST_ROUGH_GAIN = 1.2
LEAST_ROUGH_COUNTS = 20  # in a bright pixel; with fewer, the amplitude loss is biased


# The slowest variations of the phase on a scan of so many RMS radii of the probe need a step of their own.
WIDE_SCAN_RADII = 20
# Each costs a pass over the frames. These are shares of the stage, the most useful first.
LONG_RANGE_AT = (0.7, 0.5, 0.9, 0.8, 0.3)
EPOCHS_PER_LONG_RANGE = 4  # after a coarse start, which has taken the first


class GradientEngine(StochasticEngine):
    object_velocity: Tensor  # like the object's real-split unknown
    depth_gain: Tensor  # on the host

    on_territory = ("object_velocity",)

    def __init__(self, stage: Stage, problem: Problem, updates_every_step: bool = False) -> None:
        model = problem.model
        super().__init__(stage, problem, shapes_to_reduce(problem), boldness=boldness_of(problem))
        source = problem.experiment.source
        if not (updates_every_step or "object_modes" in model.corrections):
            self.steps_per_update = steps_per_update(model.canvas, source.positions_m, problem.partition)
        grouping = Grouping.of(self.steps_per_update, MOMENTUM, has_penalty=bool(self.penalty))
        self.step_sizes.usual_steps = grouping.usual_steps
        self.coarse_phase = CoarsePhase(problem)
        self.register_buffer("object_velocity", torch.zeros_like(model.object.value))
        self.register_buffer("depth_gain", torch.tensor(1.0, dtype=torch.float64))
        self._is_bright = bright_level(problem.scan.light_frame.numpy()) > LEAST_ROUGH_COUNTS
        self._object_sums = ObjectSums(problem, self.sums)
        self._object_step = best_object_step(problem)(
            problem,
            self.step_sizes,
            self.coarse_phase,
            self._object_sums,
            self.object_velocity,
            grouping,
        )
        # A replayed step always reads the same memory.
        lanes = len(problem.partition.lanes_by_rank[problem.ranks.rank])
        self._rows = torch.zeros(lanes, dtype=torch.int64, device=problem.device)
        self._replay = Replay(recorder_for(problem), problem.warnings)

    def _is_warming_up(self, epoch: Epoch) -> bool:
        model = self.problem.model
        epochs: float = WARM_UP_EPOCHS
        if epoch.in_run == epoch.in_stage:  # a later stage must not begin it anew
            wanted = self.boldness * WARM_UP_STEPS / self.problem.partition.steps_per_epoch
            epochs = max(epochs, min(wanted, MAX_WARM_UP_SHARE * self.stage.full_step_epochs))
        return model.slices > 1 and model.began_blind and epoch.in_run < epochs

    def _is_rough(self, epoch: Epoch) -> bool:
        """Whether to take the amplitude loss, as the Poisson loss follows outliers while a fit is poor."""
        model = self.problem.model
        is_thick = float(self.depth_gain) > LEAST_ROUGH_GAIN
        is_early = epoch.in_run < ROUGH_SHARE * self.stage.full_step_epochs
        steps_done = epoch.in_run * self.problem.partition.steps_per_epoch
        is_first = model.began_blind and self.boldness > 0 and steps_done < FIRST_ROUGH_STEPS
        is_poor = model.began_empty and (is_first or (is_thick and is_early))
        return self._is_warming_up(epoch) or (is_poor and self._is_bright)

    def begin_epoch(self, epoch: Epoch) -> None:
        if epoch.in_stage == 0 and self.problem.model.is_continuous:
            # A GPU's sums have no fixed order, so each rank finds a slightly different gain.
            self.depth_gain.copy_(self.problem.ranks.from_each(depth_gain(self.problem))[0])
        super().begin_epoch(epoch)
        self.coarse_phase.measure(self.penalty, epoch.in_stage)

    def begin_steps(self) -> None:
        self.coarse_phase.prepare()
        has_moved = self._object_sums.begin_steps()
        self._object_step.prepare()
        if has_moved:
            gradients = self.gradients_into(self._object_sums.by_object)
            # That is a potential's own unknown, which spares a pass over the object.
            is_by_exponent = self.problem.kernel.gives_by_exponent and self.problem.model.object.is_unwrapped
            self._gradients = replace(gradients, running=frozenset({"object"}), is_by_exponent=is_by_exponent)
            changed = [unknown.value for unknown in self.problem.model.unknowns(self.stage.refine).values()]
            changed += [self.object_velocity, self.probe_velocity, self.pulls]
            self._replay.start_over(changed + self.sums.arrays() + self._object_sums.arrays())

    def compute_gradients(self, rows: Tensor, epoch: Epoch) -> FlatBuffer:
        is_gentle = self._is_rough(epoch) and self.stage.noise == "auto"
        noise = "amplitude" if is_gentle else self.noise_name()
        self.set_pace(epoch)
        self._rows[: len(rows)] = rows
        self.set_shares(epoch)
        if len(rows) == len(self._rows):
            self._replay(
                self._fit_rows, len(rows), noise, epoch.updates_object, given=self.corrections.moving
            )
        else:  # the few short batches that end an epoch would each need a graph of their own
            self._fit_rows(len(rows), noise, epoch.updates_object)
        return self._object_sums.to_reduce(epoch.updates_object)

    def _fit_rows(self, count: int, noise: str, updates_object: bool) -> None:
        problem = self.problem
        sums = self._object_sums
        batch = problem.batch(self._rows[:count])
        shared = problem.model.shared_values_with(sums.view.for_kernel())
        figures = problem.fitting_kernel.run(shared, [batch], FitCounts(NOISE_MODELS[noise]), self._gradients)
        self.note_batch(batch.rows, figures)
        self._object_step.add_light(batch.on_object_of(shared).corners)
        if updates_object:
            sums.complete_()
            if not self._gradients.is_by_exponent:
                sums.view.pull_back_(sums.by_object)

    def update(self, epoch: Epoch) -> None:
        is_split = self.problem.model.territory.is_split
        if epoch.updates_object and is_split:  # its messages cannot be replayed
            self._object_sums.deposit_()
            self._step_object(self._is_warming_up(epoch))
        steps_object = epoch.updates_object and not is_split
        given = (self.corrections.moving, float(self.depth_gain))
        self._replay(self._step_all, steps_object, self._is_warming_up(epoch), given=given)

    def _step_all(self, steps_object: bool, is_warming_up: bool) -> None:
        if steps_object:
            self._step_object(is_warming_up)
        self.update_shared()

    def _step_object(self, is_warming_up: bool) -> None:
        if "object" not in self.stage.refine:
            self._object_sums.clear_own_()
            return
        if self.penalty:
            self._object_step.add_penalty(self.penalty)
        self._object_step.take(is_warming_up, float(self.depth_gain))

    def finish_epoch(self, epoch: Epoch) -> Tensor:
        tally = super().finish_epoch(epoch)
        if "object" in self.stage.refine:
            pace = decay(self.stage, epoch.in_stage + 1)
            restrain_unseen_detail_(self.problem.model, pace)
            if self.problem.model.is_continuous:
                smooth_in_depth_(self.problem.model, pace)
            if self._has_loose_brightness:
                hold_brightness_(self.problem.model)
            if epoch.in_stage + 1 in self._long_range_epochs and self._has_free_long_range:
                step_smooth_phase_(self.problem, epoch.step_scale)
        self.move_jointly(epoch)
        return tally

    @property
    def _long_range_epochs(self) -> set[int]:
        epochs = self.stage.epochs
        count = epochs // EPOCHS_PER_LONG_RANGE if self.problem.model.began_coarse else None
        return {round(share * epochs) for share in LONG_RANGE_AT[:count]}

    @property
    def _has_loose_brightness(self) -> bool:
        """Only a penalty feels it."""
        is_gauge = "probe" in self.stage.refine and not self.problem.model.probe_is_hidden
        return bool(self.penalty) and is_gauge and self.problem.model.slices > 1

    @property
    def _has_free_long_range(self) -> bool:
        """Whether the scan is wide, and no bound, penalty or refined shift of the beam holds its phase."""
        experiment = self.problem.experiment
        scan_px = max(np.subtract(experiment.canvas.shape, experiment.canvas.window))
        is_wide = scan_px > WIDE_SCAN_RADII * probe_radius_px(self.problem.model)
        is_held = self.problem.model.object.is_unwrapped or self.penalty or "beam_shift" in self.stage.refine
        is_unseen = experiment.is_near or self.problem.model.probe_is_hidden
        return is_wide and not (is_held or is_unseen)

    def drop_momentum(self) -> None:
        super().drop_momentum()
        self.object_velocity.zero_()

    def step_report(self) -> dict[str, float]:
        return super().step_report() | {"object": float(self.step_sizes.object * self.step_sizes.pace)}
