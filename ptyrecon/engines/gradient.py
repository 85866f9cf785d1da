"""Stochastic gradient descent with momentum, preconditioned so that its steps need no tuning.

docs/gradient.md explains the constants.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ptyrecon.design.schema import Stage
from ptyrecon.engines.base import Engine, Epoch
from ptyrecon.engines.problem import Problem
from ptyrecon.engines.step_sizes import StepSizes
from ptyrecon.model.objects import PotentialObject
from ptyrecon.physics.kernel import Gradients
from ptyrecon.physics.noise import NOISE_MODELS

MOMENTUM = 0.8
WARM_UP_EPOCHS = 3
WARM_UP_SINK = 0.2
LOG_AMPLITUDE_STEP = 0.1


class SliceSteps(NamedTuple):
    """Factors on the step of what the slices share (divided among them), and of how they differ."""

    shared: float
    differing: float


COMPLEX_SLICES = SliceSteps(shared=0.8, differing=0.2)
POTENTIAL_SLICES = SliceSteps(shared=0.8, differing=0.5)
POTENTIAL_SLICES_WARMING_UP = SliceSteps(shared=0.1, differing=0.5)


def _nesterov_(unknown: Tensor, velocity: Tensor, step: Tensor) -> None:
    torch.add(step, velocity, alpha=MOMENTUM, out=velocity)
    unknown.sub_(step).sub_(velocity, alpha=MOMENTUM)


def _split(weights: Tensor, on_real: float, on_imaginary: float) -> Tensor:
    """(y, x, 2) factors for a real-split array."""
    return torch.stack([weights * on_real, weights * on_imaginary], -1)


class GradientEngine(Engine):
    object_velocity: Tensor  # like the object's real-split unknown
    probe_velocity: Tensor  # like the probe's

    def __init__(self, stage: Stage, problem: Problem) -> None:
        super().__init__(stage, problem)
        model = problem.model
        self.step_sizes = StepSizes(problem)
        self.register_buffer("object_velocity", torch.zeros_like(model.object.split))
        self.register_buffer("probe_velocity", torch.zeros_like(model.probe.split))
        shapes = {"object": model.object.split.shape, "probe": model.probe.split.shape}
        self._sums = problem.ranks.buffer(
            {**shapes, "light": model.canvas.shape, "tally": (4,)}, problem.dtype
        )
        self._gradients = Gradients(*(torch.view_as_complex(self._sums[name]) for name in shapes))

    def begin_epoch(self, epoch: Epoch) -> None:
        self.step_sizes.set_for(self.stage, epoch)

    def step(self, rows: Tensor, epoch: Epoch) -> Tensor:
        model = self.problem.model
        # Several slices can settle on a wrong, wrapped object unless they start gently.
        is_warming_up = model.slices > 1 and model.began_empty and epoch.in_run < WARM_UP_EPOCHS
        noise = self.stage.noise
        if noise == "auto":
            noise = "poisson" if self.problem.scan.is_counts and not is_warming_up else "amplitude"
        self._measure(rows, noise)
        self.problem.ranks.exchange(self._sums)
        self._update(is_warming_up)
        return self._sums["tally"]

    def _measure(self, rows: Tensor, noise: str) -> None:
        """Fill the flat buffer from this rank's frames."""
        model, kernel, sums = self.problem.model, self.problem.kernel, self._sums
        batch, transmission = self.problem.batch(rows), model.object.transmission()
        sums["tally"][:3] = kernel.loss_and_gradients(
            transmission, model.probe.value, batch, NOISE_MODELS[noise], self._gradients
        )
        sums["tally"][3].fill_(len(batch))
        model.object.pull_back_(self._gradients.transmission, transmission)
        patches = kernel.patches(batch.corners, transmission)
        patches.scatter(model.probe.intensity().expand(len(batch), -1, -1), sums["light"].zero_())

    def _update(self, is_warming_up: bool) -> None:
        model = self.problem.model
        if "object" in self.stage.refine:
            step = self._object_step(is_warming_up)
            if is_warming_up and isinstance(model.object, PotentialObject):
                self._sink(step)
            _nesterov_(model.object.split, self.object_velocity, step)
            model.object.constrain_()
        if "probe" in self.stage.refine:
            _nesterov_(
                model.probe.split, self.probe_velocity, self._sums["probe"].mul_(self.step_sizes.probe)
            )

    def _object_step(self, is_warming_up: bool) -> Tensor:
        """(slices, y, x, 2), made in the place of the summed gradient."""
        model, gradient = self.problem.model, self._sums["object"]
        weights = self.step_sizes.for_pixels(self._sums["light"])
        if isinstance(model.object, PotentialObject):
            factors = POTENTIAL_SLICES_WARMING_UP if is_warming_up else POTENTIAL_SLICES
            # Absorption is weak, and runs away if the slices may trade it among themselves.
            real_shared, real_differing = LOG_AMPLITUDE_STEP, 0.0
        else:
            factors, real_shared, real_differing = COMPLEX_SLICES, 1.0, 1.0
        if model.slices == 1:
            return gradient.mul_(_split(weights, real_shared, 1))
        shared = _split(weights * (factors.shared / model.slices), real_shared, 1)
        differing = _split(weights * factors.differing, real_differing, 1)
        return torch.addcmul(gradient.mean(0).mul_(shared - differing), gradient, differing, out=gradient)

    def _sink(self, step: Tensor) -> None:
        """Lower each slice's phase by a share of its RMS step. The frames do not see that offset, but it
        keeps the space between atoms at zero, where the bound stops them from turning into holes.
        """
        light = self.step_sizes.usual_light
        rms_rad = ((step[..., 1].square() * light).sum((1, 2), keepdim=True) / light.sum()).sqrt()
        self.problem.model.object.split[..., 1].sub_(rms_rad, alpha=WARM_UP_SINK)
