"""HDF5 files. None stays open between reads, so that others may write to it."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (importing it registers the detectors' compression filters)
import numpy as np

from ptyrecon.io.formats.base import BLOCK_BYTES, Container, StoredArray


def open_hdf5(path: Path) -> h5py.File:
    # Some parallel file systems have no locks, and a reader needs none.
    return h5py.File(path, "r", locking=False)


class Hdf5Array(StoredArray):
    def __init__(self, path: Path, name: str, dataset: h5py.Dataset) -> None:
        super().__init__(f"'{name}' in {path}", dataset.shape or (), dataset.dtype)
        self._path = path
        self._name = name
        self._chunks = dataset.chunks

    def read(self) -> np.ndarray:
        with open_hdf5(self._path) as file:
            return file[self._name][()]

    def read_frames(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        # Read runs along the last scan axis. A run may skip frames only inside a chunk, which is
        # decompressed whole in any case.
        chunk = self._chunks[-3] if self._chunks else 1
        block = chunk * max(1, BLOCK_BYTES // (chunk * self.frame_bytes))
        rows, columns = np.divmod(indices, self.shape[-3])
        starts_run = (np.diff(rows) > 0) | (np.diff(columns // chunk) > 1) | (np.diff(columns // block) > 0)
        with open_hdf5(self._path) as file:
            dataset = file[self._name]
            for start, stop in pairwise([0, *(np.flatnonzero(starts_run) + 1), len(indices)]):
                if len(wanted := columns[start:stop]):
                    row = np.unravel_index(rows[start], self.shape[:-3])
                    yield dataset[(*row, slice(wanted[0], wanted[-1] + 1))][wanted - wanted[0]]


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
            # HDF5 would fill the frames of a missing part with zeros, and say nothing.
            for part in (
                {source.file_name for source in item.virtual_sources()} - {"."} if item.is_virtual else ()
            ):
                folder = Path(item.file.filename).parent
                if "%b" not in part and not any(
                    map(Path.exists, (folder / part, folder / Path(part).name, Path(part)))
                ):
                    raise FileNotFoundError(f"a part of '{name}' is in {part}, which is missing")
            return Hdf5Array(self.path, name, item)

    def attributes(self, names: tuple[str, ...], of: str = "/") -> Mapping[str, Any]:
        with open_hdf5(self.path) as file:
            return {name: file[of].attrs[name] for name in names if name in file[of].attrs}
