"""Who is told how a fit goes. Only rank 0 has an observer that looks."""

from typing import NamedTuple, Protocol

from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import RunWarning
from ptyrecon.model.problem import Problem
from ptyrecon.train.progress import Progress


class Glimpse(NamedTuple):
    result: Reconstruction | None = None  # unless none was asked for, or there was no room for it
    gathering_s: float = 0.0


class Observer(Protocol):
    """The object takes all ranks to gather, so an observer must ask for it beforehand."""

    def wants_preview(self) -> bool: ...

    def wants_epochs_result(self) -> bool: ...

    def begin(self, problem: Problem, progress: Progress) -> None:
        """Called once all input has proved good, before the first step."""

    def step_done(self, progress: Progress, steps_per_epoch: int) -> None: ...

    def preview(self, glimpse: Glimpse) -> None:
        """In the middle of an epoch."""

    def epoch_done(self, progress: Progress, step_sizes: dict[str, float], glimpse: Glimpse) -> None:
        """May add to the newest entry of the history."""

    def warn(self, warning: RunWarning) -> None: ...


class NullObserver:
    def wants_preview(self) -> bool:
        return False

    def wants_epochs_result(self) -> bool:
        return False

    def begin(self, problem: Problem, progress: Progress) -> None: ...

    def step_done(self, progress: Progress, steps_per_epoch: int) -> None: ...

    def preview(self, glimpse: Glimpse) -> None: ...

    def epoch_done(self, progress: Progress, step_sizes: dict[str, float], glimpse: Glimpse) -> None: ...

    def warn(self, warning: RunWarning) -> None: ...
