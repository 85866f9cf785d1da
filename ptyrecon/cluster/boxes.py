"""Rectangles of pixels, and which of them meet."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class Box(NamedTuple):
    """`bottom` and `right` lie just outside it."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of_shape(cls, shape: tuple[int, ...]) -> "Box":
        return cls(0, 0, shape[-2], shape[-1])

    @property
    def shape(self) -> tuple[int, int]:
        return max(0, self.bottom - self.top), max(0, self.right - self.left)

    @property
    def area_px(self) -> int:
        return self.shape[0] * self.shape[1]

    def overlap(self, other: "Box") -> "Box":
        top = max(self.top, other.top)
        left = max(self.left, other.left)
        bottom = max(top, min(self.bottom, other.bottom))
        right = max(left, min(self.right, other.right))
        return Box(top, left, bottom, right)

    def hull(self, other: "Box") -> "Box":
        """The smallest that holds both."""
        if not other.area_px:
            return self
        return Box(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def widened(self, reach_px: int, within: "Box") -> "Box":
        wider = Box(self.top - reach_px, self.left - reach_px, self.bottom + reach_px, self.right + reach_px)
        return wider.overlap(within)

    def in_blocks(self, block_px: int) -> "Box":
        """The blocks that it touches."""
        return Box(
            self.top // block_px,
            self.left // block_px,
            -(-self.bottom // block_px),
            -(-self.right // block_px),
        )

    def inside(self, outer: "Box") -> tuple:
        """The index of its pixels in (..., y, x) images of an outer box."""
        rows = slice(self.top - outer.top, self.bottom - outer.top)
        columns = slice(self.left - outer.left, self.right - outer.left)
        return ..., rows, columns


EMPTY_BOX = Box(0, 0, 0, 0)


def widened(boxes: np.ndarray, reach_px: int, within: Box) -> np.ndarray:
    """`Box.widened` for (boxes, 4)."""
    wider = boxes + reach_px * np.array([-1, -1, 1, 1])
    return wider.clip(2 * within[:2], 2 * within[2:])


def overlaps(box: Box, boxes: np.ndarray) -> Iterator[tuple[int, Box]]:
    """Those of (boxes, 4) that meet the box: each one's index, and what the two have in common."""
    starts = np.maximum(boxes[:, :2], box[:2])
    ends = np.minimum(boxes[:, 2:], box[2:])
    for index in np.flatnonzero((ends > starts).all(1)).tolist():
        yield index, Box(*starts[index].tolist(), *ends[index].tolist())
