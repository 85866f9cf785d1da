"""What an HDF5 virtual dataset really holds. HDF5 fills the rest with zeros, and says nothing."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from ptyrecon.io.formats.base import Block, StoredArray, in_blocks_of


class Part(NamedTuple):
    shape: tuple[int, ...]  # as far as it is written
    has_writer: bool


def _path_of(dataset: h5py.Dataset, part: str) -> Path | None:
    own = Path(dataset.file.filename)
    places = [own] if part == "." else [own.parent / part, own.parent / Path(part).name, Path(part)]
    return next(filter(Path.exists, places), None)


def _selected(space: Any, shape: tuple[int, ...]) -> list[np.ndarray]:
    """The indices along each axis, as far as the shape reaches. An irregular selection counts as its box."""
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return [np.arange(size) for size in shape]
    if not space.is_regular_hyperslab():
        return [np.arange(first, last + 1) for first, last in zip(*space.get_select_bounds(), strict=True)]
    along = []
    for size, start, stride, count, block in zip(shape, *space.get_regular_hyperslab(), strict=True):
        starts = np.arange(start, min(size, start + stride * count), stride)
        indices = (starts[:, None] + np.arange(min(block, size))).ravel()
        along.append(indices[indices < size])
    return along


class Written(StoredArray):
    """A bool for each pixel of each frame."""

    def __init__(self, name: str, dataset: h5py.Dataset, part_in: Callable[[Path, str], Part]) -> None:
        super().__init__(f"what was written of '{name}'", dataset.shape, np.dtype(bool))
        # For each part: its frames, its rows and its columns.
        self._parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        # Frames of which a writer owes a part. HDF5 also refuses those beyond a part mapped as a whole.
        self.is_unreadable = np.zeros(self.num_frames, bool)
        for part in dataset.virtual_sources():
            *scan_axes, rows, columns = _selected(part.vspace, dataset.shape)
            frames = np.ravel_multi_index(np.ix_(*scan_axes), dataset.shape[:-2]).ravel()
            if "%b" not in part.file_name + part.dset_name:  # which stands for numbers, as far as they go
                if (path := _path_of(dataset, part.file_name)) is None:
                    continue
                shape, has_writer = part_in(path, part.dset_name)
                values = math.prod(map(len, _selected(part.src_space, shape)))
                frames, to_come = np.split(frames, [values // max(1, len(rows) * len(columns))])
                self.is_unreadable[to_come] |= (
                    has_writer or part.src_space.get_select_type() == h5py.h5s.SEL_ALL
                )
            self._parts.append((frames, rows, columns))

    @property
    def is_whole(self) -> bool:
        return sum(math.prod(map(len, part)) for part in self._parts) >= math.prod(self.shape)

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        for some in in_blocks_of(indices, self.frame_bytes):
            is_written = np.zeros((len(some), *self.frame_shape), bool)
            for frames, rows, columns in self._parts:
                is_held = np.searchsorted(frames, some, "right") > np.searchsorted(frames, some)
                if is_held.any():
                    is_written[np.ix_(is_held, rows, columns)] = True
            is_written[self.is_unreadable[some]] = False
            yield some, is_written


class Readable(StoredArray):
    """A virtual dataset, with zeros for the frames that cannot be read yet."""

    def __init__(self, stored: StoredArray, written: Written) -> None:
        super().__init__(stored.label, stored.shape, stored.dtype)
        self._stored = stored
        self._is_unreadable = written.is_unreadable

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        is_unreadable = self._is_unreadable[indices]
        yield from self._stored.read_blocks(indices[~is_unreadable])
        for some in in_blocks_of(indices[is_unreadable], self.frame_bytes):
            yield some, np.zeros((len(some), *self.frame_shape), self.dtype)


def require_parts(name: str, dataset: h5py.Dataset) -> None:
    for part in {source.file_name for source in dataset.virtual_sources()}:
        if "%b" not in part and _path_of(dataset, part) is None:
            raise FileNotFoundError(f"a part of '{name}' is in {part}, which is missing")
