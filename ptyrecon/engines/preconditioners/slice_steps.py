"""How a step on the object is divided among its slices. docs/gradient.md explains the constants."""

from typing import NamedTuple

import torch
from torch import Tensor

from ptyrecon.model.objects import Object, PotentialObject


class SliceSteps(NamedTuple):
    """Factors on the step of what the slices share (divided among them), and of how they differ."""

    shared: float
    differing: float
    # Further factors on the unknown's real part. Absorption is weak in a potential, and runs away if the
    # slices may trade it among themselves.
    real_shared: float
    real_differing: float
    # Thin slices all answer to the same residual, so their differing steps add up, to at most this.
    most_differing: float

    def by_part(self, slices: int) -> tuple[tuple[float, float], tuple[float, float]]:
        """The (real, imaginary) factors on the slices' mean gradient, and on each one's difference."""
        differing = min(self.differing, self.most_differing / slices)
        shared, differing = (1.0, 0.0) if slices == 1 else (self.shared / slices, differing)
        return (shared * self.real_shared, shared), (differing * self.real_differing, differing)


COMPLEX = SliceSteps(0.8, 0.3, 1.0, 1.0, 1.1)
POTENTIAL = SliceSteps(0.8, 0.5, 0.1, 0.0, 3.0)
POTENTIAL_WARMING_UP = SliceSteps(0.1, 0.5, 0.1, 0.0, 3.0)


def slice_steps(specimen: Object, is_warming_up: bool = False) -> SliceSteps:
    if not isinstance(specimen, PotentialObject):
        return COMPLEX
    return POTENTIAL_WARMING_UP if is_warming_up else POTENTIAL


def weigh_slices_(gradient: Tensor, weights: Tensor, factors: SliceSteps) -> Tensor:
    """Turn a (slices, y, x, 2) gradient into a step, given the (y, x) weights that one slice would have."""
    shared, differing = (
        torch.stack([weights * real, weights * imaginary], -1)
        for real, imaginary in factors.by_part(len(gradient))
    )
    if len(gradient) == 1:
        return gradient.mul_(shared)
    return torch.addcmul(gradient.mean(0).mul_(shared - differing), gradient, differing, out=gradient)
