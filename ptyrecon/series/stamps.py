"""Whether a scan's inputs are still those that made its result.

Their content decides, so a copy of a series goes on where it was. Their dates only spare reading them again.
"""

import hashlib
from functools import cached_property, lru_cache
from pathlib import Path

from ptyrecon.design.loading import LoadedDesign
from ptyrecon.design.paths import named_files
from ptyrecon.io.formats import reading
from ptyrecon.io.formats.parts import files_of
from ptyrecon.io.series_folder import Note
from ptyrecon.series.members import Member
from ptyrecon.series.settled import tree_for


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _dates(path: Path) -> tuple[int, int, int]:
    """Unlike the time of modification, that of the last change cannot be set back."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=2**16)  # all scans may share a file, and a folder may have one for each frame
def _checksum(path: Path, dates: tuple[int, int, int]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Stamp:
    """Of one scan's file, and of its table of positions, its mask and all else that the design names."""

    def __init__(self, loaded: LoadedDesign, member: Member) -> None:
        named = named_files(tree_for(loaded, member))
        self._files = {file: _dates(file) for key in sorted(named) for file in files_of(named[key])}
        own = member.path.rglob("*") if member.path.is_dir() else [member.path]
        size = sum(file.stat().st_size for file in own if file.is_file())
        self.brief = f"{size} bytes" + (f" at {member.energy_ev:.10g} eV" if member.energy_ev else "")
        self.dates = _digest(self._files)

    def is_as_noted(self, note: Note) -> bool:
        """Without reading. If not, the files may only have been copied."""
        return (note.stamp, note.dates) == (self.brief, self.dates)

    def checksum(self, earlier: Note | None) -> str:
        if earlier and earlier.checksum and self.is_as_noted(earlier):
            return earlier.checksum
        return self._of_content

    @cached_property
    def _of_content(self) -> str:
        with reading("a scan's input", "series.files"):
            return _digest([_checksum(*each) for each in self._files.items()])

    def differs_from(self, note: Note) -> bool:
        """The first release noted only the size."""
        return note.stamp != self.brief or note.checksum not in ("", self.checksum(note))
