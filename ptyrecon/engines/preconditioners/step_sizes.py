"""The gradient engine's step sizes, which follow from the light on the object and the noise in the frames.

A step is a fraction of the gradient over the curvature that the loss would have if each unknown were alone.
That makes it independent of the dose, the probe and the batch size. docs/gradient.md explains the constants.
"""

import torch
from torch import Tensor, nn

from ptyrecon.design.stages import Stage
from ptyrecon.engines.base import Epoch
from ptyrecon.model.light import brightest_beam, dimming, mean_illumination, transmitted_share
from ptyrecon.model.problem import Problem

# Momentum carries a step on long after its frames are gone. That is safe only where other frames check it, so
# steps grow from the first number to the second with a batch's overlap, or for the probe with its size.
OBJECT_STEPS, HALF_WAY_OVERLAP = (0.2, 0.9), 2.0
PROBE_STEPS, HALF_WAY_FRAMES = (0.0, 0.9), 5.0
SLICED_OBJECT_STEP = 0.55
NEAR_FIELD_STEP = 0.5
LAST_STEP = 0.02
MAX_DECAY_POWER = 4
HALF_STEP_SIGNAL_TO_NOISE = 1.5
MIN_NOISE_DAMPING = 0.1
HIDDEN_DAMPING = 3.0


def decay(stage: Stage, epochs_done: float) -> float:
    """1 until `decay_epochs`, then falling to `LAST_STEP`, with a long, low tail if there is time."""
    shrinking_epochs = max(1, stage.epochs - stage.full_step_epochs)
    left = 1 - min(1, max(0, epochs_done - stage.full_step_epochs) / shrinking_epochs)
    return LAST_STEP + (1 - LAST_STEP) * left ** min(shrinking_epochs, MAX_DECAY_POWER)


def _grown(steps: tuple[float, float], size: Tensor | int, half_way: float) -> Tensor | float:
    return steps[0] + (steps[1] - steps[0]) * size / (size + half_way)


class StepSizes(nn.Module):
    """Set once an epoch. They are tensors, so that setting them never waits for a GPU."""

    usual_light: Tensor  # (object y, object x): what a full batch deposits on average
    object: Tensor  # a scalar, still to be divided by the light
    probe: Tensor  # a scalar
    pace: Tensor  # a scalar on both, which changes with every step
    intensity: Tensor  # (y, x), of the probe in whichever slice is brightest

    def __init__(self, problem: Problem, stiffness: float = 0.0) -> None:
        """`stiffness` is the curvature that regularisers add, over the light."""
        super().__init__()
        self._problem, self._stiffness = problem, stiffness
        canvas = problem.model.canvas
        for name, shape in {
            "usual_light": canvas.shape,
            "intensity": canvas.window,
            "object": (),
            "probe": (),
            "pace": (),
        }.items():
            self.register_buffer(name, torch.zeros(shape, dtype=problem.dtype, device=problem.device))

    def _overlap(self) -> Tensor:
        """How many of a batch's frames light a typical pixel."""
        light, intensity = self.usual_light, self._problem.model.probe.intensity()
        return (light / light.sum() * light).sum() / (intensity / intensity.sum() * intensity).sum()

    def _noise_damping(self, overlap: Tensor) -> Tensor:
        """Below 1 where the frames of a step differ more by their shot noise than by what they saw."""
        scan = self._problem.scan
        if not scan.is_counts:
            return torch.ones_like(overlap)
        signal_to_noise = max(0, scan.variance_over_mean - 1) * overlap.clamp(min=1)
        return (signal_to_noise / (signal_to_noise + HALF_STEP_SIGNAL_TO_NOISE)).clamp(min=MIN_NOISE_DAMPING)

    def set_for(self, stage: Stage, epoch: Epoch) -> None:
        model, partition = self._problem.model, self._problem.partition
        # A short last batch is not scaled up, so every frame has the same weight.
        frames = min(partition.global_batch_size, partition.frames_per_epoch)
        light = self.usual_light.copy_(frames * mean_illumination(self._problem))
        transmitted = transmitted_share(self._problem, light)
        self.intensity.copy_(brightest_beam(self._problem))
        damping = self._noise_damping(overlap := self._overlap())
        on_object = (
            _grown(OBJECT_STEPS, overlap, HALF_WAY_OVERLAP) if model.slices == 1 else SLICED_OBJECT_STEP
        )
        on_probe = _grown(PROBE_STEPS, frames, HALF_WAY_FRAMES)
        scale = epoch.step_scale / 2  # the curvature of |z|² is 2
        scale *= 1 if self._problem.optics.near_distance_m is None else NEAR_FIELD_STEP
        curvature = dimming(self._problem, transmitted) + self._stiffness / 2
        if model.background is not None:  # detail that it hides would keep the noise of long steps
            is_hidden = 2 * model.background > self._problem.scan.mean_frame.to(light)
            curvature = curvature * (1 + HIDDEN_DAMPING * is_hidden.to(light).mean())
        self.object.copy_(scale * on_object * stage.lr.object * damping / curvature)
        self.probe.copy_(scale * on_probe * stage.lr.probe * damping.sqrt() / (frames * transmitted))
