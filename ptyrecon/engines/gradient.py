"""Stochastic gradient descent with momentum, preconditioned so that its steps need no tuning.

A step is the gradient over the curvature that the loss would have if each unknown were alone. That makes
it independent of dose, probe size and batch size. docs/gradient.md gives the reasons for the constants.
"""

from functools import partial

import torch
from torch import Tensor

from ptyrecon.design.schema import Stage
from ptyrecon.engines.base import Engine
from ptyrecon.engines.illumination import mean_illumination
from ptyrecon.engines.problem import Problem
from ptyrecon.engines.replay import Replay
from ptyrecon.model.objects import PotentialObject
from ptyrecon.physics.kernel import Gradients
from ptyrecon.physics.noise import NOISE_MODELS
from ptyrecon.physics.optics import power

MOMENTUM = 0.8
OBJECT_STEP = 0.5
PROBE_STEP = 0.3
LAST_EPOCH_STEP = 0.1
ILLUMINATION_FLOOR = 0.05
HALF_STEP_SIGNAL_TO_NOISE = 4.0
MIN_NOISE_DAMPING = 0.03
SLICE_MEAN_STEP = 0.3
SLICE_DIFFERENCE_STEP = 0.5
LOG_AMPLITUDE_STEP = 0.1
PHASE_SINK = 0.2
AMPLITUDE_EPOCHS = 3
PEXP = 0.5
Q = 0
CDIFF = 0.5


class GradientEngine(Engine):
    object_velocity: Tensor  # like the object's real-split unknown
    probe_velocity: Tensor  # like the probe's
    batch_light: Tensor  # (object y, object x): what a full batch deposits on average
    object_step: Tensor  # scalars, which stay fixed for an epoch
    probe_step: Tensor

    def __init__(self, stage: Stage, problem: Problem) -> None:
        super().__init__(stage, problem)
        model = problem.model
        self.register_buffer("object_velocity", torch.zeros_like(model.object.split))
        self.register_buffer("probe_velocity", torch.zeros_like(model.probe.split))
        self.register_buffer("batch_light", model.probe.split.new_zeros(model.canvas.shape))
        self.register_buffer("object_step", model.probe.split.new_zeros(()))
        self.register_buffer("probe_step", model.probe.split.new_zeros(()))

        shapes = {"object": model.object.split.shape, "probe": model.probe.split.shape, "light": model.canvas.shape}
        self._sums = problem.ranks.buffer({**shapes, "tally": (4,)}, problem.dtype)
        self._gradients = Gradients(*(torch.view_as_complex(self._sums[name]) for name in ("object", "probe")))
        self._measurements: dict[tuple[str, int], tuple[Tensor, Replay]] = {}  # by noise model and batch size
        self._replay_update = Replay(self._update, problem.device)
        self._noise = "amplitude"

    def noise_in(self, epoch: int) -> str:
        if self.stage.noise != "auto":
            return self.stage.noise
        return "poisson" if self.problem.scan.is_counts and epoch >= AMPLITUDE_EPOCHS else "amplitude"

    def begin_epoch(self, epoch_in_stage: int, step_scale: float) -> None:
        stage, model, partition = self.stage, self.problem.model, self.problem.partition
        self._noise = self.noise_in(epoch_in_stage)
        frames = min(partition.global_batch_size, partition.frames_per_epoch)
        intensity = power(model.probe.waves()).sum(0)
        light = self.batch_light.copy_(frames * mean_illumination(self.problem, intensity))
        transmitted = (power(model.object.transmission()).prod(0) * light).sum() / light.sum()
        overlap = (light.square().sum() / light.sum()) / (intensity.square().sum() / intensity.sum())
        damping = torch.ones_like(overlap)
        if self.problem.scan.is_counts:
            signal_to_noise = max(0, self.problem.scan.variance_over_mean - 1) * overlap.clamp(min=1)
            damping = (signal_to_noise / (signal_to_noise + HALF_STEP_SIGNAL_TO_NOISE)).clamp(min=MIN_NOISE_DAMPING)
        decay = max(0, epoch_in_stage + 1 - stage.full_step_epochs) / max(1, stage.epochs - stage.full_step_epochs)
        scale = step_scale * LAST_EPOCH_STEP**decay / 2
        slices = len(model.object.split)
        others = 1 if isinstance(model.object, PotentialObject) else (slices - 1) / slices
        self.object_step.copy_(scale * OBJECT_STEP * stage.lr.object * damping / transmitted**others)
        self.probe_step.copy_(scale * PROBE_STEP * stage.lr.probe * damping**PEXP / (frames * transmitted))

    def step(self, rows: Tensor) -> Tensor:
        key = (self._noise, len(rows))
        if key not in self._measurements:
            held = torch.empty_like(rows)
            self._measurements[key] = held, Replay(partial(self._measure, held, self._noise), self.problem.device)
        held, measure = self._measurements[key]
        held.copy_(rows)
        measure()
        self.problem.ranks.exchange(self._sums)
        self._replay_update()
        return self._sums["tally"]

    def _measure(self, rows: Tensor, noise: str) -> None:
        model, kernel, sums = self.problem.model, self.problem.kernel, self._sums
        batch, transmission = self.problem.batch(rows), model.object.transmission()
        sums["tally"][:3] = kernel.loss_and_gradients(
            transmission, model.probe.value, batch, NOISE_MODELS[noise], self._gradients
        )
        sums["tally"][3].fill_(len(batch))
        model.object.pull_back_(self._gradients.transmission, transmission)
        intensity = power(model.probe.waves()).sum(0)
        kernel.patches(batch.corners, transmission).scatter(intensity.expand(len(batch), -1, -1), sums["light"].zero_())

    def _update(self) -> None:
        model = self.problem.model
        if "object" in self.stage.refine:
            light = torch.maximum(self._sums["light"], self.batch_light)
            weights = self.object_step / light.add_(light.max(), alpha=ILLUMINATION_FLOOR)
            step = self._sums["object"].mul_(torch.stack([weights, weights], -1))
            is_potential = isinstance(model.object, PotentialObject)
            if len(step) > 1:
                mean = step.mean(0)
                step.sub_(mean).mul_(SLICE_DIFFERENCE_STEP if is_potential else CDIFF)
                if is_potential:
                    step[..., 0] = 0
                step.add_(mean, alpha=SLICE_MEAN_STEP / len(step))
            if is_potential:
                step[..., 0] *= LOG_AMPLITUDE_STEP
                if len(step) > 1:
                    model.object.split[..., 1].sub_(PHASE_SINK * (1 if not Q else (1 - ((model.object.split[..., 1] == 0) * self.batch_light).sum((1, 2), keepdim=True) / self.batch_light.sum() / Q).clamp(min=0)) * ((step[..., 1].square() * self.batch_light).sum((1, 2), keepdim=True) / self.batch_light.sum()).sqrt())
            _nesterov_(model.object.split, self.object_velocity, step)
            model.object.constrain_()
        if "probe" in self.stage.refine:
            _nesterov_(model.probe.split, self.probe_velocity, self._sums["probe"].mul_(self.probe_step))


def _nesterov_(unknown: Tensor, velocity: Tensor, step: Tensor) -> None:
    torch.add(step, velocity, alpha=MOMENTUM, out=velocity)
    unknown.sub_(step).sub_(velocity, alpha=MOMENTUM)
