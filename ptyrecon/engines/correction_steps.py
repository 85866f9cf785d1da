"""Newton steps on the corrections that a stage refines, whichever they are."""

from collections.abc import Collection

import torch
from torch import Tensor

from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.design.stages import STRETCHES
from ptyrecon.engines.base import Epoch
from ptyrecon.model.corrections import KINDS
from ptyrecon.model.problem import Problem
from ptyrecon.model.stepper import Stepper
from ptyrecon.model.unknown import Scope, Stateful
from ptyrecon.physics.batch import Gradients, curvature_of
from ptyrecon.physics.noise import Noise


def _keys_of(stepper: Stepper) -> list[str]:
    """Of what a kernel is to give for it."""
    return [stepper.name, curvature_of(stepper.name)] if stepper.has_curvature else [stepper.name]


class CorrectionSteps(Stateful):
    def __init__(self, problem: Problem, refined: Collection[str]) -> None:
        super().__init__()
        self._problem = problem
        experiment = problem.experiment
        self._changing = {
            name: each for name, each in problem.model.corrections.items() if each.is_among(refined)
        }
        self.steppers: dict[str, Stepper] = {}
        for name, correction in self._changing.items():
            if stepper := KINDS[name].stepper_in(experiment):
                self.steppers[name] = stepper(correction, problem)
                self.add_module(name, self.steppers[name])
        self.per_frame = [each for each in self.steppers.values() if each.correction.scope is Scope.FRAME]
        self.shared = [each for each in self.steppers.values() if each.correction.scope is Scope.SHARED]
        # Where a kernel leaves the per-frame gradients, each (rows, ...).
        shapes = {key: each.correction.shape() for each in self.per_frame for key in _keys_of(each)}
        self.moves_scan = any(name in self._changing for name in ("positions", *STRETCHES))
        shapes |= {"positions": (2,)} if self.moves_scan else {}
        self.by_row = {
            key: experiment.zeros(len(problem.scan.frames), *shape) for key, shape in shapes.items()
        }
        # Of the shared gradients, which need room in the flat buffer.
        self.shared_shapes = {key: each.correction.shape() for each in self.shared for key in _keys_of(each)}
        # Tensors, so that a GPU's recorded steps serve in every epoch.
        self._shares = {name: experiment.zeros() for name in self.steppers}
        self._last_shares: dict[str, float] = {}

    @property
    def moving(self) -> frozenset[str]:
        """The names of those that now have a share."""
        return frozenset(name for name, share in self._last_shares.items() if share)

    def awake(self, epoch: Epoch) -> list[str]:
        """The names of those that have waited long enough for an object."""
        began_blind = self._problem.model.began_blind
        return [name for name in self._changing if not began_blind or epoch.in_run >= KINDS[name].wait_epochs]

    def measure_curvature(self) -> None:
        for stepper in self.steppers.values():
            stepper.measure_curvature()

    def set_shares(self, shares: dict[str, float]) -> None:
        """Of their Newton steps, by name. Those with none stay where they are."""
        if shares == self._last_shares:
            return
        self._last_shares = shares
        for name, share in shares.items():
            self._shares[name].fill_(share)

    def step_frames(self, rows: Tensor) -> None:
        """Move these frames' own values, by the gradients that the kernel has left."""
        for stepper in self.per_frame:
            if stepper.name in self.moving:
                stepper.step_frames_(rows, self.by_row, self._shares[stepper.name])

    def step_shared(self, sums: FlatBuffer, num_frames: Tensor) -> None:
        """`sums` holds the gradients of so many frames."""
        for stepper in self.shared:
            if stepper.name not in self.moving:
                continue
            gradient = sums[stepper.name]
            stepper.add_penalty_(gradient, num_frames)
            curvature = sums[curvature_of(stepper.name)] / num_frames if stepper.has_curvature else None
            step = self._shares[stepper.name] * stepper.precondition(gradient / num_frames, curvature)
            stepper.correction.value -= step.clamp_(-stepper.max_step, stepper.max_step)
            stepper.correction.project_()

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

    def recenter_(self, epoch: Epoch) -> None:
        if "object" not in self._problem.stage.refine:
            return
        for name in self.awake(epoch):
            if name in self.steppers:
                self.steppers[name].recenter_()
                self._changing[name].project_()
