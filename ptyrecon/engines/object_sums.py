"""What the steps of an epoch read of the object, and add up for its next update.

A step touches only its frames' windows. An update touches every pixel, so on a wide scan it waits until the
steps have lit about as many. Those frames lie far apart, and would hardly have seen each other's changes.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.data.canvas import Canvas
from ptyrecon.data.lanes import Partition
from ptyrecon.model.problem import Problem
from ptyrecon.model.view import View

# Between two updates, the windows together cover at most this share of the scan.
COVERED_SHARE = 0.5
# An update of so few pixels costs no more than a step does anyway.
CHEAP_UPDATE_PX = 2**18


def steps_per_update(canvas: Canvas, positions_m: np.ndarray, partition: Partition) -> int:
    """It does not depend on the number of ranks."""
    window_px = math.prod(canvas.window)
    corners, _ = canvas.locate(positions_m)
    cells = np.unique((corners // canvas.window) @ (canvas.shape[1], 1))  # a line or a ring leaves most empty
    scan_px = min(len(cells) * window_px, math.prod(canvas.shape))
    px_per_step = max(partition.global_batch_size * window_px / COVERED_SHARE, CHEAP_UPDATE_PX)
    return int(np.clip(scan_px // px_per_step, 1, partition.steps_per_epoch))


def object_shapes(problem: Problem, with_light: bool) -> dict[str, tuple[int, ...]]:
    """For the end of a flat buffer."""
    model = problem.model
    return {"object": tuple(model.object.value.shape)} | (
        {"light": model.territory.own.shape} if with_light else {}
    )


class ObjectSums:
    """The owners' sums lie at the end of the flat buffer, but are all-reduced only if the object is whole."""

    view: View
    by_object: Tensor  # (slices, y, x) complex, on the view
    light: Tensor  # (y, x), on the view

    def __init__(self, problem: Problem, sums: FlatBuffer) -> None:
        self._problem = problem
        self._all = sums
        self._others = sums.before("object")
        self._owned = [torch.view_as_complex(sums["object"]), *([sums["light"]] if "light" in sums else [])]
        self._in_view: list[Tensor] = []

    def begin_steps(self) -> bool:
        """On all ranks together. Returns whether the view and its sums have moved to other memory."""
        view = self._problem.model.view(margin_px=0)
        is_new = not self._in_view or view.box != self.view.box
        if is_new:
            self.view = view
            self._in_view = [view.sum_for(owned) for owned in self._owned]
            self.by_object = self._in_view[0]
            self.light = self._in_view[-1]
        else:
            self.view.take_over_(view)
        self.clear_()
        return is_new

    def arrays(self) -> list[Tensor]:
        return [self.view.transmission, *self._in_view]

    def complete_(self) -> None:
        """After the last step before an update."""
        self._problem.fitting_kernel.complete_(self.by_object)

    def to_reduce(self, updates_object: bool) -> FlatBuffer:
        return self._all if updates_object and not self.view.is_split else self._others

    def deposit_(self) -> None:
        """On all ranks together: give a split object's owners the sums of all ranks."""
        self.view.deposit_(self._in_view, self._owned)

    def clear_(self) -> None:
        for total in self._in_view + self._owned * self.view.is_split:
            total.zero_()
