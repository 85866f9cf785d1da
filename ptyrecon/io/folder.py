"""Choosing and claiming a run's folder."""

import shutil
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from ptyrecon.io.lock import FolderLock
from ptyrecon.messages import InputError

DESIGN_NAME = "resolved.hpar.yaml"
LOG_NAME = "train.log"
SUMMARY_NAME = "sum_train.yaml"
RESULT_NAME = "recon.h5"
FIGURE_NAME = "recon.png"
REPORT_NAME = "report.html"
HALF_NAME = "checkpoint/half-*"
BOARD_NAME = "tb"
CHECKPOINT_NAME = "checkpoint/state.npz"
FRAME_STATE_PATTERN = "frames-*"


@dataclass(frozen=True)
class FolderChoice:
    """What the command line asks for."""

    exp_name: str | None = None
    exact_path: str | None = None
    overwrite: bool = False
    resume: bool = False

    def __post_init__(self) -> None:
        if self.resume and self.overwrite:
            raise InputError("--resume continues a run and --overwrite replaces it. Choose one.")

    @property
    def is_numbered(self) -> bool:
        return not (self.exp_name or self.exact_path or self.overwrite or self.resume)

    def preferred(self, base_path: str, design_name: str) -> Path:
        if self.exact_path:
            return Path(self.exact_path)
        return Path(base_path) / (self.exp_name or design_name)


def _make_numbered(preferred: Path) -> Path:
    for number in count(1):
        path = preferred if number == 1 else preferred.with_name(f"{preferred.name}-{number}")
        try:
            path.mkdir()  # fails if another run took the name, however recently
        except FileExistsError:
            continue
        break
    return path


class RunFolder:
    """A folder that this process alone may write to. Claiming it changes nothing that was in it."""

    def __init__(self, preferred: Path, choice: FolderChoice) -> None:
        try:
            self._is_new = choice.is_numbered or not preferred.exists()
            preferred.parent.mkdir(parents=True, exist_ok=True)
            self.path = _make_numbered(preferred) if choice.is_numbered else preferred
            self.path.mkdir(exist_ok=True)
            self._lock = FolderLock(self.path)
        except OSError as error:
            raise InputError(
                f"cannot write to {preferred}: {error.strerror}. Choose another --base-path."
            ) from None
        if refusal := self._refusal(choice):
            self.release()
            raise InputError(refusal)

    def holds(self, *names: str) -> bool:
        return any((self.path / name).exists() for name in names)

    def _refusal(self, choice: FolderChoice) -> str | None:
        if choice.resume and self.holds(RESULT_NAME) and not self.holds(CHECKPOINT_NAME):
            return (
                f"{self.path} holds a result but no checkpoint, so it cannot be resumed. "
                "Start a new run from it with model.start_from, or replace it with --overwrite."
            )
        if not (choice.resume or choice.overwrite) and self.holds(SUMMARY_NAME, RESULT_NAME, CHECKPOINT_NAME):
            return (
                f"{self.path} already holds a run. Choose another name, "
                "or add --resume to continue it or --overwrite to replace it."
            )
        return None

    def clear(self) -> None:
        """Remove an earlier run's files, and nothing else."""
        for name in (
            RESULT_NAME,
            FIGURE_NAME,
            REPORT_NAME,
            CHECKPOINT_NAME,
            LOG_NAME,
            DESIGN_NAME,
            SUMMARY_NAME,
        ):
            (self.path / name).unlink(missing_ok=True)
        for events in (self.path / BOARD_NAME).glob("events.out.tfevents.*"):
            events.unlink()
        for state in (
            *(self.path / CHECKPOINT_NAME).parent.glob(FRAME_STATE_PATTERN),
            *self.path.glob(HALF_NAME),
        ):
            shutil.rmtree(state)

    def release(self) -> None:
        """Unlock the folder, and remove it if it was made for a run that never began."""
        is_unused = self._is_new and list(self.path.iterdir()) == [self._lock.path]
        self._lock.release()
        if is_unused:
            shutil.rmtree(self.path)
