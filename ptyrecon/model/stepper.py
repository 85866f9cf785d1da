"""How an engine improves a correction: by shares of a Newton step, which needs no step size."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from ptyrecon.model.correction import Correction
from ptyrecon.model.curvature import NUDGE, Sample
from ptyrecon.model.problem import Problem
from ptyrecon.model.unknown import Scope, Stateful
from ptyrecon.physics.batch import curvature_of

ALL_FRAMES = slice(None)
# A change of `max_step` is taken to cost at least this loss a count, so an unseen number takes no leap.
LEAST_CURVATURE = 1e-5


class Stepper(Stateful, ABC):
    share: ClassVar[float] = 0.5  # of its Newton step, since the object moves too
    max_step: ClassVar[float] = math.inf  # in its own unit, for the engines that step on batches
    has_curvature: ClassVar[bool] = False  # whether its operator's pullback also gives the curvature

    correction: Correction

    def __init__(self, correction: Correction, problem: Problem) -> None:
        super().__init__()
        vars(self)["correction"] = correction  # not as a submodule, which a checkpoint would hold twice
        self.name = correction.name
        self.problem = problem
        self.experiment = problem.experiment

    def measure_curvature(self) -> None:
        """Called before each epoch on all ranks, which must find the same."""

    @abstractmethod
    def precondition(
        self, gradient: Tensor, curvature: Tensor | None = None, frames: Tensor | slice = ALL_FRAMES
    ) -> Tensor:
        """The Newton step, as if nothing else moved.

        For a shared value, `gradient` and `curvature` are means over some frames. Otherwise they have a row
        for each of `frames`. Even with `has_curvature`, `ml` passes no curvature.
        """

    def step_frames_(self, rows: Tensor, by_row: Mapping[str, Tensor], share: Tensor) -> None:
        """Move these rows' own values by a share of their Newton step. A kernel has filled `by_row`."""
        frames = self.experiment.own_frames[rows]
        curvature = by_row[curvature_of(self.name)][rows] if self.has_curvature else None
        newton = self.precondition(by_row[self.name][rows], curvature, frames)
        self.correction.value[frames] -= (share * newton).clamp_(-self.max_step, self.max_step)

    def add_penalty_(self, gradient: Tensor, num_frames: Tensor | int) -> Tensor | float:
        """For a shared value: add a prior's gradient for so many frames, and return the prior's penalty."""
        return 0.0

    def recenter_(self) -> None:
        """Take back what the steps so far have done that the object could have done instead."""
        initial = self.experiment.on_device(self.correction.initial_value)
        change = self.correction.value - initial
        self.correction.fix_gauge_(change, self.experiment.training_frames)
        torch.add(initial, change, out=self.correction.value)


class MeasuredStepper(Stepper):
    """For a few numbers, whose curvature is measured by nudging each.

    It must state `max_step`: a change over which the frames answer about linearly.
    """

    compliance: Tensor  # (numbers, numbers): the inverse of a typical frame's curvature

    def __init__(self, correction: Correction, problem: Problem) -> None:
        super().__init__(correction, problem)
        numbers = math.prod(correction.shape())
        self.register_buffer("compliance", self.experiment.zeros(numbers, numbers))

    def measure_curvature(self) -> None:
        sample = Sample(self.problem)
        identity = torch.eye(len(self.compliance)).to(self.compliance)
        nudge = NUDGE * self.max_step
        nudged = torch.stack([self._amplitudes(sample, nudge * axis) for axis in identity])
        curvature = sample.curvature(nudged - sample.amplitudes(), nudge).to(identity)
        least = LEAST_CURVATURE * self.experiment.scan.counts_per_frame / self.max_step**2
        self.compliance.copy_(torch.linalg.inv_ex(curvature + least * identity).inverse)

    def _amplitudes(self, sample: Sample, change: Tensor) -> Tensor:
        """Under a flat change of the value."""
        change = change.view(self.correction.shape())
        if self.correction.scope is Scope.SHARED:
            return sample.amplitudes({self.name: sample.shared[self.name] + change})
        changed = {self.name: self.correction.value[sample.frames] + change}
        return sample.amplitudes(
            batch=replace(sample.batch, own_values={**sample.batch.own_values, **changed})
        )

    def precondition(
        self, gradient: Tensor, curvature: Tensor | None = None, frames: Tensor | slice = ALL_FRAMES
    ) -> Tensor:
        rows = gradient.reshape(-1, 1, len(self.compliance))
        return (self.compliance * rows).sum(2).view_as(gradient)
