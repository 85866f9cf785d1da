"""How a step on the object is divided among its slices."""

from typing import NamedTuple

import torch
from torch import Tensor

from ptyrecon.model.objects import Object


class SliceSteps(NamedTuple):
    shared: float  # the factor on the step of what the slices share, which is divided among them
    differing: float  # on that of how they differ, which the frames see only weakly
    most_differing: float  # the cap on those steps' sum, since thin slices all answer to the same residual
    real_shared: float = 1.0  # further factors on the unknown's real part
    real_differing: float = 1.0

    def by_part(self, slices: int) -> tuple[tuple[float, float], tuple[float, float]]:
        """The (real, imaginary) factors on the slices' mean gradient, and on each one's difference."""
        if slices == 1:
            return (self.real_shared, 1.0), (0.0, 0.0)
        shared = self.shared / slices
        differing = min(self.differing, self.most_differing / slices)
        return (shared * self.real_shared, shared), (differing * self.real_differing, differing)


_COMPLEX = SliceSteps(shared=0.8, differing=0.3, most_differing=1.1)
# Absorption is weak in a potential, and runs away if the slices may trade it among themselves.
_POTENTIAL = SliceSteps(shared=0.8, differing=0.5, most_differing=3.0, real_shared=0.1, real_differing=0.0)
STEPS = {"complex": _COMPLEX, "potential": _POTENTIAL}
WARM_UP_STEPS = {
    # A spot that all slices darken at once has too little gradient ever to recover.
    "complex": SliceSteps(shared=0.4, differing=0.15, most_differing=0.55),
    "potential": _POTENTIAL._replace(shared=0.1),
}


def slice_steps(specimen: Object, is_warming_up: bool = False, depth_gain: float = 1.0) -> SliceSteps:
    """`depth_gain` lengthens only the steps of the phase that the slices share."""
    steps = (WARM_UP_STEPS if is_warming_up else STEPS)[specimen.kind]
    return steps._replace(shared=steps.shared * depth_gain, real_shared=steps.real_shared / depth_gain)


def weigh_slices_(gradient: Tensor, weights: Tensor, factors: SliceSteps) -> Tensor:
    """Turn a (slices, y, x, 2) gradient into a step, given the (y, x) weights that one slice would have."""
    shared, differing = (
        torch.stack([weights * real, weights * imaginary], -1)
        for real, imaginary in factors.by_part(len(gradient))
    )
    if len(gradient) == 1:
        return gradient.mul_(shared)
    return torch.addcmul(gradient.mean(0).mul_(shared - differing), gradient, differing, out=gradient)
