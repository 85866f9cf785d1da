"""HDF5 files."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (importing it registers the detectors' compression filters)
import numpy as np

from ptyrecon.data.formats.base import BLOCK_BYTES, Container, StoredArray


class Hdf5Array(StoredArray):
    def __init__(self, label: str, dataset: h5py.Dataset) -> None:
        super().__init__(label, dataset.shape or (), dataset.dtype)
        self._dataset = dataset

    def read(self) -> np.ndarray:
        return self._dataset[()]

    def read_frames(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        # Read runs along the last scan axis. A run may skip frames only inside a chunk, which is
        # decompressed whole in any case.
        chunk = self._dataset.chunks[-3] if self._dataset.chunks else 1
        block = chunk * max(1, BLOCK_BYTES // (chunk * self.frame_bytes))
        rows, columns = np.divmod(indices, self.shape[-3])
        starts_run = (np.diff(rows) > 0) | (np.diff(columns // chunk) > 1) | (np.diff(columns // block) > 0)
        for start, stop in pairwise([0, *(np.flatnonzero(starts_run) + 1), len(indices)]):
            if len(wanted := columns[start:stop]):
                row = np.unravel_index(rows[start], self.shape[:-3])
                yield self._dataset[(*row, slice(wanted[0], wanted[-1] + 1))][wanted - wanted[0]]


class Hdf5File(Container):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        # Some parallel file systems have no locks, and a reader needs none.
        self._file = h5py.File(path, "r", locking=False)

    def names(self) -> list[str]:
        found: list[str] = []
        self._file.visititems(lambda name, item: found.append(name) if isinstance(item, h5py.Dataset) else None)
        return found

    def array(self, name: str) -> StoredArray | None:
        item = self._file.get(name)
        return Hdf5Array(f"'{name}' in {self.path}", item) if isinstance(item, h5py.Dataset) else None

    def attributes(self) -> Mapping[str, Any]:
        return self._file.attrs
