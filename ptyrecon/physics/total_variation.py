"""The prior on a volume: it is mostly even, with few edges.

Volumes are real, and (z, x, y, ...). Fluxes are (3, z, x, y, ...): the direction of each voxel's slope.
"""

import torch
from torch import Tensor

LAPLACIAN_NORM = 12
DUAL_STEP = 1.5 / LAPLACIAN_NORM
ITERATIONS = 2


def _add_slopes_(fluxes: Tensor, volume: Tensor, factor: float) -> None:
    """They then return to a length of at most 1."""
    for axis, flux in enumerate(fluxes):
        flux.narrow(axis, 0, flux.shape[axis] - 1).add_(volume.diff(dim=axis), alpha=factor)
    # Differences along the axis count apart. Being one-sided, they would otherwise favour a tilt to one side.
    fluxes[:2] /= torch.addcmul(fluxes[0].square(), fluxes[1], fluxes[1]).clamp_(min=1).sqrt_()
    fluxes[2].clamp_(-1, 1)


def _divergence(fluxes: Tensor) -> Tensor:
    total = fluxes.sum(0)
    for axis, flux in enumerate(fluxes):
        inner = flux.shape[axis] - 1
        total.narrow(axis, 1, inner).sub_(flux.narrow(axis, 0, inner))
    return total


def variation_gradient(volume: Tensor, knee: float) -> Tensor:
    """Of the total variation, which is a parabola for slopes below the knee (Huber's)."""
    fluxes = volume.new_zeros(3, *volume.shape)
    _add_slopes_(fluxes, volume, 1 / knee)
    return _divergence(fluxes).neg_()


def denoise_(volume: Tensor, fluxes: Tensor, weight: float) -> None:
    """Go towards the u that has the least ½|u - volume|² + weight · total variation, with no knee.

    This is projected gradient descent on the dual (Chambolle, EMMCVPR 2005), which `fluxes` is. That starts
    at zero, and lets each call go on where the last one ended.
    """
    for _ in range(ITERATIONS):
        _add_slopes_(fluxes, _divergence(fluxes).mul_(weight).add_(volume), DUAL_STEP / weight)
    volume.add_(_divergence(fluxes), alpha=weight)
