"""What all engines that step on batches share: the schedule, the flat buffer and the corrections' steps."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ptyrecon.design.stages import Stage
from ptyrecon.engines.base import TALLY, Engine, Epoch
from ptyrecon.engines.correction_steps import CorrectionSteps
from ptyrecon.engines.preconditioners.step_sizes import decay
from ptyrecon.model.problem import Problem
from ptyrecon.physics.batch import Gradients


class BatchedEngine(Engine):
    def __init__(
        self, stage: Stage, problem: Problem, shapes: dict[str, tuple[int, ...]], merged: int = 1
    ) -> None:
        """`shapes` are the engine's own arrays, which end the flat buffer. A step takes `merged` rounds."""
        super().__init__(stage, problem)
        self.merged = merged
        self.corrections = CorrectionSteps(problem, stage.refine)
        common = {"probe": problem.model.probe.value.shape, "tally": (len(TALLY),)}
        self.sums = problem.ranks.buffer(common | self.corrections.shared_shapes | shapes, problem.dtype)

    def gradients_into(self, by_object: Tensor) -> Gradients:
        """The places for a kernel's results: a complex array for the object, and the flat buffer."""
        summed = {key: self.sums[key] for key in self.corrections.shared_shapes}
        summed["object"] = by_object
        if "probe" in self.stage.refine:
            summed["probe"] = torch.view_as_complex(self.sums["probe"])
        return Gradients(summed, self.corrections.by_row)

    def schedule(self, epoch: Epoch) -> Sequence[Tensor]:
        return self.problem.own_rows(self.problem.partition.epoch_rounds(epoch.in_run + 1), self.merged)

    def set_shares(self, epoch: Epoch) -> None:
        """Of the corrections' Newton steps. They stay the same through an epoch."""
        pace = decay(self.stage, epoch.in_stage + 0.5)
        shares = {
            name: stepper.share * epoch.step_scale * pace
            for name, stepper in self.corrections.steppers.items()
            if name in self.corrections.awake(epoch)
        }
        self.corrections.set_shares(shares)

    def note_batch(self, rows: Tensor, figures: Tensor) -> None:
        """Tally a kernel's run. The frames' own values need no other rank, so they step now."""
        self.sums["tally"].copy_(figures[: len(TALLY)])
        self.corrections.step_frames(rows)

    def update_shared(self) -> None:
        """Step what all frames share."""
        self.corrections.step_shared(self.sums, self.sums["tally"][TALLY.index("frames")])
