"""Numbered files that are one scan: a folder of them, or those that a wildcard matches."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ptyrecon.design.paths import matching_files
from ptyrecon.io.formats.base import Block, Container, StoredArray
from ptyrecon.io.formats.numbering import NUMBER, Numbering
from ptyrecon.io.formats.zarr_store import is_zarr_folder
from ptyrecon.io.growing import files_may_grow
from ptyrecon.io.progress import report_progress

MAX_FILES = 10**7
MAX_FAMILIES = 10  # of which a file is opened to tell frames from settings
# What lies beside the frames in a folder.
OTHER_SUFFIXES = {
    ".hdr",
    ".txt",
    ".csv",
    ".log",
    ".yaml",
    ".json",
    ".md",
    ".png",
    ".jpg",
    ".pdf",
    ".m",
    ".py",
    ".out",
}
TIFF_SUFFIXES = {".tif", ".tiff"}
_SIGN = re.compile("-(?=[0-9])")


def _candidates(path: Path) -> list[Path]:
    found = path.iterdir() if path.is_dir() else matching_files(path)
    files = [file for file in found if file.name[0] != "." and (not file.is_dir() or is_zarr_folder(file))]
    if len(files) > MAX_FILES:
        raise ValueError(f"it has more than the limit of {MAX_FILES} files")
    if not path.is_dir():
        return [file for file in files if file.suffix.lower() != ".hdr"] or files
    frames = [file for file in files if file.suffix.lower() not in OTHER_SUFFIXES]
    pictures = [file for file in files if file.suffix.lower() == ".png"]  # previews, beside another series
    return pictures if _holds_a_series(pictures) and not _holds_a_series(frames) else frames


def _holds_a_series(files: list[Path]) -> bool:
    return len(set(map(_form, files))) < len(files)


def _form(file: Path) -> str:
    """The path without its numbers."""
    spelt = file.with_suffix(".tif") if file.suffix.lower() in TIFF_SUFFIXES else file
    return NUMBER.sub("0", str(spelt).lower())


def _one_family(files: list[Path], holds_images: Callable[[Path], bool]) -> list[Path]:
    """The files whose names differ only in their numbers. Single others, such as dark.tif, are left out."""
    by_form = defaultdict(list)
    for file in files:
        by_form[_form(file)].append(file)
    families = [family for family in by_form.values() if len(family) > 1] or list(by_form.values())
    if 1 < len(families) <= MAX_FAMILIES:
        most = max(map(len, families))
        of_images = [family for family in families if holds_images(min(family))]
        families = of_images if most in map(len, of_images) else families
    if len(families) == 1:
        return families[0]
    first, second, *_ = sorted(min(family) for family in families)
    cure = f"choose the frames with a wildcard, such as {NUMBER.sub('*', first.name)}"
    if _SIGN.sub("", _form(first)) == _SIGN.sub("", _form(second)):
        cure = "number them in the order of recording, without signs"
    raise ValueError(f"{first.name} and {second.name} are not numbered as one series; {cure}")


class Series(Container):
    """Its names, arrays and attributes are those of its first file."""

    def __init__(
        self, path: Path, open_file: Callable[[Path], Container], holds_images: Callable[[Path], bool]
    ) -> None:
        super().__init__(path)
        candidates = _candidates(path)
        if not candidates:
            raise FileNotFoundError("the folder holds no frames" if path.is_dir() else "no file matches it")
        family = _one_family(candidates, holds_images)
        self.left_out = sorted(set(candidates) - set(family))
        self.numbering = Numbering(family)
        self.files = self.numbering.files
        while files_may_grow.get() and len(self.files) > 1 and not holds_images(self.files[-1]):
            self.files = self.files[:-1]  # it has only been begun
        self.open_file = open_file
        self.first = open_file(self.files[0])
        open_file(self.files[-1])  # if it was never written, that is the cause of any count that is off

    def names(self) -> list[str]:
        return self.first.names()

    def array(self, name: str) -> StoredArray | None:
        return self.first.array(name)

    def attributes(self, names: tuple[str, ...], of: str = "/") -> Mapping[str, Any]:
        return self.first.attributes(names, of)

    def each(self) -> Iterator[Path]:
        for done, file in enumerate(self.files, 1):
            yield file
            report_progress("opening files", done, len(self.files))


class SeriesFrames(StoredArray):
    """The frames of all the files, one after the other. A file is open only while it is read."""

    def __init__(self, series: Series, frames_in: Callable[[Path], StoredArray]) -> None:
        self._files = series.files
        self._frames_in = frames_in
        first = frames_in(self._files[0])
        super().__init__(str(series.path), (0, *first.frame_shape), first.declared_dtype.newbyteorder("="))
        # With a file for each frame there may be very many, so each is checked only when it is read.
        if first.num_frames == 1:
            self.sizes = [1] * len(self._files)
        else:
            self.sizes = [self._open(file, None).num_frames for file in series.each()]
        self._starts = np.cumsum([0, *self.sizes])
        self.shape = (int(self._starts[-1]), *first.frame_shape)

    def _open(self, file: Path, frames: int | None) -> StoredArray:
        part = self._frames_in(file)
        is_alike = part.shape[-2:] == self.frame_shape and np.can_cast(part.dtype, self.dtype)
        if not is_alike or frames not in (None, part.num_frames):
            raise ValueError(
                f"{file.name} holds {part.dtype} of shape {part.shape}, unlike {self._files[0].name}, "
                f"whose frames are {self.dtype} of {self.frame_shape}"
            )
        return part

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        owners, firsts = np.unique(np.searchsorted(self._starts, indices, "right") - 1, return_index=True)
        for owner, wanted in zip(owners, np.split(indices, firsts[1:]), strict=False):
            file = self._files[owner]
            start = self._starts[owner]
            try:
                for found, frames in self._open(file, self.sizes[owner]).read_blocks(wanted - start):
                    yield found + start, frames.astype(self.dtype, copy=False)
            except (OSError, EOFError, ValueError) as error:
                raise ValueError(error if file.name in str(error) else f"{file.name}: {error}") from None
