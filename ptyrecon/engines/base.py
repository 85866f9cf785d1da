"""The interface between the Trainer and an engine."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.design.stages import Stage
from ptyrecon.model.problem import Problem
from ptyrecon.model.unknown import Stateful

# The figures that every engine sums over an epoch, as `Figures` begins. Its `extra_errors` follow them.
TALLY = ("loss", "amplitude_error", "counts", "frames")


@dataclass(frozen=True)
class Epoch:
    in_run: int  # counted from 0
    in_stage: int
    step_scale: float  # below 1 once the stage has had to back off
    share_done: float = 0.5  # of its steps, at the middle of the one under way
    updates_object: bool = True  # whether that step ends a group of `Engine.steps_per_update`


class Engine(Stateful):
    """Runs one stage. Whatever must outlast a step is a registered buffer, so `state_dict` is complete.

    An epoch is `begin_epoch`, `begin_steps`, a step for each entry of `schedule`, and `finish_epoch`. A step
    is `compute_gradients`, the Trainer's all-reduce, and `update`. A run may stop and resume after any step
    that updates the object.
    """

    # History keys of further sums, which are reported over the counts like the misfit.
    extra_errors: tuple[str, ...] = ()
    # So many steps add up the object's gradient before it is used.
    steps_per_update = 1

    def __init__(self, stage: Stage, problem: Problem) -> None:
        super().__init__()
        self.stage = stage
        self.problem = problem
        self.tally_names = (*TALLY, *self.extra_errors)

    def schedule(self, epoch: Epoch) -> Sequence[Tensor]:
        """This rank's rows for each step."""
        return ()

    def begin_epoch(self, epoch: Epoch) -> None:
        """Not called when a run resumes in the middle of an epoch."""

    def begin_steps(self) -> None:
        """Work out what the steps need from the buffers and the model. Also called on resuming."""

    def compute_gradients(self, rows: Tensor, epoch: Epoch) -> FlatBuffer:
        """Sums over some of this rank's frames, with their tally under "tally"."""
        raise NotImplementedError

    def update(self, epoch: Epoch) -> None:
        """Improve the model by those sums, which now hold all ranks' frames. Every rank does the same."""
        raise NotImplementedError

    def finish_epoch(self, epoch: Epoch) -> Tensor:
        """Work on the whole scan, and what it adds to the tally. If a poll stops it, nothing changed."""
        return self.empty_tally()

    def drop_momentum(self) -> None:
        """Called after a blow-up, since momentum would carry on the old steps however short the new ones."""

    def note_val_loss(self, val_loss: float) -> None:
        """Called after each good epoch, if there are held-out frames."""

    def finish_stage(self) -> None:
        """May put a better state than the last into the model. Calling it twice does no more."""

    def step_report(self) -> dict[str, float]:
        """The sizes of the last epoch's steps, for plotting."""
        return {}

    def before_saving(self) -> None:
        """On all ranks together: make the buffers that each has filled for its own frames alike on all."""

    def frame_state(self) -> dict[str, Tensor]:
        """Real tensors with a row for each of this rank's frames, which a checkpoint restores in place."""
        return {}

    def empty_tally(self) -> Tensor:
        return torch.zeros(len(self.tally_names), dtype=torch.float64, device=self.problem.device)

    def tally_of(self, **figures: Tensor) -> Tensor:
        return torch.stack([figures[name] for name in self.tally_names])

    def noise_name(self) -> str:
        return self.problem.scan.auto_noise if self.stage.noise == "auto" else self.stage.noise
