"""Who is told how a fit goes."""

from typing import Protocol

from ptyrecon.messages import RunWarning
from ptyrecon.model.problem import Problem
from ptyrecon.train.progress import Progress


class Observer(Protocol):
    def begin(self, problem: Problem, progress: Progress) -> None:
        """Called once all input has proved good, before the first step."""

    def step_done(self, progress: Progress, steps_per_epoch: int) -> None: ...

    def epoch_done(self, progress: Progress, step_sizes: dict[str, float]) -> None:
        """May add to the newest entry of the history."""

    def warn(self, warning: RunWarning) -> None: ...


class NullObserver:
    def begin(self, problem: Problem, progress: Progress) -> None: ...

    def step_done(self, progress: Progress, steps_per_epoch: int) -> None: ...

    def epoch_done(self, progress: Progress, step_sizes: dict[str, float]) -> None: ...

    def warn(self, warning: RunWarning) -> None: ...
