"""The interface between the Trainer and an engine."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor, nn

from ptyrecon.design.schema import Stage
from ptyrecon.engines.problem import Problem


@dataclass(frozen=True)
class Epoch:
    in_run: int  # counted from 0
    in_stage: int
    step_scale: float  # below 1 once the stage has had to back off


class Engine(nn.Module, ABC):
    """Runs one stage. Whatever must outlast a step is a registered buffer, so `state_dict` is complete.

    An engine communicates only through `Ranks.exchange`, and never waits for the device.
    """

    def __init__(self, stage: Stage, problem: Problem) -> None:
        super().__init__()
        self.stage, self.problem = stage, problem

    @abstractmethod
    def begin_epoch(self, epoch: Epoch) -> None:
        """Called before an epoch's first step, and so not when a run resumes in the middle of one."""

    @abstractmethod
    def step(self, rows: Tensor, epoch: Epoch) -> Tensor:
        """Improve the model on one frame from each lane, of which this rank holds `rows`.

        Returns [loss, amplitude error, counts, frames] summed over all ranks.
        """

    def frame_state(self) -> dict[str, Tensor]:
        """What the engine keeps for each frame, in the form of `Problem.frame_state`."""
        return {}
