"""Electron microscope vendors' files, through RosettaSciIO."""

import importlib
import math
import re
import string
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
SHORTEST_MIB_HEADER_BYTES = 384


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


def _reader(path: Path) -> Any:
    return importlib.import_module(f"rsciio.{READERS[path.suffix.lower()]}")


def _frames_in(path: Path, data: Any) -> ChunkedArray:
    data = data if data.ndim > 2 else data[None]

    @contextmanager
    def opened() -> Iterator[Any]:
        with _as_bad_file():
            yield data

    # A slice is slow to set up, so it pays to read through frames that are not wanted.
    run = max(1, 4 * BLOCK_BYTES // (math.prod(data.shape[-2:]) * data.itemsize))
    chunks = (*[1] * (data.ndim - 3), run, *data.shape[-2:])
    return ChunkedArray(str(path), opened, data.shape, data.dtype, chunks)


class VendorFile(OneArray):
    """Its array is the largest signal in the file."""

    def __init__(self, path: Path) -> None:
        with _as_bad_file():
            signals = _reader(path).file_reader(str(path), lazy=True)
            self.signal: dict[str, Any] = max(signals, key=lambda signal: signal["data"].size)
        super().__init__(path, "vendor", _frames_in(path, self.signal["data"]))


def merlin_header_of(path: Path) -> Path | None:
    """Numbered files share the header of their acquisition."""
    headers = (path.with_name(f"{stem}.hdr") for stem in (path.stem, path.stem.rstrip(string.digits)))
    return next(filter(Path.is_file, headers), None)


class MerlinFile(OneArray):
    """The library's `file_reader` would guess the lines from timestamps, and drop what does not fit."""

    def __init__(self, path: Path) -> None:
        header = merlin_header_of(path)
        text = header.read_text("latin-1") if header else ""
        self.header = dict(re.findall(r"^(.+?):?\t(.*)", text, re.MULTILINE))
        with _as_bad_file():
            from_the_bottom = _reader(path).load_mib_data(str(path), lazy=True)
        with path.open("rb") as file:
            self.assembly = file.read(SHORTEST_MIB_HEADER_BYTES).split(b",")[7].decode()
        super().__init__(path, "vendor", _frames_in(path, from_the_bottom[..., ::-1, :]))
