"""The gradient engine's step on the object: in plain torch, and the same in compiled passes."""

import torch
from torch import Tensor

from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.engines.preconditioners.coarse_phase import CoarsePhase
from ptyrecon.engines.preconditioners.slice_steps import slice_steps
from ptyrecon.engines.preconditioners.step_sizes import StepSizes
from ptyrecon.engines.stochastic import MOMENTUM, nesterov_
from ptyrecon.kernels.cpu import update
from ptyrecon.kernels.cpu.library import why_not_compiled
from ptyrecon.model.light import ILLUMINATION_FLOOR, floored
from ptyrecon.model.objects import Object
from ptyrecon.model.problem import Problem
from ptyrecon.physics.patches import patches_for

# While a potential warms up, each slice's phase sinks by this share of its RMS step. The frames do not see
# that offset, but it keeps the space between atoms at zero, where the bound stops atoms turning into holes.
WARM_UP_SINK = 0.2


class ObjectStep:
    def __init__(
        self, specimen: Object, sizes: StepSizes, coarse: CoarsePhase, sums: FlatBuffer, velocity: Tensor
    ) -> None:
        """A step uses up the "object" and "light" of `sums`."""
        self._object = specimen
        self._sizes = sizes
        self._coarse = coarse
        self._gradient = sums["object"]  # (slices, y, x, 2)
        self._light = sums["light"]  # (y, x)
        self._velocity = velocity

    def note_light(self, corners: Tensor) -> None:
        intensity = self._sizes.intensity
        patches = patches_for(corners, (intensity.shape[0], intensity.shape[1]), self._light)
        patches.scatter(intensity.expand(len(corners), -1, -1), self._light.zero_())

    def take(self, is_warming_up: bool, depth_gain: float = 1.0) -> None:
        usual = self._sizes.usual_light
        # The larger of this batch's light and the usual, so that a rarely lit pixel takes no leap.
        weights = self._sizes.object * self._sizes.pace / floored(torch.maximum(self._light, usual))
        step = self._coarse.step_from_(
            self._gradient, weights, slice_steps(self._object, is_warming_up, depth_gain)
        )
        if is_warming_up and self._object.is_unwrapped:
            self._sink((step[..., 1].square() * usual).sum(2))
        nesterov_(self._object.value, self._velocity, step)
        self._object.project_()

    def _sink(self, lit_squares: Tensor) -> None:
        rms_rad = (lit_squares.sum(1) / self._sizes.usual_light.sum()).sqrt().to(self._gradient.dtype)
        self._object.phase_rad().sub_(rms_rad[:, None, None], alpha=WARM_UP_SINK)


class CompiledObjectStep(ObjectStep):
    def __init__(
        self, specimen: Object, sizes: StepSizes, coarse: CoarsePhase, sums: FlatBuffer, velocity: Tensor
    ) -> None:
        super().__init__(specimen, sizes, coarse, sums, velocity)
        self._passes = update.CompiledUpdate(
            is_potential=specimen.kind == "potential",
            floor_share=ILLUMINATION_FLOOR,
            momentum=MOMENTUM,
            unknown=specimen.value,
            gradient=self._gradient,
            light=self._light,
            usual_light=sizes.usual_light,
            velocity=velocity,
        )

    def note_light(self, corners: Tensor) -> None:
        update.add_windows_(self._light.zero_(), self._sizes.intensity, corners)

    def take(self, is_warming_up: bool, depth_gain: float = 1.0) -> None:
        shared, differing = slice_steps(self._object, is_warming_up, depth_gain).by_part(len(self._gradient))
        weights, by_phase, power = self._passes.weigh(float(self._sizes.object) * float(self._sizes.pace))
        boost_rad = self._coarse.boost_rad(by_phase / power.clamp(min=1), weights * shared[1])
        is_sinking = is_warming_up and self._object.is_unwrapped
        lit_squares = self._passes.step(boost_rad, shared, differing, is_clamped=not is_sinking)
        if is_sinking:
            self._sink(lit_squares)
            self._object.project_()


def best_object_step(problem: Problem) -> type[ObjectStep]:
    is_served = problem.device.type == "cpu" and problem.model.canvas.shape[1] <= update.MAX_WIDTH_PX
    return CompiledObjectStep if is_served and why_not_compiled(problem.dtype) is None else ObjectStep
