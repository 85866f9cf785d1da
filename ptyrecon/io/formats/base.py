"""What every file format offers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

BLOCK_BYTES = 2**22


class StoredArray(ABC):
    """An array that has not been read yet. As a stack of frames, its leading axes are flattened."""

    def __init__(self, label: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.label = label
        self.shape = shape
        self.dtype = dtype

    @property
    def num_frames(self) -> int:
        return math.prod(self.shape[:-2])

    @property
    def frame_shape(self) -> tuple[int, int]:
        return self.shape[-2], self.shape[-1]

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * self.dtype.itemsize

    def read(self) -> np.ndarray:
        """The whole array."""
        return np.concatenate(list(self.read_frames(np.arange(self.num_frames)))).reshape(self.shape)

    @abstractmethod
    def read_frames(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        """The frames at ascending indices, as (frames, y, x) blocks of modest size."""


class LoadedArray(StoredArray):
    """Values that are in memory already."""

    def __init__(self, label: str, values: np.ndarray) -> None:
        super().__init__(label, values.shape, values.dtype)
        self._values = values

    def read(self) -> np.ndarray:
        return self._values

    def read_frames(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        yield self._values[np.unravel_index(indices, self.shape[:-2])]


class Container(ABC):
    """A file of named arrays."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def array(self, name: str) -> StoredArray | None: ...

    def attributes(self, names: tuple[str, ...], of: str = "/") -> Mapping[str, Any]:
        """Those of the named attributes that the file, or an array in it, has."""
        return {}


class OneArray(Container):
    """A file or a folder that is a single array, which goes by its name."""

    def __init__(self, path: Path, kind: str, stored: StoredArray) -> None:
        super().__init__(path)
        self.kind = kind
        self.stored = stored

    def names(self) -> list[str]:
        return [self.path.stem]

    def array(self, name: str) -> StoredArray | None:
        return self.stored if name == self.path.stem else None
