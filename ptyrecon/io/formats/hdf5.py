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
from ptyrecon.io.formats.virtual import Written, require_parts


def open_hdf5(path: Path) -> h5py.File:
    """Without a lock: some parallel file systems have none, and a reader needs none."""
    try:
        return h5py.File(path, "r", locking=False)
    except OSError as error:
        if "locking" not in str(error):
            raise
    return h5py.File(path, "r")  # this process has it open already, and HDF5 allows only one setting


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
            require_parts(name, item)
            if item.ndim < 3 or item.dtype.kind not in "iuf":
                return stored
            written = Written(name, item, _shape_of)
            return stored if written.is_whole else Masked(stored, FrameMasks(written, np.asarray))

    def attributes(self, names: tuple[str, ...], of: str = "/") -> Mapping[str, Any]:
        with open_hdf5(self.path) as file:
            stated = file[of].attrs if of in file else {}
            return {name: stated[name] for name in names if name in stated}
