"""What every file format offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

BLOCK_BYTES = 2**22

# Some ascending indices, and the (frames, y, x) array of those frames.
Block = tuple[np.ndarray, np.ndarray]


class StoredArray(ABC):
    """An array that has not been read yet. As a stack of frames, its leading axes are flattened."""

    is_order_guessed = False  # if it has three axes, and its frames might lie along the last

    def __init__(self, label: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.label = label
        self.shape = shape
        self.dtype = dtype

    @property
    def declared_dtype(self) -> np.dtype:
        """The type that holds the other files of its series too."""
        return self.dtype

    @property
    def num_frames(self) -> int:
        return math.prod(self.shape[:-2])

    @property
    def frame_shape(self) -> tuple[int, int]:
        return self.shape[-2], self.shape[-1]

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * self.dtype.itemsize

    @abstractmethod
    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        """The frames at ascending indices, in blocks of modest size and in whatever order suits the file."""

    def read_frames(self, indices: np.ndarray) -> np.ndarray:
        """The same as one (frames, y, x) array."""
        frames = np.empty((len(indices), *self.frame_shape), self.dtype)
        for found, block in self.read_blocks(indices):
            frames[np.searchsorted(indices, found)] = block
        return frames

    def read(self) -> np.ndarray:
        """The whole array."""
        return self.read_frames(np.arange(self.num_frames)).reshape(self.shape)

    def reordered(self, order: Sequence[int]) -> "StoredArray":
        """With its axes in another order, as by `np.transpose`."""
        return LoadedArray(self.label, self.read().transpose(order))


class LoadedArray(StoredArray):
    """Values that are in memory already."""

    def __init__(self, label: str, values: np.ndarray) -> None:
        super().__init__(label, values.shape, values.dtype)
        self._values = values

    def read(self) -> np.ndarray:
        return self._values

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        for some in in_blocks_of(indices, self.frame_bytes):
            yield some, self._values[None][np.unravel_index(some, (1, *self.shape[:-2]))]


def in_blocks_of(indices: np.ndarray, frame_bytes: int) -> Iterator[np.ndarray]:
    size = max(1, BLOCK_BYTES // frame_bytes)
    return (indices[start : start + size] for start in range(0, len(indices), size))


class Container(ABC):
    """A file of named arrays."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def array(self, name: str) -> StoredArray | None: ...

    def attributes(self, names: tuple[str, ...], of: str = "/") -> Mapping[str, Any]:
        """Those of the named attributes that the file, or an array or group in it, has."""
        return {}


class OneArray(Container):
    """A file that is a single array, which goes by its name."""

    def __init__(self, path: Path, kind: str, stored: StoredArray) -> None:
        super().__init__(path)
        self.kind = kind
        self.stored = stored

    def names(self) -> list[str]:
        return [self.path.stem]

    def array(self, name: str) -> StoredArray | None:
        return self.stored if name == self.path.stem else None
