"""Zarr, versions 2 and 3, as a folder or zipped."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ptyrecon.io.formats.base import Container, StoredArray
from ptyrecon.io.formats.chunked import ChunkedArray

# One of these is at the top of every store.
MARKS = ("zarr.json", ".zgroup", ".zarray")


def is_zarr_folder(path: Path) -> bool:
    return any((path / mark).is_file() for mark in MARKS)


@contextmanager
def _node(path: Path, name: str) -> Iterator[Any]:
    """The array or group of that name, or None. A store that is one array goes by its own name."""
    import zarr  # which is slow to import

    with ExitStack() as stack:
        store = path if path.is_dir() else stack.enter_context(zarr.storage.ZipStore(path, mode="r"))
        root = zarr.open(store, mode="r")
        if isinstance(root, zarr.Array):
            yield root if name in ("/", path.stem) else None
        else:
            yield root if name == "/" else root.get(name.strip("/"))


def _array_names(folder: Path | zipfile.Path, name: str = "") -> Iterator[str]:
    """From the stored descriptions, since the library fails on the first array of Python objects."""
    mark = next((folder / mark for mark in MARKS if (folder / mark).is_file()), None)
    description = json.loads(mark.read_bytes()) if mark else None
    if not isinstance(description, dict):
        return
    if "shape" not in description:
        for child in folder.iterdir():
            yield from _array_names(child, f"{name}/{child.name}") if child.is_dir() else ()
    elif description.get("dtype") != "|O" or not name:
        yield name[1:]


class ZarrStore(Container):
    def names(self) -> list[str]:
        with ExitStack() as stack:
            is_zipped = not self.path.is_dir()
            top = zipfile.Path(stack.enter_context(zipfile.ZipFile(self.path))) if is_zipped else self.path
            return sorted(name or self.path.stem for name in _array_names(top))

    def array(self, name: str) -> StoredArray | None:
        with _node(self.path, name) as node:
            if not hasattr(node, "shape"):
                return None
            coding = {key: value for key, value in node.metadata.to_dict().items() if key != "attributes"}
            if "pickle" in repr(coding).lower():
                raise ValueError(f"'{name}' is pickled, and ptyrecon unpickles nothing")
            label = f"'{name.strip('/')}' in {self.path}"
            return ChunkedArray(label, partial(_node, self.path, name), node.shape, node.dtype, node.chunks)

    def attributes(self, names: tuple[str, ...], of: str = "/") -> Mapping[str, Any]:
        with _node(self.path, of) as node:
            stated = {} if node is None else node.attrs
            return {name: stated[name] for name in names if name in stated}
