"""The windows of the object that a few frames see.

A canvas is one (object y, object x) slice, or another array of that size. Two implementations give
the same numbers: views suit a CPU, and index tensors suit a GPU.
"""

from typing import Protocol

import torch
from torch import Tensor


class Patches(Protocol):
    def __init__(self, corners: Tensor, window: tuple[int, int], canvas_width: int) -> None:
        """`corners` is (frames, 2), the object pixel under each window's pixel [0, 0]."""

    def gather(self, canvas: Tensor) -> Tensor:
        """A (frames, y, x) copy of the windows."""

    def scatter(self, patches: Tensor, canvas: Tensor) -> None:
        """The transpose of `gather`: add (frames, y, x) patches to the canvas."""


class ViewPatches:
    def __init__(self, corners: Tensor, window: tuple[int, int], canvas_width: int) -> None:
        self._windows = [(slice(y, y + window[0]), slice(x, x + window[1])) for y, x in corners.tolist()]

    def gather(self, canvas: Tensor) -> Tensor:
        return torch.stack([canvas[window] for window in self._windows])

    def scatter(self, patches: Tensor, canvas: Tensor) -> None:
        for window, patch in zip(self._windows, patches.unbind(), strict=True):
            canvas[window].add_(patch)


class IndexedPatches:
    """Takes all frames at once, and never reads the corners on the host."""

    def __init__(self, corners: Tensor, window: tuple[int, int], canvas_width: int) -> None:
        rows = corners[:, 0, None, None] + torch.arange(window[0], device=corners.device)[:, None]
        columns = corners[:, 1, None, None] + torch.arange(window[1], device=corners.device)
        self._pixels = rows * canvas_width + columns  # (frames, y, x)

    def gather(self, canvas: Tensor) -> Tensor:
        return canvas.flatten()[self._pixels]

    def scatter(self, patches: Tensor, canvas: Tensor) -> None:
        canvas.view(-1).index_add_(0, self._pixels.flatten(), patches.flatten())


def patches_for(corners: Tensor, window: tuple[int, int], canvas: Tensor) -> Patches:
    patch_type = ViewPatches if canvas.is_cpu else IndexedPatches
    return patch_type(corners, window, canvas.shape[-1])
