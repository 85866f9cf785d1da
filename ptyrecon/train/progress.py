"""How far a run has come. A checkpoint stores it as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ptyrecon.design.stages import Stage
from ptyrecon.messages import RunWarning


@dataclass
class Progress:
    stage: int = 0
    epoch_in_stage: int = 0  # whole epochs done in that stage
    skipped_epochs: int = 0  # of that stage's schedule, since it had converged
    coarse_epochs: int = 0  # that made the start, and are not in the history
    began_live: bool = False  # from a fit during the scan, whose epochs are not in the history either
    step: int = 0  # steps done in the epoch under way
    history: list[dict[str, Any]] = field(default_factory=list)  # an entry for each whole epoch
    warnings: list[RunWarning] = field(default_factory=list)
    train_s: float = 0.0
    comm_s: float = 0.0
    sent_bytes_per_step: int = 0  # on average, by the rank that sends most

    def skipped_of(self, stage: Stage) -> int:
        """None count once a resumed run is told its epochs."""
        return self.skipped_epochs if stage.stop_early or self.finishes_live_fit else 0

    @property
    def finishes_live_fit(self) -> bool:
        """Then even stated epochs are only an upper limit, as that fit has done most of their work."""
        return self.began_live and self.stage == 0

    def epochs_planned(self, stages: Sequence[Stage]) -> int:
        passed = self.epoch_in_stage + self.skipped_of(stages[self.stage])
        return self.epochs_done + max(0, sum(stage.epochs for stage in stages[self.stage :]) - passed)

    def begin_next_stage(self) -> None:
        self.stage += 1
        self.epoch_in_stage = 0
        self.skipped_epochs = 0

    @property
    def has_begun(self) -> bool:
        """If not, a resumed run starts anew."""
        return bool(self.history or self.step)

    @property
    def epochs_done(self) -> int:
        return len(self.history)
