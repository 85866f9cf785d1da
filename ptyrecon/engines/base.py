"""The interface between the Trainer and an engine."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from ptyrecon.design.schema import Stage
from ptyrecon.engines.problem import Problem


class Engine(nn.Module, ABC):
    """Runs one stage. Whatever must outlast a step is a registered buffer, so `state_dict` is complete."""

    def __init__(self, stage: Stage, problem: Problem) -> None:
        super().__init__()
        self.stage, self.problem = stage, problem

    @abstractmethod
    def begin_epoch(self, epoch_in_stage: int, step_scale: float) -> None:
        """`epoch_in_stage` counts from 0. `step_scale` falls below 1 after the run has had to back off."""

    @abstractmethod
    def step(self, rows: Tensor) -> Tensor:
        """Improve the model on one frame from each lane, of which this rank holds `rows`.

        Returns [loss, amplitude error, counts, frames] summed over all ranks. It must not wait for the device.
        """

    def frame_state(self) -> dict[str, Tensor]:
        """What the engine keeps for each frame, in the form of `Problem.frame_state`."""
        return {}
