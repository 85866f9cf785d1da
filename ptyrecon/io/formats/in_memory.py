"""Arrays that a Python program lends to a run, under a name that stands in for a file's."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np

from ptyrecon.io.formats.base import Container, LoadedArray, StoredArray

_numbers = count(1)
_lent: dict[str, Container] = {}


class _InMemory(Container):
    def __init__(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        super().__init__(Path(name))
        self._arrays = arrays

    def names(self) -> list[str]:
        return list(self._arrays)

    def array(self, name: str) -> StoredArray | None:
        return LoadedArray(f"the array {name}", self._arrays[name]) if name in self._arrays else None


@contextmanager
def lending(arrays: Mapping[str, np.ndarray]) -> Iterator[str]:
    """Yields the name to give as `data.file`."""
    name = f"(arrays in memory {next(_numbers)})"
    _lent[name] = _InMemory(name, arrays)
    try:
        yield name
    finally:
        del _lent[name]


def lent_as(path: Path) -> Container | None:
    return _lent.get(path.name)
