"""The folder of a series, which any number of processes work in at once.

They share nothing but its files. A lock gives each scan to one of them, and a note says how it ended.
"""

import logging
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from ptyrecon.io import folder as names
from ptyrecon.io.files import naming, refuse_inputs_among, replace_text
from ptyrecon.io.folder import FolderChoice
from ptyrecon.io.lock import LOCK_NAME, FolderInUse, FolderLock
from ptyrecon.io.own_files import board_files, sort_out
from ptyrecon.io.run_folder import make_numbered
from ptyrecon.io.series_summary import ScanEntry, is_series
from ptyrecon.messages import InputError, listed

log = logging.getLogger(__name__)

CLAIM_NAME = ".claim"  # in each scan's folder
NOTE_NAME = "note.json"
REPLACED_NAME = "replaced"
_OWN_NAMES = (
    names.SCANS_NAME,
    names.SHARED_NAME,
    names.STACK_NAME,
    names.VOLUME_NAME,
    names.JOINT_NAME,
    names.SPECTRUM_NAME,
    names.RESULT_NAME,
    names.REPORT_NAME,
    names.SUMMARY_NAME,
)


@dataclass
class Note:
    """Of the last attempt at a scan."""

    entry: ScanEntry
    stamp: str  # the size of the scan's file, and its energy
    is_settling: bool = False  # whether it started without the shared probe
    checksum: str = ""  # of all its input files
    dates: str = ""  # of those, when the checksum was taken
    settled_as: str = ""  # the `identity` of what it started from
    attempt: str = field(default_factory=lambda: uuid.uuid4().hex)


_NOTE = TypeAdapter(Note)


@contextmanager
def locked(folder: Path) -> Iterator[bool]:
    """Yields whether this process has got the folder's lock."""
    try:
        with naming(folder):
            folder.mkdir(parents=True, exist_ok=True)
            lock = FolderLock(folder)
    except FolderInUse:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()


@dataclass(frozen=True)
class SeriesFolder:
    path: Path

    def run_of(self, name: str) -> Path:
        return self.path / names.SCANS_NAME / name

    def claim_of(self, name: str) -> Path:
        return self.run_of(name) / CLAIM_NAME

    def note_of(self, name: str) -> Note | None:
        try:
            return _NOTE.validate_json((self.claim_of(name) / NOTE_NAME).read_bytes())
        except (OSError, ValidationError):  # then its run is resumed, which loses nothing
            return None

    def write_note(self, note: Note) -> None:
        replace_text(self.claim_of(note.entry.name) / NOTE_NAME, _NOTE.dump_json(note).decode())

    def is_worked_in(self) -> bool:
        for claim in self.path.glob(f"{names.SCANS_NAME}/*/{CLAIM_NAME}"):
            with locked(claim) as is_free:
                if not is_free:
                    return True
        return False

    def what_is_kept(self) -> str:
        """After a failure to write."""
        results = len(list(self.path.glob(f"{names.SCANS_NAME}/*/{names.RESULT_NAME}")))
        replaced = sorted(filter(is_series, self.path.glob(f"{REPLACED_NAME}/series*")))
        earlier = f" The earlier series is whole, in {listed(list(map(str, replaced)))}." if replaced else ""
        return f"The results so far are kept ({results}), and --resume does the rest.{earlier}"

    def set_aside(self) -> None:
        """For --overwrite. The earlier series stays until the new one has its stack."""
        replaced = self.path / REPLACED_NAME
        with locked(self.path) as is_free, naming(replaced):
            if not is_free or self.is_worked_in():
                raise InputError(f"{self.path} is in use. Wait for that job, or choose another --exp-name.")
            replaced.mkdir(exist_ok=True)
            aside = make_numbered(replaced / "series")
            for name in _OWN_NAMES:
                with suppress(FileNotFoundError):
                    (self.path / name).rename(aside / name)
        if (self.path / names.EXPORT_NAME).exists():
            log.info("%s shows the series that is being replaced.", self.path / names.EXPORT_NAME)

    def drop_replaced(self) -> None:
        """Only what a series wrote. Whatever else was put among it stays."""
        for aside in filter(is_series, list(self.path.glob(f"{REPLACED_NAME}/series*"))):
            (aside / names.JOINT_NAME / names.VOLUME_NAME).unlink(missing_ok=True)
            for run in (*aside.glob(f"{names.SCANS_NAME}/*"), aside / names.JOINT_NAME):
                for path in (*board_files(run), *sort_out(run)[0], run / CLAIM_NAME, run / LOCK_NAME):
                    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            for name in set(_OWN_NAMES) - {names.SCANS_NAME, names.JOINT_NAME}:
                (aside / name).unlink(missing_ok=True)
            for path in (*sorted(aside.rglob("*"), reverse=True), aside, aside.parent):
                with suppress(OSError):  # unless it is an empty folder
                    path.rmdir()


def choose_folder(preferred: Path, choice: FolderChoice, inputs: Mapping[str, Path]) -> SeriesFolder:
    """Makes the folder, or checks that the one that is there may be written to."""
    try:
        preferred.parent.mkdir(parents=True, exist_ok=True)
        path = make_numbered(preferred) if choice.is_numbered else preferred
        path.mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot write to {preferred}: {error.strerror}. Choose another --base-path."
        ) from None
    outputs = [path / name for name in _OWN_NAMES]
    refuse_inputs_among(outputs, inputs, "Give the series another name, or move that file.")
    # The tasks of a job array start together. The summary is the first file that any of them writes.
    present = [each for each in (*outputs, path / names.DESIGN_NAME, path / names.LOG_NAME) if each.exists()]
    present = [each for each in present if each.is_dir() or each.stat().st_size]
    if not is_series(path):
        if present and not any(map(is_series, path.glob(f"{REPLACED_NAME}/series*"))):
            raise InputError(
                f"{present[0]} is in the way, and no series wrote it. Move it, or choose another --base-path."
            )
    elif choice.overwrite:
        SeriesFolder(path).set_aside()
    elif not choice.resume:
        raise InputError(
            f"{path} already holds a series. Choose another name, "
            "or add --resume to do what is missing or --overwrite to replace it."
        )
    return SeriesFolder(path.absolute())
