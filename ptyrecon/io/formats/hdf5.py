"""HDF5 files. None stays open between reads, so that others may write to it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (importing it registers the detectors' compression filters)

from ptyrecon.io.formats.base import Container, StoredArray
from ptyrecon.io.formats.chunked import ChunkedArray


def open_hdf5(path: Path) -> h5py.File:
    # Some parallel file systems have no locks, and a reader needs none.
    return h5py.File(path, "r", locking=False)


@contextmanager
def _dataset(path: Path, name: str) -> Iterator[h5py.Dataset]:
    with open_hdf5(path) as file:
        yield file[name]


def _require_parts(name: str, dataset: h5py.Dataset) -> None:
    """HDF5 would fill the frames of a virtual dataset's missing part with zeros, and say nothing."""
    folder = Path(dataset.file.filename).parent
    for part in {source.file_name for source in dataset.virtual_sources()} - {"."}:
        places = (folder / part, folder / Path(part).name, Path(part))
        if "%b" not in part and not any(map(Path.exists, places)):
            raise FileNotFoundError(f"a part of '{name}' is in {part}, which is missing")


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
            if item.is_virtual:
                _require_parts(name, item)
            label = f"'{name.lstrip('/')}' in {self.path}"
            return ChunkedArray(
                label, partial(_dataset, self.path, name), item.shape or (), item.dtype, item.chunks
            )

    def attributes(self, names: tuple[str, ...], of: str = "/") -> Mapping[str, Any]:
        with open_hdf5(self.path) as file:
            stated = file[of].attrs if of in file else {}
            return {name: stated[name] for name in names if name in stated}
