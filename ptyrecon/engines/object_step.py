"""The gradient engine's step on the object, in plain torch."""

import torch
from torch import Tensor

from ptyrecon.engines.grouping import Grouping
from ptyrecon.engines.momentum import nesterov_
from ptyrecon.engines.object_sums import ObjectSums
from ptyrecon.engines.preconditioners.coarse_phase import CoarsePhase
from ptyrecon.engines.preconditioners.slice_steps import slice_steps
from ptyrecon.engines.preconditioners.step_sizes import StepSizes
from ptyrecon.engines.priors.regularizers import Penalty
from ptyrecon.model.light import ILLUMINATION_FLOOR
from ptyrecon.model.problem import Problem
from ptyrecon.physics.patches import patches_for

# While a potential warms up, each slice's phase sinks by this share of its RMS step. The frames do not see
# that offset, but it keeps the space between atoms at zero, where the bound stops atoms turning into holes.
WARM_UP_SINK = 0.2


class ObjectStep:
    """Its methods run on all ranks together, each on its own territory."""

    _gradient: Tensor  # (slices, y, x, 2)
    _light: Tensor  # (y, x)

    def __init__(
        self,
        problem: Problem,
        sizes: StepSizes,
        coarse: CoarsePhase,
        sums: ObjectSums,
        velocity: Tensor,
        grouping: Grouping,
    ) -> None:
        self._object = problem.model.object
        self._territory = problem.model.territory
        self._sizes = sizes
        self._coarse = coarse
        self._sums = sums
        self._velocity = velocity
        self._momentum = grouping.momentum
        self._gain = grouping.gain
        self._program = problem.program
        # Scalars that hold for an epoch.
        self._brightest_usual = problem.experiment.zeros()
        self._total_usual = problem.experiment.zeros()
        self._floor = problem.experiment.zeros()

    def prepare(self) -> None:
        """Once the epoch's step sizes are set, and the sums have their place."""
        self._gradient, self._light = self._sums.own()
        self._brightest_usual.copy_(self._territory.largest(self._sizes.usual_light.max()))
        self._total_usual.copy_(self._territory.total(self._sizes.usual_light.sum()))
        # A share of the batch's brightest light. That is estimated, to spare an all-reduce.
        torch.mul(self._brightest_usual + self._sizes.intensity.max(), ILLUMINATION_FLOOR, out=self._floor)

    def add_light(self, corners: Tensor) -> None:
        light = self._sums.light
        intensity = self._sizes.intensity
        patches = patches_for(corners, (intensity.shape[0], intensity.shape[1]), light)
        patches.scatter(intensity.expand(len(corners), -1, -1), light)

    def add_penalty(self, penalty: Penalty) -> None:
        light = self._sizes.usual_light + ILLUMINATION_FLOOR * self._brightest_usual
        penalty.add_gradient_(self._object.value, light, self._gradient, self._territory)

    def _size(self) -> Tensor:
        return self._gain * self._sizes.object * self._sizes.pace

    def take(self, is_warming_up: bool, depth_gain: float = 1.0) -> None:
        """Use up the sums, and leave the view up to date."""
        usual = self._sizes.usual_light
        # This batch's light keeps a rarely lit pixel from leaping. But it also weighs a frame's bright middle
        # less than its rim, so the fit would miss the likelihood's peak. It therefore fades with the steps.
        light = torch.maximum(self._sizes.pace * self._light, usual)
        weights = self._size() / (light + self._floor)
        step = self._coarse.step_from_(
            self._gradient, weights, slice_steps(self._object, is_warming_up, depth_gain)
        )
        if is_warming_up and self._object.is_unwrapped:
            self._sink((step[..., 1].square() * usual).sum(2))
        nesterov_(self._object.value, self._velocity, step, self._momentum)
        self._object.project_()
        self._sums.clear_own_()
        self._sums.view.refresh_()

    def _sink(self, lit_squares: Tensor) -> None:
        rms_rad = (
            (self._territory.total(lit_squares.sum(1)) / self._total_usual).sqrt().to(self._gradient.dtype)
        )
        self._object.phase_rad().sub_(rms_rad[:, None, None], alpha=WARM_UP_SINK)
