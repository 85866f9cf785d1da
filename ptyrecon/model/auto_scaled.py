"""A correction of a few numbers needs no step size: its curvature is measured by nudging each of them."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ptyrecon.model.correction import ALL_FRAMES, Correction
from ptyrecon.model.experiment import Experiment
from ptyrecon.model.problem import Problem
from ptyrecon.model.sample import Sample
from ptyrecon.model.unknown import Scope
from ptyrecon.physics.batch import Batch, SharedValues
from ptyrecon.physics.noise import POISSON_FLOOR_COUNTS

SAMPLED_FRAMES = 4
NUDGE_SHARE = 0.01  # of `max_step`
# A change of `max_step` is taken to cost at least this loss a count, so an unseen number takes no leap.
LEAST_CURVATURE = 1e-5


def amplitudes(problem: Problem, shared: SharedValues, batch: Batch) -> Tensor:
    """The roots of the expected counts, flattened. Near a good fit, every loss is their squared error."""
    expected = torch.cat([counts for _, counts in problem.kernel.expected_counts(shared, batch)])
    return (expected.flatten() + POISSON_FLOOR_COUNTS * problem.scan.count_size).sqrt()


class AutoScaledCorrection(Correction):
    """It must state `max_step`: a change over which the frames answer about linearly."""

    compliance: Tensor  # (numbers, numbers): the inverse of a typical frame's curvature

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        numbers = math.prod(self.shape())
        self.register_buffer("compliance", experiment.zeros(numbers, numbers))

    def measure_curvature(self, problem: Problem) -> None:
        sample = Sample(problem.model, SAMPLED_FRAMES)
        identity = torch.eye(len(self.compliance), dtype=self.value.dtype, device=self.value.device)
        nudge = NUDGE_SHARE * self.max_step
        present = self._amplitudes(problem, sample, torch.zeros_like(identity[0]))
        nudged = torch.stack([self._amplitudes(problem, sample, nudge * axis) for axis in identity])
        jacobian = (nudged - present) / nudge  # (numbers, frames · y · x)
        curvature = 2 * jacobian @ jacobian.T / len(sample.frames)
        least = LEAST_CURVATURE * self.experiment.scan.counts_per_frame / self.max_step**2
        self.compliance.copy_(torch.linalg.inv_ex(curvature + least * identity).inverse)

    def _amplitudes(self, problem: Problem, sample: Sample, change: Tensor) -> Tensor:
        """Of the sample, under a flat change of the value."""
        shared = dict(sample.shared)
        batch = sample.batch
        change = change.view(self.shape())
        if self.scope is Scope.FRAME:
            changed = self.value[sample.frames] + change
            batch = replace(batch, own_values={**batch.own_values, self.name: changed})
        else:
            shared[self.name] = shared[self.name] + change
        return amplitudes(problem, shared, batch)

    def precondition(
        self, gradient: Tensor, curvature: Tensor | None = None, frames: Tensor | slice = ALL_FRAMES
    ) -> Tensor:
        rows = gradient.reshape(-1, 1, len(self.compliance))
        return (self.compliance * rows).sum(2).view_as(gradient)
