"""Moves the object's matter about, for steps that change it together with the scan or the tilt."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

AIMING_STEPS = 2


def pixel_grid(shape: tuple[int, int], like: Tensor) -> Tensor:
    """(y, x, 2): each pixel's own indices."""
    return torch.stack(torch.meshgrid(*map(torch.arange, shape), indexing="ij"), -1).to(like)


def _aimed(sources_px: Tensor) -> Tensor:
    """Where torch's bicubic kernel must read so as to move smooth features by just so much.

    At a fraction t of a pixel it moves them by t + t·(1 - t)·(1 - 2t) / 2. A small move goes half too far.
    """
    wanted = sources_px - sources_px.floor()
    fraction = wanted
    for _ in range(AIMING_STEPS):
        excess = fraction + fraction * (1 - fraction) * (1 - 2 * fraction) / 2 - wanted
        fraction = fraction - excess / (1.5 - 3 * fraction * (1 - fraction))
    return sources_px.floor() + fraction


def sampled(images: Tensor, sources_px: Tensor, is_aimed: bool = True) -> Tensor:
    """(images, y, x, parts), each read at its own (images, y, x, 2) places, or at the same (y, x, 2)."""
    sources_px = _aimed(sources_px) if is_aimed else sources_px
    sizes = sources_px.new_tensor(images.shape[1:3])
    grid = (2 * sources_px / (sizes - 1) - 1).flip(-1).expand(len(images), -1, -1, -1)
    warped = grid_sample(
        images.movedim(-1, 1), grid, mode="bicubic", padding_mode="border", align_corners=True
    )
    return warped.movedim(1, -1)
