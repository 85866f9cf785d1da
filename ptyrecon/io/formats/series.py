"""Numbered files that are one scan: a folder of them, or those that a wildcard matches."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ptyrecon.design.paths import matching_files
from ptyrecon.io.formats.base import Block, Container, StoredArray
from ptyrecon.io.formats.zarr_store import is_zarr_folder
from ptyrecon.io.progress import report_progress

MAX_FILES = 10**7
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
_NUMBER = re.compile("([0-9]+)")


def _numbers(name: str) -> list[int]:
    return list(map(int, _NUMBER.findall(name)))


def _candidates(path: Path) -> list[Path]:
    found = path.iterdir() if path.is_dir() else matching_files(path)
    files = [file for file in found if file.name[0] != "." and (not file.is_dir() or is_zarr_folder(file))]
    if len(files) > MAX_FILES:
        raise ValueError(f"it has more than the limit of {MAX_FILES} files")
    if not path.is_dir():
        return [file for file in files if file.suffix.lower() != ".hdr"] or files
    return [file for file in files if file.suffix.lower() not in OTHER_SUFFIXES]


def _one_family(files: list[Path]) -> list[Path]:
    """The files whose names differ only in their numbers. Single others, such as dark.tif, are left out."""
    by_form = defaultdict(list)
    for file in files:
        by_form[
            _NUMBER.sub(
                "0", str(file.with_suffix(".tif") if file.suffix.lower() in TIFF_SUFFIXES else file).lower()
            )
        ].append(file)
    families = [family for family in by_form.values() if len(family) > 1] or list(by_form.values())
    # Detectors that write TIFF often put numbered files of their settings beside it.
    families = [family for family in families if family[0].suffix.lower() in TIFF_SUFFIXES] or families
    if len(families) > 1:
        first, second, *_ = sorted(min(family).name for family in families)
        raise ValueError(
            f"{first} and {second} are not numbered as one series; choose the frames with a wildcard, "
            f"such as {_NUMBER.sub('*', first)}"
        )
    return families[0]


class Series(Container):
    """Its names, arrays and attributes are those of its first file."""

    def __init__(self, path: Path, open_file: Callable[[Path], Container]) -> None:
        super().__init__(path)
        candidates = _candidates(path)
        if not candidates:
            raise FileNotFoundError("the folder holds no frames" if path.is_dir() else "no file matches it")
        self.files = sorted(_one_family(candidates), key=lambda file: (_numbers(str(file)), file))
        self.left_out = sorted(set(candidates) - set(self.files))
        numbers = np.array([_numbers(str(file)) for file in self.files], object)
        self._counters = numbers[:, (numbers != numbers[0]).any(0)]  # (files, the numbers that vary)
        for index in np.flatnonzero((numbers[1:] == numbers[:-1]).all(1))[:1]:
            raise ValueError(
                f"{self.files[index].name} and {self.files[index + 1].name} have the same number"
            )
        self.open_file = open_file
        self.first = open_file(self.files[0])

    def names(self) -> list[str]:
        return self.first.names()

    def array(self, name: str) -> StoredArray | None:
        return self.first.array(name)

    def attributes(self, names: tuple[str, ...], of: str = "/") -> Mapping[str, Any]:
        return self.first.attributes(names, of)

    def grid_shape(self) -> tuple[int, int] | None:
        """If the names hold a row and a column."""
        sizes = [len(set(counter)) for counter in self._counters.T]
        return (sizes[0], sizes[1]) if len(sizes) == 2 and math.prod(sizes) == len(self.files) else None

    def before_gaps(self) -> list[Path]:
        """The files after which a number is missing."""
        if self._counters.shape[1] != 1:
            return []
        steps = np.diff(self._counters[:, 0])
        is_counted = (steps == steps.min()).mean() >= 0.5  # and not stamped with a time
        return [self.files[index] for index in np.flatnonzero(steps > steps.min())] if is_counted else []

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
        super().__init__(str(series.path), (0, *first.frame_shape), first.dtype.newbyteorder("="))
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
