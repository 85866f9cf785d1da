"""Newton steps on the corrections that a stage refines, whichever they are."""

from collections.abc import Collection

import torch
from torch import Tensor

from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.design.stages import Stage
from ptyrecon.engines.base import Epoch
from ptyrecon.model.correction import Correction, JointMove
from ptyrecon.model.problem import Problem
from ptyrecon.model.unknown import Scope
from ptyrecon.physics.batch import Gradients, curvature_of
from ptyrecon.physics.noise import Noise


def _keys_of(correction: Correction) -> list[str]:
    """Of what a kernel is to give for it."""
    return [correction.name, curvature_of(correction.name)] if correction.has_curvature else [correction.name]


class CorrectionSteps:
    def __init__(self, problem: Problem, refined: Collection[str]) -> None:
        self._problem = problem
        self.changing = [each for each in problem.model.corrections.values() if each.is_among(refined)]
        self.refined = [each for each in self.changing if each.has_gradient]
        self.per_frame = [each for each in self.refined if each.scope is Scope.FRAME]
        self.shared = [each for each in self.refined if each.scope is Scope.SHARED]
        # Where a kernel leaves the per-frame gradients, each (rows, ...).
        self.by_row = {
            key: problem.experiment.zeros(len(problem.scan.frames), *each.shape())
            for each in self.per_frame
            for key in _keys_of(each)
        }
        # Of the shared gradients, which need room in the flat buffer.
        self.shared_shapes = {key: each.shape() for each in self.shared for key in _keys_of(each)}
        # Tensors, so that a GPU's recorded steps serve in every epoch.
        self._shares = {each.name: problem.experiment.zeros() for each in self.refined}
        self._last_shares: dict[str, float] = {}

    @property
    def moving(self) -> frozenset[str]:
        """The names of those that now have a share."""
        return frozenset(name for name, share in self._last_shares.items() if share)

    def is_waiting(self, correction: Correction, epoch: Epoch) -> bool:
        return self._problem.model.began_empty and epoch.in_run < correction.wait_epochs

    def moving_with_object(self, epoch: Epoch) -> list[Correction]:
        if "object" not in self._problem.stage.refine:
            return []
        return [each for each in self.changing if not self.is_waiting(each, epoch)]

    def move_jointly(self, stage: Stage, epoch: Epoch, pulls: Tensor | None = None) -> None:
        """A joint step may interpolate the object, which blurs a little, so the last epochs take none."""
        epochs = stage.full_step_epochs
        if epoch.in_stage >= epochs:
            return
        move = JointMove(epoch.in_run + 1, epoch.step_scale, epochs - epoch.in_stage, epochs, pulls)
        for correction in self.moving_with_object(epoch):
            correction.move_with_object_(self._problem, move)
            self._problem.model.project_()

    def measure_curvature(self) -> None:
        for correction in self.refined:
            correction.measure_curvature(self._problem)

    def set_shares(self, shares: dict[str, float]) -> None:
        """Of their Newton steps, by name. Those with none stay where they are."""
        if shares == self._last_shares:
            return
        self._last_shares = shares
        for name, share in shares.items():
            self._shares[name].fill_(share)

    def step_frames(self, rows: Tensor) -> None:
        """Move these frames' own values, by the gradients that the kernel has left."""
        for correction in self.per_frame:
            if correction.name in self.moving:
                correction.step_frames_(self._problem, rows, self.by_row, self._shares[correction.name])

    def step_shared(self, sums: FlatBuffer, num_frames: Tensor) -> None:
        """`sums` holds the gradients of so many frames."""
        for correction in self.shared:
            if correction.name not in self.moving:
                continue
            share = self._shares[correction.name]
            gradient = sums[correction.name]
            correction.add_penalty_(gradient, num_frames)
            curvature = sums[curvature_of(correction.name)] / num_frames if correction.has_curvature else None
            newton = correction.precondition(gradient / num_frames, curvature)
            correction.value -= (share * newton).clamp_(-correction.max_step, correction.max_step)
            correction.project_()

    def fit_held_out(self, noise: Noise) -> None:
        """One step for each held-out frame, which moves nothing else. Then all ranks agree on all frames."""
        if not self.per_frame:
            return
        problem = self._problem
        if groups := problem.own_rows(problem.partition.held_out_rounds(), problem.rounds_per_batch):
            problem.fit_counts(map(problem.batch, groups), noise, Gradients(by_row=self.by_row))
            self.step_frames(torch.cat(groups))
        problem.share_frame_unknowns()
        problem.model.project_()
