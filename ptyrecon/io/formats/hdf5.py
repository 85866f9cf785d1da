"""HDF5 files. None stays open between reads, so that others may write to it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (importing it registers the detectors' compression filters)
import numpy as np

from ptyrecon.io.formats.base import Container, StoredArray
from ptyrecon.io.formats.chunked import ChunkedArray
from ptyrecon.io.formats.views import FrameMasks, Masked
from ptyrecon.io.formats.virtual import Part, Readable, Written, require_parts
from ptyrecon.io.formats.written import count_written, is_written
from ptyrecon.io.growing import files_may_grow, growing_files

OPEN_FOR_WRITING = "already open for write"  # HDF5's words


def open_hdf5(path: Path) -> h5py.File:
    """Without a lock: some parallel file systems have none, and a reader needs none.

    SWMR mode is only for files that may grow, since it does not notice one that was cut short.
    """
    try:
        return h5py.File(path, "r", locking=False, swmr=files_may_grow.get())
    except OSError as error:
        if "locking" not in str(error) and "SWMR read access flag" not in str(error):
            raise
    return h5py.File(path, "r")  # this process has it open already, and HDF5 allows only one setting


def has_writer(path: Path) -> bool:
    """Whether the file says so. It goes on saying so if its writer was killed."""
    try:
        with growing_files(False), open_hdf5(path):
            return False
    except OSError as error:
        if OPEN_FOR_WRITING not in str(error):
            raise
        return True


def can_grow(path: Path) -> bool:
    """Whether any array in it may be given more rows."""

    def has_room(_: str, item: h5py.HLObject) -> bool | None:
        return (isinstance(item, h5py.Dataset) and item.maxshape != item.shape) or None  # None visits on

    with open_hdf5(path) as file:
        return bool(file.visititems(has_room))


@contextmanager
def _dataset(path: Path, name: str) -> Iterator[h5py.Dataset]:
    with open_hdf5(path) as file:
        yield file[name]


def _part_in(path: Path, name: str) -> Part:
    is_open = files_may_grow.get() and has_writer(path)
    with _dataset(path, name) as dataset:
        if not (is_open and dataset.ndim == 3):
            return Part(dataset.shape, is_open)
        # One that has seen no light yet may never see any, and so is not waited for.
        count = count_written(len(dataset), lambda index: is_written(dataset[index])) or len(dataset)
        return Part((count, *dataset.shape[1:]), is_open)


class Hdf5File(Container):
    def names(self) -> list[str]:
        found: list[str] = []
        with open_hdf5(self.path) as file:
            file.visititems(lambda name, item: found.append(name) if isinstance(item, h5py.Dataset) else None)
        return found

    def array(self, name: str) -> StoredArray | None:
        with open_hdf5(self.path) as file:
            item = file.get(name)
            if item is None and isinstance(link := file.get(name, getlink=True), h5py.ExternalLink):
                raise FileNotFoundError(
                    f"'{name}' is a link to {link.path} in {link.filename}, which is missing"
                )
            if not isinstance(item, h5py.Dataset):
                return None
            label = f"'{name.lstrip('/')}' in {self.path}"
            stored = ChunkedArray(
                label, partial(_dataset, self.path, name), item.shape or (), item.dtype, item.chunks
            )
            if not item.is_virtual:
                return stored
            if not files_may_grow.get():
                require_parts(name, item)
            if item.ndim < 3 or item.dtype.kind not in "iuf":
                return stored
            written = Written(name, item, _part_in)
            if written.is_whole:
                return stored
            return Masked(Readable(stored, written), FrameMasks(written, np.asarray))

    def attributes(self, names: tuple[str, ...], of: str = "/") -> Mapping[str, Any]:
        with open_hdf5(self.path) as file:
            stated = file[of].attrs if of in file else {}
            return {name: stated[name] for name in names if name in stated}
