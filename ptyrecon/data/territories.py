"""Divides the canvas among the ranks, so that each owns the pixels that its frames light most."""

from dataclasses import dataclass

import numpy as np

from ptyrecon.cluster.boxes import EMPTY_BOX, Box
from ptyrecon.data.canvas import Canvas
from ptyrecon.data.lanes import Partition

# The coarse phase is worked out on blocks of so many pixels a side, so no border runs through one.
BLOCK_PX = 4


def _cut(box: Box, first: list[np.ndarray], second: list[np.ndarray]) -> tuple[Box, Box]:
    """Its parts for two groups of ranks, given each rank's (frames, 2) places. All is in blocks."""
    ours = np.concatenate(first)
    theirs = np.concatenate(second)
    if len(ours) and len(theirs):
        apart = theirs.mean(0) - ours.mean(0)
        axis = int(abs(apart).argmax())
        is_first_low = apart[axis] >= 0
        low_frames = len(ours if is_first_low else theirs)
        along = np.concatenate([ours, theirs])[:, axis]
        cut = np.quantile(along, low_frames / len(along))
    else:  # idle ranks still hold pixels
        axis = int(np.argmax(box.shape))
        is_first_low = True
        cut = box[axis] + box.shape[axis] * len(first) / (len(first) + len(second))
    low_ranks, high_ranks = (first, second) if is_first_low else (second, first)
    across = max(1, box.shape[1 - axis])
    lowest = box[axis] + -(-len(low_ranks) // across)
    highest = box[axis + 2] - -(-len(high_ranks) // across)
    cut = int(np.clip(np.clip(round(cut), lowest, highest), box[axis], box[axis + 2]))
    low = box._replace(right=cut) if axis else box._replace(bottom=cut)
    high = box._replace(left=cut) if axis else box._replace(top=cut)
    return (low, high) if is_first_low else (high, low)


def _divided(box: Box, places: list[np.ndarray]) -> list[Box]:
    """The ranks are halved just as they were when they got their lanes."""
    if len(places) == 1:
        return [box]
    first = places[: len(places) // 2]
    second = places[len(places) // 2 :]
    ours, theirs = _cut(box, first, second)
    return _divided(ours, first) + _divided(theirs, second)


def box_under(corners: np.ndarray, window: tuple[int, int]) -> Box:
    """The smallest that holds the windows at these (frames, 2) corners."""
    if not len(corners):
        return EMPTY_BOX
    return Box(*corners.min(0).tolist(), *(corners.max(0) + window).tolist())


@dataclass(frozen=True)
class Split:
    owned: np.ndarray  # (ranks, 4) boxes that tile the canvas, and stay as they are for a whole job
    seen: np.ndarray  # (ranks, 4): what each rank's windows cover, at the recorded positions

    @classmethod
    def of(cls, canvas: Canvas, positions_m: np.ndarray, partition: Partition) -> "Split | None":
        """None if the canvas is too small to give every rank some of it."""
        all_corners, _ = canvas.locate(positions_m)
        corners = [all_corners[partition.frames_of(rank)] for rank in range(partition.world_size)]
        places = [(each + np.divide(canvas.window, 2)) / BLOCK_PX for each in corners]
        blocks = _divided(Box.of_shape(canvas.shape).in_blocks(BLOCK_PX), places)
        if not all(box.area_px for box in blocks):
            return None
        return cls(
            owned=np.minimum(BLOCK_PX * np.array(blocks), 2 * canvas.shape),
            seen=np.array([box_under(each, canvas.window) for each in corners]),
        )
