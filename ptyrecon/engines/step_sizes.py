"""The gradient engine's step sizes, which follow from the light on the object and the noise in the frames.

A step is a fraction of the gradient over the curvature that the loss would have if each unknown were alone.
That makes it independent of the dose, the probe and the batch size. docs/gradient.md explains the constants.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ptyrecon.design.schema import Stage
from ptyrecon.engines.base import Epoch
from ptyrecon.engines.problem import Problem
from ptyrecon.model.objects import PotentialObject
from ptyrecon.physics.optics import power

OBJECT_STEP = 0.5
PROBE_STEP = 0.3
LAST_EPOCH_STEP = 0.1
ILLUMINATION_FLOOR = 0.05
HALF_STEP_SIGNAL_TO_NOISE = 1.5
MIN_NOISE_DAMPING = 0.1


def decay(stage: Stage, epoch_in_stage: int) -> float:
    """1 until `decay_epochs`, then falling by a constant factor an epoch."""
    shrinking_epochs = max(1, stage.epochs - stage.full_step_epochs)
    return LAST_EPOCH_STEP ** (max(0, epoch_in_stage + 1 - stage.full_step_epochs) / shrinking_epochs)


def mean_illumination(problem: Problem, intensity: Tensor) -> Tensor:
    """(object y, object x): the probe's (y, x) intensity, averaged over the training positions.

    Every rank knows all positions, so this convolution needs no communication.
    """
    canvas = problem.model.canvas
    corners, _ = canvas.locate(problem.model.positions_m[problem.partition.training])
    visits = np.bincount(corners @ (canvas.shape[1], 1), minlength=math.prod(canvas.shape))
    weights = torch.from_numpy(visits.reshape(canvas.shape) / len(corners)).to(intensity)
    spectrum = torch.fft.rfft2(weights) * torch.fft.rfft2(intensity, s=canvas.shape)
    return torch.fft.irfft2(spectrum, s=canvas.shape).clamp_(min=0)


class StepSizes(nn.Module):
    """Fixed for an epoch. They are tensors, so that setting them never waits for a GPU."""

    usual_light: Tensor  # (object y, object x): what a full batch deposits on average
    object: Tensor  # a scalar, still to be divided by the light
    probe: Tensor  # a scalar

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self._problem = problem
        for name, shape in (("usual_light", problem.model.canvas.shape), ("object", ()), ("probe", ())):
            self.register_buffer(name, torch.zeros(shape, dtype=problem.dtype, device=problem.device))

    def _noise_damping(self, intensity: Tensor) -> Tensor:
        """Below 1 where the frames of a step differ more by their shot noise than by what they saw."""
        scan, light = self._problem.scan, self.usual_light
        if not scan.is_counts:
            return light.new_ones(())
        frames_per_pixel = (light / light.sum() * light).sum() / (
            intensity / intensity.sum() * intensity
        ).sum()
        signal_to_noise = max(0, scan.variance_over_mean - 1) * frames_per_pixel.clamp(min=1)
        return (signal_to_noise / (signal_to_noise + HALF_STEP_SIGNAL_TO_NOISE)).clamp(min=MIN_NOISE_DAMPING)

    def set_for(self, stage: Stage, epoch: Epoch) -> None:
        model, partition = self._problem.model, self._problem.partition
        # A short last batch is not scaled up, so every frame has the same weight.
        frames = min(partition.global_batch_size, partition.frames_per_epoch)
        intensity = model.probe.intensity()
        light = self.usual_light.copy_(frames * mean_illumination(self._problem, intensity))
        transmitted = (power(model.object.transmission()).prod(0) * light).sum() / light.sum()
        # A slice's own transmission dims the effect of its exponent, but not that of its value.
        dimming = (
            transmitted
            if isinstance(model.object, PotentialObject)
            else transmitted ** (1 - 1 / model.slices)
        )
        damping = self._noise_damping(intensity)
        scale = epoch.step_scale * decay(stage, epoch.in_stage) / 2  # the curvature of |z|² is 2
        self.object.copy_(scale * OBJECT_STEP * stage.lr.object * damping / dimming)
        self.probe.copy_(scale * PROBE_STEP * stage.lr.probe * damping.sqrt() / (frames * transmitted))

    def for_pixels(self, batch_light: Tensor) -> Tensor:
        """(object y, object x) steps, given the light that this batch deposited."""
        light = torch.maximum(batch_light, self.usual_light)
        return self.object / light.add_(light.max(), alpha=ILLUMINATION_FLOOR)
