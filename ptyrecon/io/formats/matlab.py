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
    frames = stored.reordered(axes[::-1] if is_scan_first else [*axes[:-2], axes[-1], axes[-2]])
    frames.is_order_guessed = is_scan_first
    return frames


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


def _loaded(path: Path, as_classes: bool = False) -> dict[str, np.ndarray]:
    """`as_classes` gives each array the type of its class, but drops any imaginary part."""
    from scipy.io import matlab

    try:
        with warnings.catch_warnings(action="ignore"):  # of objects that hold no numbers
            variables = matlab.loadmat(path, appendmat=False, mat_dtype=as_classes)
    except (matlab.MatReadError, TypeError) as error:
        raise ValueError(error) from None
    named = (item for item in variables.items() if not item[0].startswith("__"))
    return {field: values for name, value in named for field, values in _fields(name, value)}


class _OldArray(LoadedArray):
    """MATLAB stores whole numbers of any class in the smallest type that holds them."""

    def __init__(self, stored: StoredArray, path: Path, name: str) -> None:
        super().__init__(stored.label, stored.read())
        self.is_order_guessed = stored.is_order_guessed
        self._path = path
        self._name = name

    @property
    def declared_dtype(self) -> np.dtype:
        return np.result_type(self.dtype, _loaded(self._path, as_classes=True)[self._name].dtype)


class OldMatlabFile(MatlabFile):
    """Versions 5 to 7, which can only be read whole."""

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        return _loaded(self.path)

    def names(self) -> list[str]:
        return list(self._arrays)

    def array(self, name: str) -> StoredArray | None:
        field = name.strip("/").replace(".", "/")
        if field not in self._arrays:
            return None
        frames = _as_frames(LoadedArray(f"'{name}' in {self.path}", self._arrays[field].T))
        return _OldArray(frames, self.path, field)
