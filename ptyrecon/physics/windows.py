"""Where the frames' windows lie on the canvas."""

from typing import NamedTuple

import torch
from torch import Tensor


class Windows(NamedTuple):
    corners: Tensor  # (all frames, 2) int64: the canvas's pixel under each window's first
    shifts_px: Tensor  # (all frames, 2): what those leave over of the positions
    last_corner: Tensor  # (2,) int64: the largest that keeps a window on the canvas


def locate(recorded: Windows, frames: Tensor, moves_px: list[Tensor]) -> tuple[Tensor, Tensor]:
    """The corners and shifts of some frames after these (frames, 2) moves. They stay on the canvas."""
    corners = recorded.corners[frames]
    shifts_px = recorded.shifts_px[frames]
    if not moves_px:
        return corners, shifts_px
    for each in moves_px:
        shifts_px += each.nan_to_num()  # a blown-up state must reach the guard, and not an index error
    moved = torch.minimum((corners + shifts_px.round().long()).clamp_(min=0), recorded.last_corner)
    return moved, shifts_px - (moved - corners)
