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
from ptyrecon.io.formats.virtual import Readable, Written, require_parts
from ptyrecon.io.growing import files_may_grow, growing_files

OPEN_FOR_WRITING = "already open for write"  # HDF5's words
FIRST_FLAGGED_SUPERBLOCK = 3  # from this version on, a file says whether a writer has it open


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


def is_finished(path: Path) -> bool:
    """Whether its writer has closed it. If the file cannot say, then whether no array in it can grow."""
    if has_writer(path):
        return False

    def can_grow(_: str, item: h5py.HLObject) -> bool | None:
        return (isinstance(item, h5py.Dataset) and item.maxshape != item.shape) or None  # None visits on

    with open_hdf5(path) as file:
        superblock, *_ = file.id.get_create_plist().get_version()
        return superblock >= FIRST_FLAGGED_SUPERBLOCK or not file.visititems(can_grow)


@contextmanager
def _dataset(path: Path, name: str) -> Iterator[h5py.Dataset]:
    with open_hdf5(path) as file:
        yield file[name]


def _shape_of(path: Path, name: str) -> tuple[int, ...]:
    with _dataset(path, name) as dataset:
        return dataset.shape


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
            written = Written(name, item, _shape_of)
            if written.is_whole:
                return stored
            return Masked(Readable(stored, written), FrameMasks(written, np.asarray))

    def attributes(self, names: tuple[str, ...], of: str = "/") -> Mapping[str, Any]:
        with open_hdf5(self.path) as file:
            stated = file[of].attrs if of in file else {}
            return {name: stated[name] for name in names if name in stated}
