"""Penalties on the object. They grow with the light as the loss does, so a weight suits any dose."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ptyrecon.cluster.territory import Territory
from ptyrecon.design.stages import Stage
from ptyrecon.model.experiment import Experiment

# Total variation turns into a parabola for differences below this, so that it has a gradient everywhere.
TV_KNEE = 0.01
# What `true` stands for, at one count on each object pixel. The first two fall with the dose as noise does.
SMOOTH_AT_ONE_COUNT = 1.0
SMOOTH_DOSE_POWER = 0.75
TV_AT_ONE_COUNT = 0.12
TV_DOSE_POWER = 0.5
DEPTH = 0.02


@dataclass(frozen=True)
class Penalty:
    """Σ over pixels of light · (smooth·|∇u|² + tv·|∇u| + depth·|u - u of the next slice|²).

    `u` is the object's (slices, y, x, 2) real-split unknown, and `light` is (y, x), in counts.
    """

    smooth: float = 0.0
    tv: float = 0.0
    depth: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.smooth or self.tv or self.depth)

    @property
    def stiffness(self) -> float:
        """A bound on the curvature of the squared terms, over the light."""
        return 16 * self.smooth + 8 * self.depth

    @property
    def max_stiffness(self) -> float:
        """The same of all terms, with total variation at its knee."""
        return self.stiffness + 8 * self.tv / TV_KNEE

    def add_gradient_(self, unknown: Tensor, light: Tensor, gradient: Tensor, territory: Territory) -> Tensor:
        """On all ranks together. Returns the penalty on the territory's own pixels, in float64."""
        value = unknown.new_zeros((), dtype=torch.float64)
        if self.smooth or self.tv:
            halo = territory.surroundings(1)
            wider, wider_light = halo.fetched(torch.view_as_complex(unknown), light)
            wider = torch.view_as_real(wider)
            by_wider = torch.zeros_like(wider) if territory.is_split else gradient
            own = territory.own.inside(halo.box)
            value += self._add_lateral_(wider, wider_light, by_wider)[own].sum(dtype=torch.float64)
            if territory.is_split:
                gradient += by_wider[(*own, slice(None))]
        if self.depth and len(unknown) > 1:
            deeper = unknown.diff(dim=0)
            pull = deeper * (self.depth * light[..., None])
            value += (pull * deeper).sum(dtype=torch.float64)
            gradient[1:].add_(pull, alpha=2)
            gradient[:-1].sub_(pull, alpha=2)
        return value

    def _add_lateral_(self, unknown: Tensor, light: Tensor, gradient: Tensor) -> Tensor:
        """Returns the (slices, y - 1, x - 1) penalty of each pixel, on its steps down and to the right."""
        here = unknown[:, :-1, :-1]
        light_here = light[:-1, :-1]
        down = unknown[:, 1:, :-1] - here
        right = unknown[:, :-1, 1:] - here
        squares = torch.add(*(down * down).addcmul_(right, right).unbind(-1))
        lengths = (squares + TV_KNEE**2).sqrt_()
        density = squares.mul_(self.smooth).add_(lengths - TV_KNEE, alpha=self.tv).mul_(light_here)
        pull = lengths.reciprocal_().mul_(self.tv).add_(2 * self.smooth).mul_(light_here)
        pull = torch.stack([pull, pull], -1)
        gradient[:, 1:, :-1].add_(down.mul_(pull))
        gradient[:, :-1, 1:].add_(right.mul_(pull))
        gradient[:, :-1, :-1].sub_(down.add_(right))
        return density


def penalty_of(stage: Stage, experiment: Experiment) -> Penalty:
    """The stage's regularisers. A weight for `true` depends on the scan alone."""
    weights = stage.regularize
    if not weights.is_used or "object" not in stage.refine:
        return Penalty()
    counts = float(experiment.scan.light_frame.sum()) * len(experiment.partition.training)
    dose = max(1.0, counts / experiment.canvas.scanned_area_px(experiment.source.positions_m))
    automatic = {
        "smooth": SMOOTH_AT_ONE_COUNT / dose**SMOOTH_DOSE_POWER,
        "tv": TV_AT_ONE_COUNT / dose**TV_DOSE_POWER,
        "depth": DEPTH,
    }
    return Penalty(**{name: automatic[name] if given is True else float(given) for name, given in weights})
