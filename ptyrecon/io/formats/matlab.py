"""MATLAB v7.3 files: HDF5 with every array's axes reversed, shown here as MATLAB shows them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ptyrecon.io.formats.base import BLOCK_BYTES, LoadedArray, StoredArray
from ptyrecon.io.formats.hdf5 import Hdf5File, open_hdf5
from ptyrecon.io.formats.views import Turned, transposed

MAX_COMPLEX_VALUES = 2**26


class ScanFirst(StoredArray):
    """MATLAB's (frames, y, x), in which every frame is spread over the whole file."""

    def __init__(self, path: Path, name: str, stored: StoredArray) -> None:
        super().__init__(stored.label, stored.shape[::-1], stored.dtype)
        self._path = path
        self._name = name

    def read_frames(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        block = max(1, 8 * BLOCK_BYTES // self.frame_bytes)
        with open_hdf5(self._path) as file:
            for wanted in np.split(indices, np.flatnonzero(np.diff(indices // block)) + 1):
                if len(wanted):
                    yield file[self._name][..., wanted[0] : wanted[-1] + 1].T[wanted - wanted[0]]


class MatlabFile(Hdf5File):
    def names(self) -> list[str]:
        return [name for name in super().names() if not name.startswith("#")]

    def array(self, name: str) -> StoredArray | None:
        stored = super().array(name)
        if stored is None or len(stored.shape) < 2:
            return stored
        if stored.dtype.names == ("real", "imag") and np.prod(stored.shape) <= MAX_COMPLEX_VALUES:
            parts = stored.read()
            stored = LoadedArray(stored.label, parts["real"] + 1j * parts["imag"])
        elif len(stored.shape) == 3 and stored.shape[0] == stored.shape[1] != stored.shape[2]:
            return ScanFirst(self.path, name, stored)
        return Turned(stored, transposed)
