"""Electron microscope vendors' files, through RosettaSciIO."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ptyrecon.io.formats.base import BLOCK_BYTES, StoredArray

# Only readers that never unpickle.
READERS = {
    ".mib": "quantumdetector",
    ".dm3": "digitalmicrograph",
    ".dm4": "digitalmicrograph",
    ".blo": "blockfile",
    ".mrc": "mrc",
}


@contextmanager
def _as_bad_file() -> Iterator[None]:
    """The readers raise all kinds of error on a file that they do not understand."""
    try:
        yield
    except ImportError as error:
        raise ValueError(
            f"it needs {error.name}; install ptyrecon with its extra, as in pip install '.[vendors]'"
        ) from None
    except Exception as error:
        raise ValueError(f"RosettaSciIO says: {str(error).rstrip('.') or type(error).__name__}") from None


class VendorArray(StoredArray):
    def __init__(self, path: Path) -> None:
        with _as_bad_file():
            reader = importlib.import_module(f"rsciio.{READERS[path.suffix.lower()]}")
            options = {}
            if path.suffix.lower() == ".mib":
                # Left to itself, the reader guesses the lines from timestamps and drops what does not fit.
                stack = reader.load_mib_data(str(path), lazy=True)
                options = {"navigation_shape": (len(stack) if stack.ndim > 2 else 1,)}
            signals = reader.file_reader(str(path), lazy=True, **options)
            self.signal: dict[str, Any] = max(signals, key=lambda signal: signal["data"].size)
        data = self.signal["data"]
        self._data = data if data.ndim > 2 else data[None]
        super().__init__(str(path), self._data.shape, data.dtype)

    def read_frames(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        rows, columns = np.divmod(indices, self.shape[-3])
        block = max(1, 4 * BLOCK_BYTES // self.frame_bytes)
        starts = np.flatnonzero((np.diff(rows) > 0) | (np.diff(columns // block) > 0)) + 1
        for run in filter(len, np.split(np.arange(len(indices)), starts)):
            wanted = columns[run]
            row = np.unravel_index(rows[run[0]], self.shape[:-3])
            with _as_bad_file():
                frames = np.asarray(self._data[(*map(int, row), slice(int(wanted[0]), int(wanted[-1]) + 1))])
            yield frames[wanted - wanted[0]]
