"""What the steps of an epoch read of the object, and add up for its next update."""

import torch
from torch import Tensor

from ptyrecon.cluster.boxes import Box
from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.model.problem import Problem
from ptyrecon.model.view import View


def shapes_to_reduce(problem: Problem) -> dict[str, tuple[int, ...]]:
    """For the end of a flat buffer. The sums of a split object go to the neighbours instead."""
    model = problem.model
    height, width = (0, 0) if model.territory.is_split else model.canvas.shape
    return {"object": (model.slices, height, width, 2), "light": (height, width)}


class ObjectSums:
    view: View
    by_object: Tensor  # (slices, y, x) complex, on the view
    light: Tensor  # (y, x), on the view

    def __init__(self, problem: Problem, sums: FlatBuffer) -> None:
        """`sums` ends in the `shapes_to_reduce`."""
        self._problem = problem
        self._all = sums
        self._others = sums.before("object")
        self._box: Box | None = None

    def begin_steps(self) -> bool:
        """On all ranks together. Returns whether the view and its sums have moved to other memory."""
        view = self._problem.model.view(margin_px=0, earlier=self._box)
        if view.box == self._box:
            self.view.take_over_(view)
            self.by_object.zero_()
            self.light.zero_()
            return False
        self._box = view.box
        self.view = view
        self.by_object = torch.view_as_complex(self._all["object"])
        self.light = self._all["light"]
        if view.is_split:
            self.by_object = view.zeros_like(self.by_object)
            self.light = view.zeros_like(self.light)
        return True

    def arrays(self) -> list[Tensor]:
        return [self.view.transmission, self.by_object, self.light]

    def complete_(self) -> None:
        """After the last step before an update."""
        self._problem.fitting_kernel.complete_(self.by_object)

    def to_reduce(self, updates_object: bool) -> FlatBuffer:
        return self._all if updates_object and not self.view.is_split else self._others

    def deposit_(self) -> None:
        """On all ranks together: give a split object's owners the sums of all ranks."""
        self.view.deposit_([self.by_object, self.light])

    def own(self) -> tuple[Tensor, Tensor]:
        """The real-split gradient and the light on the territory. Whoever uses them sets them to zero."""
        return torch.view_as_real(self.view.own_part(self.by_object)), self.view.own_part(self.light)

    def clear_own_(self) -> None:
        for total in self.own():
            total.zero_()
