"""NumPy's .npy and .npz files, read as streams so that a rank never holds frames that are not its own."""

import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ptyrecon.io.formats.base import Block, Container, LoadedArray, StoredArray


class NpyArray(StoredArray):
    def __init__(self, label: str, open_stream: Callable[[], IO[bytes]]) -> None:
        self._open = open_stream
        with open_stream() as stream:
            is_first_version = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, self._is_column_major, dtype = read_header(stream)
            self._offset = stream.tell()
        super().__init__(label, shape, dtype)

    def read(self) -> np.ndarray:
        with self._open() as stream:
            return npy.read_array(stream, allow_pickle=False)

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        if self._is_column_major:  # each frame is spread over the whole file
            yield from LoadedArray(self.label, self.read()).read_blocks(indices)
            return
        with self._open() as stream:
            for index in indices.tolist():
                stream.seek(self._offset + index * self.frame_bytes)
                if len(frame := stream.read(self.frame_bytes)) < self.frame_bytes:
                    raise EOFError(f"it ends within frame {index} of {self.num_frames}")
                yield np.array([index]), np.frombuffer(frame, self.dtype).reshape(1, *self.frame_shape)


class NpyFile(Container):
    """Its one array goes by the file's name."""

    def names(self) -> list[str]:
        return [self.path.stem]

    def array(self, name: str) -> StoredArray | None:
        return NpyArray(str(self.path), lambda: self.path.open("rb")) if name in self.names() else None


class NpzFile(Container):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._archive = zipfile.ZipFile(path)

    def names(self) -> list[str]:
        return [name.removesuffix(".npy") for name in self._archive.namelist() if name.endswith(".npy")]

    def array(self, name: str) -> StoredArray | None:
        if name not in self.names():
            return None
        return NpyArray(f"'{name}' in {self.path}", lambda: self._archive.open(name + ".npy"))
