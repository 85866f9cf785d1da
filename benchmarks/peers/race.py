"""From errors and times to the figures of a comparison."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Timing:
    train_s: float
    command_s: float
    nrmse: float


@dataclass(frozen=True)
class Approach:
    """A program's errors after 1, 2, ... epochs, until it reached the target or ran out of epochs."""

    errors: list[float]
    target: float

    @classmethod
    def follow(cls, errors: Iterable[float], target: float) -> "Approach":
        seen = []
        for nrmse in errors:
            seen.append(nrmse)
            if nrmse <= target:
                break
        return cls(seen, target)

    @property
    def epochs(self) -> int:
        return len(self.errors)

    @property
    def is_reached(self) -> bool:
        return self.errors[-1] <= self.target

    def __str__(self) -> str:
        outcome = "reached" if self.is_reached else "not reached"
        return f"{self.target} is {outcome}: {' '.join(f'{nrmse:.3f}' for nrmse in self.errors)}"


def _ratio(ratios: list[float]) -> str:
    return f"{median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"


def figures(timings: Sequence[Timing], epochs: int) -> str:
    nrmse = max(timing.nrmse for timing in timings)
    train_s = median(timing.train_s for timing in timings)
    command_s = median(timing.command_s for timing in timings)
    return f"{epochs} epochs, error {nrmse:.3f}; training {train_s:.2f} s, whole command {command_s:.1f} s"


def ratios(pairs: list[tuple[Timing, Timing]], target: float) -> str:
    """Of (a peer's, ptyrecon's) runs. It trusts their own errors, and not those that set their epochs."""
    if any(ours.nrmse > target for _, ours in pairs):
        return f"no ratio, as ptyrecon did not reach {target}"
    training = _ratio([theirs.train_s / ours.train_s for theirs, ours in pairs])
    command = _ratio([theirs.command_s / ours.command_s for theirs, ours in pairs])
    both = f"training {training}, whole command {command}"
    if any(theirs.nrmse > target for theirs, _ in pairs):
        return f"{target} NOT REACHED, so its time over ptyrecon's is more than: {both}"
    return f"its time over ptyrecon's: {both}"
