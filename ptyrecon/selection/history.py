"""What a run has tried and chosen so far, and the design that follows from it."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ptyrecon.design.changes import EPOCHS, Change, changed, with_stages
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.design.pins import is_pinned
from ptyrecon.design.stages import Stage
from ptyrecon.selection.candidates import ARRANGEMENTS


@dataclass(frozen=True)
class Entry:
    """One cure that was weighed. The summary lists them."""

    change: Change
    gain: float  # the share of the loss on held-out pixels that it took away; 0 if it needed no trial
    gain_error: float
    kept: bool
    name: str = ""  # one of FAULTS
    after_epoch: int = 0
    held: bool = False  # whether it would have been kept, if the design had allowed it
    reason: str = ""  # why, in words


@dataclass(frozen=True)
class Searched:
    """A checkpoint holds it."""

    change: Change = field(default_factory=dict)  # all that was kept
    tried: list[Entry] = field(default_factory=list)
    earlier_stages: list[dict[str, Any]] = field(default_factory=list)  # of the rounds before this one
    rounds: int = 1
    # Of the frames' signal, before the model was made richer.
    unexplained_at_first: float = 0.0
    starts_anew: bool = False  # whether this round began with an empty object, and ran those again
    rejected: list[str] = field(default_factory=list)  # the cures that did not pay since that start
    concluded_at_epoch: int | None = None  # when nothing more paid
    held: Entry | None = None  # the best cure that the design does not allow

    def goes_on_after(self, earlier: "Searched") -> bool:
        return self.rounds > earlier.rounds or any(entry.kept for entry in self.tried[len(earlier.tried) :])

    def outdated_warnings(self) -> set[str]:
        """The codes that a new start leaves behind. A geometry's doubts came from the wrong arrangement."""
        is_rearranged = any(entry.kept and entry.name in ARRANGEMENTS for entry in self.tried)
        return {"step_shortened"} | ({"geometry_weak", "geometry_tie"} if is_rearranged else set())

    def listed(self) -> list[dict[str, Any]] | None:
        """For the summary."""
        return [asdict(entry) for entry in self.tried] or None


def with_searched(loaded: LoadedDesign, change: Change, earlier_stages: list[dict[str, Any]]) -> LoadedDesign:
    """A later round repeats the design's stages, but for the difference map, which only starts a fit."""
    design = loaded.design
    if is_pinned("epochs", (*loaded.chosen, *(design.pin or ()))):
        change = {key: value for key, value in change.items() if key != EPOCHS}
    if earlier_stages:
        stages = design.train_conf.stages
        repeated = [stage for stage in stages if stage.epochs and stage.engine != "dm"] or stages
        # What a cure sets free may move too slowly to show in the loss.
        repeated = [stage.model_copy(update={"stop_early": False}) for stage in repeated]
        design = with_stages(design, [*(Stage(**stage) for stage in earlier_stages), *repeated])
    return replace(loaded, design=changed(design, change) if change else design)
