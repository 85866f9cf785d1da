"""How far a run has come. A checkpoint stores it as JSON."""

from dataclasses import dataclass, field
from typing import Any

from ptyrecon.messages import RunWarning


@dataclass
class Progress:
    stage: int = 0
    epoch_in_stage: int = 0  # whole epochs done in that stage
    step: int = 0  # steps done in the epoch under way
    history: list[dict[str, Any]] = field(default_factory=list)  # an entry for each whole epoch
    warnings: list[RunWarning] = field(default_factory=list)
    train_s: float = 0.0
    comm_s: float = 0.0
    sent_bytes_per_step: int = 0  # on average, by the rank that sends most

    @property
    def epochs_done(self) -> int:
        return len(self.history)
