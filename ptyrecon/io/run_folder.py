"""Claiming a run's folder, and replacing the run in it without risk."""

import logging
import shutil
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from ptyrecon.io.files import is_same_file, partial_of, refuse_inputs_among
from ptyrecon.io.folder import (
    BOARD_NAME,
    CHECKPOINT_NAME,
    DESIGN_NAME,
    EXPORT_NAME,
    FIGURE_NAME,
    REPORT_NAME,
    RESULT_NAME,
    SUMMARY_NAME,
    FolderChoice,
)
from ptyrecon.io.lock import FolderLock
from ptyrecon.io.own_files import board_files, is_own_export, is_run_s_name, sort_out
from ptyrecon.io.summary import read_summary
from ptyrecon.messages import InputError

log = logging.getLogger(__name__)

REPLACED_SUFFIX = ".replaced"


def _numbered(preferred: Path, number: int) -> Path:
    return preferred if number == 1 else preferred.with_name(f"{preferred.name}-{number}")


def make_numbered(preferred: Path) -> Path:
    for number in count(1):
        with suppress(FileExistsError):
            _numbered(preferred, number).mkdir()  # fails if another run took the name, however recently
            break
    return _numbered(preferred, number)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _aside(path: Path) -> Path:
    return path.with_name(f".{path.name}{REPLACED_SUFFIX}")


def _back(hidden: Path) -> Path:
    return hidden.with_name(hidden.name[1:].removesuffix(REPLACED_SUFFIX) or hidden.name)


class RunFolder:
    """A folder that this process alone may write to. Claiming it changes nothing that was in it."""

    def __init__(
        self, preferred: Path, choice: FolderChoice, design: Path, inputs: Mapping[str, Path]
    ) -> None:
        """`inputs` are the files that the design names, by their keys."""
        self.path = preferred
        self._choice = choice
        self._is_new = False
        self._lock: FolderLock | None = None
        try:
            self._is_new = choice.is_numbered or not preferred.exists()
            preferred.parent.mkdir(parents=True, exist_ok=True)
            self.path = make_numbered(preferred) if choice.is_numbered else preferred
            self.path.mkdir(exist_ok=True)
            self._lock = FolderLock(self.path)
            # A run may be given its own resolved design, which then stays as it is.
            self.is_design_an_input = is_same_file(design, self.path / DESIGN_NAME)
            self._check(inputs)
        except OSError as error:
            self.release()
            path = error.filename or preferred
            raise InputError(
                f"cannot write to {path}: {error.strerror}. Choose another --base-path."
            ) from None
        except InputError:
            self.release()
            raise

    def holds(self, *names: str) -> bool:
        return any((self.path / name).exists() for name in names)

    def _sorted_out(self) -> tuple[list[Path], list[Path]]:
        kept = self.path / DESIGN_NAME if self.is_design_an_input else None
        own, foreign = ([path for path in paths if path != kept] for paths in sort_out(self.path))
        return own, foreign

    def _check(self, inputs: Mapping[str, Path]) -> None:
        choice = self._choice
        own, foreign = self._sorted_out()
        exports = [self.path / EXPORT_NAME] if choice.overwrite and self._has_exports() else []
        outputs = [*own, *foreign, *exports]
        refuse_inputs_among(outputs, inputs, "Give the run another name, or move that file.")
        if foreign:
            raise InputError(
                f"{foreign[0]} is in the way, and no run of ptyrecon wrote it. "
                "Move it, or choose another --base-path."
            )
        if (
            choice.resume
            and self.holds(RESULT_NAME)
            and not (self.holds(CHECKPOINT_NAME) or self._needs_no_checkpoint())
        ):
            raise InputError(
                f"{self.path} holds a result but no checkpoint, so it cannot be resumed. "
                "Start a new run from it with model.start_from, or replace it with --overwrite."
            )
        if not (choice.resume or choice.overwrite) and self.holds(SUMMARY_NAME, RESULT_NAME, CHECKPOINT_NAME):
            raise InputError(
                f"{self.path} already holds a run. Choose another name, "
                "or add --resume to continue it or --overwrite to replace it."
            )

    def _needs_no_checkpoint(self) -> bool:
        """A run that was killed starts again, and a live one goes on from its result."""
        summary = read_summary(self.path) if self.holds(SUMMARY_NAME) else {}
        return summary.get("status") == "running" or "live" in summary

    def _has_exports(self) -> bool:
        return any(map(is_own_export, (self.path / EXPORT_NAME).glob("*")))

    def _set_aside_files(self) -> list[Path]:
        folders = (self.path, (self.path / CHECKPOINT_NAME).parent, self.path / BOARD_NAME)
        hidden = [path for folder in folders for path in folder.glob(f".*{REPLACED_SUFFIX}")]
        return [path for path in hidden if is_run_s_name(_back(path).name)]

    def begin(self) -> None:
        """With --overwrite, hide the earlier run. It is removed only once the new one has a result."""
        for name in (RESULT_NAME, FIGURE_NAME, REPORT_NAME, CHECKPOINT_NAME):
            partial_of(self.path / name).unlink(missing_ok=True)  # left by a kill
        if not self._choice.overwrite:
            return
        own, _ = self._sorted_out()
        if self.holds(RESULT_NAME):
            self._drop_replaced()
        is_hiding_one = bool(self._set_aside_files())
        for path in (*own, *board_files(self.path)):
            if is_hiding_one:
                _remove(path)
            else:
                path.rename(_aside(path))

    def _drop_replaced(self) -> None:
        for path in self._set_aside_files():
            _remove(path)

    def note_new_result(self) -> None:
        """Let go of the run that it replaces, and mark the exports that show an earlier result."""
        exports = self.path / EXPORT_NAME
        if self._has_exports() and (self._choice.overwrite or self._set_aside_files()):
            names = (_numbered(exports.with_name(f"{EXPORT_NAME}-outdated"), number) for number in count(1))
            moved = exports.rename(next(path for path in names if not path.exists()))
            log.info("The replaced run's exports are now in %s.", moved)
        elif self._has_exports():
            log.info("%s is from before this run was resumed. Export again to bring it up to date.", exports)
        self._drop_replaced()

    def restore_replaced(self) -> None:
        """Bring the earlier run back, unless the new one has saved any work."""
        hidden = self._set_aside_files()
        if not hidden or self.holds(RESULT_NAME, CHECKPOINT_NAME):
            return
        for path in (*self._sorted_out()[0], *board_files(self.path)):
            _remove(path)
        for path in hidden:
            path.rename(_back(path))

    def release(self) -> None:
        """Unlock the folder, and remove it if it was made for a run that never began."""
        if self._lock:
            if self._is_new and list(self.path.iterdir()) == [self._lock.path]:
                self._lock.path.unlink()
            self._lock.release()
        if self._is_new:
            with suppress(OSError):  # it has files
                self.path.rmdir()
