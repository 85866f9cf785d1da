"""Electron microscope vendors' files, through RosettaSciIO."""

import importlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ptyrecon.io.formats.base import BLOCK_BYTES, OneArray
from ptyrecon.io.formats.chunked import ChunkedArray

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


class VendorFile(OneArray):
    """Its array is the largest signal in the file."""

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
        data = data if data.ndim > 2 else data[None]

        @contextmanager
        def opened() -> Iterator[Any]:
            with _as_bad_file():
                yield data

        # A slice is slow to set up, so it pays to read through frames that are not wanted.
        run = max(1, 4 * BLOCK_BYTES // (math.prod(data.shape[-2:]) * data.itemsize))
        chunks = (*[1] * (data.ndim - 3), run, *data.shape[-2:])
        super().__init__(path, "vendor", ChunkedArray(str(path), opened, data.shape, data.dtype, chunks))
