"""Moves the object's matter about, for steps that change it together with the scan or the tilt."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample


def pixel_grid(shape: tuple[int, int], like: Tensor) -> Tensor:
    """(y, x, 2): each pixel's own indices."""
    return torch.stack(torch.meshgrid(*map(torch.arange, shape), indexing="ij"), -1).to(like)


def sampled(images: Tensor, sources_px: Tensor) -> Tensor:
    """(images, y, x, parts), each read at its own (images, y, x, 2) places, or at the same (y, x, 2)."""
    sizes = sources_px.new_tensor(images.shape[1:3])
    grid = (2 * sources_px / (sizes - 1) - 1).flip(-1).expand(len(images), -1, -1, -1)
    warped = grid_sample(
        images.movedim(-1, 1), grid, mode="bicubic", padding_mode="border", align_corners=True
    )
    return warped.movedim(1, -1)
