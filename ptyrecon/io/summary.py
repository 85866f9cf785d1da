"""`sum_train.yaml`."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

import yaml

from ptyrecon.io.files import replace_text
from ptyrecon.io.folder import SUMMARY_NAME
from ptyrecon.messages import InputError, RunWarning

FORMAT_VERSION = 1
MAX_BYTES = 2**28

Status = Literal["running", "completed", "interrupted", "diverged", "failed"]
Grade = Literal["sound", "doubtful", "wrong"]


@dataclass
class Summary:
    design: str
    facility: str
    exp_name: str
    launcher: str
    backend: str
    device: str
    world_size: int
    local_batch_size: int
    global_batch_size: int
    num_frames: int
    epochs_planned: int
    data_id: str  # equal for runs whose val_loss can be compared
    epochs_done: int = 0
    status: Status = "running"
    error: str | None = None
    verdict: Grade | None = None
    cause: str | None = None  # the likeliest, of a verdict other than sound
    provenance: dict[str, str] = field(default_factory=dict)
    live: dict[str, Any] | None = None  # of a run that followed its scan
    final: dict[str, Any] = field(default_factory=dict)
    reference: dict[str, Any] = field(default_factory=dict)  # of the projected phase and amplitude
    timing: dict[str, float] = field(default_factory=dict)
    calibration: dict[str, Any] = field(default_factory=dict)
    cleaning: dict[str, Any] = field(default_factory=dict)
    refinement: dict[str, Any] = field(default_factory=dict)
    search: list[dict[str, Any]] | None = None
    warnings: list[RunWarning] = field(default_factory=list)
    frc: dict[str, list[float]] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_of_sketch(self) -> bool:
        """Whether it tells of a live run's patches, before any fit to the whole scan."""
        return self.live is not None and not self.epochs_planned


class SummaryFile:
    """Rewrites a summary as the run goes. The history only grows, so each entry is formatted once."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / SUMMARY_NAME
        self._entries: list[str] = []

    def write(self, summary: Summary) -> None:
        head: dict[str, Any] = {"format_version": FORMAT_VERSION, "status": summary.status}
        head |= {key.name: getattr(summary, key.name) for key in fields(summary) if key.name != "history"}
        head["warnings"] = [warning.as_written() for warning in summary.warnings]
        for key in ("error", "verdict", "cause", "live", "search"):
            if head[key] is None:
                del head[key]
        if not summary.frc:
            del head["frc"]
        for entry in summary.history[len(self._entries) :]:
            self._entries.append(
                yaml.safe_dump([entry], sort_keys=False, default_flow_style=None, width=1000)
            )
        history = "history:\n" + "".join(self._entries) if self._entries else "history: []\n"
        replace_text(self._path, yaml.safe_dump(head, sort_keys=False, allow_unicode=True) + history)


def read_summary(run: Path) -> dict[str, Any]:
    """The summary of a run folder, or of the path of the file itself."""
    path = run if run.suffix == ".yaml" and run.is_file() else run / SUMMARY_NAME
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MiB for a summary.")
        summary = yaml.safe_load(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{run} is not a run: it has no {SUMMARY_NAME}. Give the folder that train printed."
        ) from None
    except (OSError, yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(summary, dict) or not isinstance(summary.get("format_version"), int):
        raise InputError(f"{path} is not a run's summary: it has no format_version. Give a run folder.")
    if summary["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {summary['format_version']}, from a newer ptyrecon. Upgrade to read it."
        )
    return summary
