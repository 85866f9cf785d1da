"""MATLAB's files. An array that MATLAB shows as (y, x, scan axes...) is a stack of frames."""

import math
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ptyrecon.io.formats.base import Container, LoadedArray, StoredArray
from ptyrecon.io.formats.hdf5 import Hdf5File

MAX_COMPLEX_VALUES = 2**26
MAX_STRUCT_DEPTH = 4


def _as_frames(stored: StoredArray) -> StoredArray:
    """`stored` has MATLAB's axes in reverse, as in its files."""
    axes = list(range(len(stored.shape)))
    if len(axes) < 2:
        return stored
    is_scan_first = len(axes) == 3 and stored.shape[0] == stored.shape[1] != stored.shape[2]
    return stored.reordered(axes[::-1] if is_scan_first else [*axes[:-2], axes[-1], axes[-2]])


class MatlabFile(Container):
    """Version 7.3, which is HDF5."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._hdf5 = Hdf5File(path)

    def names(self) -> list[str]:
        return [name for name in self._hdf5.names() if not name.startswith("#")]

    def array(self, name: str) -> StoredArray | None:
        stored = self._hdf5.array(name)
        if (
            stored
            and stored.dtype.names == ("real", "imag")
            and math.prod(stored.shape) <= MAX_COMPLEX_VALUES
        ):
            parts = stored.read()
            stored = LoadedArray(stored.label, parts["real"] + 1j * parts["imag"])
        return stored and _as_frames(stored)


def _fields(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays of numbers in a variable, which may be a struct."""
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.kind in "biufc":
        yield name, value
    elif value.dtype.names and value.size == 1 and depth < MAX_STRUCT_DEPTH:
        for field in value.dtype.names:
            yield from _fields(f"{name}/{field}", value[field].item(), depth + 1)


class OldMatlabFile(MatlabFile):
    """Versions 5 to 7, which can only be read whole."""

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        from scipy.io import matlab

        try:
            with warnings.catch_warnings(action="ignore"):  # of objects that hold no numbers
                variables = matlab.loadmat(self.path, appendmat=False)
        except (matlab.MatReadError, TypeError) as error:
            raise ValueError(error) from None
        named = (item for item in variables.items() if not item[0].startswith("__"))
        return {path: values for name, value in named for path, values in _fields(name, value)}

    def names(self) -> list[str]:
        return list(self._arrays)

    def array(self, name: str) -> StoredArray | None:
        values = self._arrays.get(name.strip("/").replace(".", "/"))
        return None if values is None else _as_frames(LoadedArray(f"'{name}' in {self.path}", values.T))
