"""The gradient engine's step sizes, which follow from the light on the object and the noise in the frames.

A step is a fraction of the gradient over the curvature that the loss would have if each unknown were alone.
That makes it independent of the dose, the probe and the batch size.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ptyrecon.design.stages import Stage
from ptyrecon.engines.base import Epoch
from ptyrecon.model.light import brightest_beam, mean_illumination, transmitted_share
from ptyrecon.model.problem import Problem
from ptyrecon.model.unknown import Stateful


class GrowingStep(NamedTuple):
    """Momentum is stable only when several frames of a batch overlap, so the step grows with their number."""

    alone: float
    among_many: float
    half_way: float

    def at(self, frames: Tensor | int) -> Tensor | float:
        return self.alone + (self.among_many - self.alone) * frames / (frames + self.half_way)


OBJECT_STEP = GrowingStep(alone=0.2, among_many=0.9, half_way=2.0)  # by the frames of a batch that overlap
PROBE_STEP = GrowingStep(alone=0.0, among_many=0.9, half_way=5.0)  # by the frames of a batch
SLICED_OBJECT_STEP = 0.55
NEAR_FIELD_STEP = 0.5  # there the detector sees nearly all of a change, and not about half
LAST_STEP = 0.02
MAX_DECAY_POWER = 4
# At a low dose full steps would mostly fit noise, so they halve at this ratio.
HALF_STEP_SIGNAL_TO_NOISE = 1.5
MIN_NOISE_DAMPING = 0.1
RELAXING_STEPS = 15
# Fine detail that a background outshines is barely fitted, so it would keep the noise of long steps.
OUTSHONE_DAMPING = 3.0


def decay(stage: Stage, epochs_done: float, power_per_epoch: float = 1.0) -> float:
    """1 until `decay_epochs`, then falling to `LAST_STEP`, with a long, low tail if there is time."""
    shrinking_epochs = max(1, stage.epochs - stage.full_step_epochs)
    left = 1 - min(1, max(0, epochs_done - stage.full_step_epochs) / shrinking_epochs)
    return LAST_STEP + (1 - LAST_STEP) * left ** min(shrinking_epochs * power_per_epoch, MAX_DECAY_POWER)


class StepSizes(Stateful):
    """Set once an epoch. They are tensors, so that a GPU's recorded steps serve in every epoch."""

    usual_light: Tensor  # (y, x) on the territory: what `usual_steps` full batches deposit on average
    intensity: Tensor  # (y, x), of the probe in whichever slice is brightest
    object: Tensor  # a scalar, still to be divided by the light
    probe: Tensor  # a scalar
    pace: Tensor  # a scalar on both, which changes with every step

    on_territory = ("usual_light",)

    def __init__(self, problem: Problem, stiffness: float, boldness: float) -> None:
        """`stiffness` is the curvature that regularisers add, over the light."""
        super().__init__()
        self._problem = problem
        self._stiffness = stiffness
        self._boldness = boldness
        self.usual_steps = 1.0  # see `Grouping`
        experiment = problem.experiment
        self.register_buffer("usual_light", experiment.zeros(*problem.model.territory.own.shape))
        self.register_buffer("intensity", experiment.zeros(*experiment.canvas.window))
        for name in ("object", "probe", "pace"):
            self.register_buffer(name, experiment.zeros())

    def _overlap(self) -> Tensor:
        """How many of a batch's frames light a typical pixel. It is on the host."""
        model = self._problem.model
        shares = self.usual_light / model.territory.total(self.usual_light.sum())
        typical_light = model.territory.total(shares.mul_(self.usual_light).sum()).cpu() / self.usual_steps
        intensity = model.probe.intensity().cpu()
        return typical_light / (intensity / intensity.sum() * intensity).sum()

    def _noise_damping(self, overlap: Tensor) -> Tensor:
        """Below 1 where the frames of a step differ more by their shot noise than by what they saw."""
        scan = self._problem.scan
        if not scan.is_counts:
            return torch.ones_like(overlap)
        signal_to_noise = max(0, scan.variance_over_mean - 1) * overlap.clamp(min=1)
        return (signal_to_noise / (signal_to_noise + HALF_STEP_SIGNAL_TO_NOISE)).clamp(min=MIN_NOISE_DAMPING)

    def relaxation(self, stage: Stage, epoch: Epoch) -> float:
        """How far the object gets towards its balance within this epoch, where 1 is usual."""
        steps = min(1, self._problem.partition.steps_per_epoch / RELAXING_STEPS)
        damping = float(self._noise_damping(self._overlap()))
        return min(1, stage.lr.object) * steps * damping * decay(stage, epoch.in_stage + 0.5)

    def set_for(self, stage: Stage, epoch: Epoch) -> None:
        model = self._problem.model
        partition = self._problem.partition
        # A short last batch is not scaled up, so every frame has the same weight.
        frames = min(partition.global_batch_size, partition.frames_per_epoch)
        torch.mul(mean_illumination(model), frames * self.usual_steps, out=self.usual_light)
        self.intensity.copy_(brightest_beam(model))
        transmitted = transmitted_share(model, self.usual_light).cpu()
        overlap = self._overlap()
        damping = self._noise_damping(overlap)
        scale = epoch.step_scale / 2  # the curvature of |z|² is 2
        if model.experiment.is_near:
            scale *= NEAR_FIELD_STEP

        curvature = model.object.curvature_factor(transmitted) + self._stiffness / 2
        background = model.shared_values_with({}).get("background")  # or a floor for read noise
        if background is not None:
            is_outshone = 2 * background > model.experiment.scan.mean_frame.to(background)
            curvature = curvature * (1 + OUTSHONE_DAMPING * float(is_outshone.double().mean()))
        on_object = torch.as_tensor(OBJECT_STEP.at(overlap))
        if model.slices > 1:  # whose steps grow with the overlap only in a large batch
            on_object = SLICED_OBJECT_STEP + self._boldness * (on_object - SLICED_OBJECT_STEP).clamp(min=0)
        self.object.copy_(scale * on_object * stage.lr.object * damping / curvature)
        on_probe = 0 if model.probe_is_hidden else PROBE_STEP.at(frames)
        self.probe.copy_(scale * on_probe * stage.lr.probe * damping.sqrt() / (frames * transmitted))
