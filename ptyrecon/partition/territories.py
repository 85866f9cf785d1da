"""Divides the canvas among the ranks, so that each owns the pixels that its frames light most."""

from dataclasses import dataclass

import numpy as np

from ptyrecon.cluster.boxes import EMPTY_BOX, Box
from ptyrecon.partition.lanes import Partition
from ptyrecon.physics.canvas import Canvas

# The coarse phase is worked out on blocks of so many pixels a side, so no border runs through one.
BLOCK_PX = 4
LEAST_BLOCKS_PER_RANK = 4  # so that the later cuts can still give each some


def _halves(box: Box, axis: int, cut: int) -> tuple[Box, Box]:
    if axis == 0:
        return box.overlap(box._replace(bottom=cut)), box.overlap(box._replace(top=cut))
    return box.overlap(box._replace(right=cut)), box.overlap(box._replace(left=cut))


def _cut(box: Box, first: list[np.ndarray], second: list[np.ndarray]) -> tuple[Box, Box]:
    """Its parts for two groups of ranks, given each rank's (frames, 2) places. All is in blocks."""
    ours = np.concatenate(first)
    theirs = np.concatenate(second)
    if len(ours) and len(theirs):
        apart = theirs.mean(0) - ours.mean(0)
        axis = int(abs(apart).argmax())
        is_first_low = apart[axis] >= 0
        along = np.concatenate([ours, theirs])[:, axis]
        cut = round(np.quantile(along, len(ours if is_first_low else theirs) / len(along)))
        low, high = _halves(box, axis, cut)
        parts = (low, high) if is_first_low else (high, low)
        if min(parts[0].area_px / len(first), parts[1].area_px / len(second)) >= LEAST_BLOCKS_PER_RANK:
            return parts
    # Ranks that are idle, or whose frames lie on top of each other, still hold their share of the pixels.
    axis = int(np.argmax(box.shape))
    return _halves(box, axis, box[axis] + round(box.shape[axis] * len(first) / (len(first) + len(second))))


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
