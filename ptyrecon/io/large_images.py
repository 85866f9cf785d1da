"""Images too large for one rank's memory: a file stands in for the array, and they are used a part at a time.

Code that may meet them reaches `(..., y, x)` images only by `shape`, `dtype`, `len` and slicing.
"""

import math
import os
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from ptyrecon.io.files import naming

# An image of more pixels is wide. It is analysed in tiles, or thinned, whether it is in memory or not.
MAX_NARROW_PX = 1100**2
TILE_PX = 512
BAND_PX = 2**18
THINNED_PX = 700**2


def is_wide(shape: tuple[int, ...]) -> bool:
    return math.prod(shape[-2:]) > MAX_NARROW_PX


def thinning(shape: tuple[int, ...]) -> int:
    """The stride at which an overview is taken."""
    return math.ceil(math.sqrt(math.prod(shape[-2:]) / THINNED_PX)) if is_wide(shape) else 1


def bands(shape: tuple[int, ...]) -> Iterator[slice]:
    """Runs of rows that together make up an image."""
    rows = max(1, BAND_PX // max(1, shape[-1]))
    for top in range(0, shape[-2], rows):
        yield slice(top, min(top + rows, shape[-2]))


def tiles(shape: tuple[int, ...]) -> dict[tuple[int, int], tuple[slice, slice]]:
    """Of about equal size, by their row and column. A narrow image is one tile."""
    counts = [math.ceil(side / TILE_PX) if is_wide(shape) else 1 for side in shape[-2:]]
    rows, columns = (
        [slice(side * index // count, side * (index + 1) // count) for index in range(count)]
        for side, count in zip(shape[-2:], counts, strict=True)
    )
    return {(row, column): (rows[row], columns[column]) for row, column in np.ndindex(*counts)}


class FileImages:
    """(y, x) or (planes, y, x) in a nameless file, which goes when this does."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, folder: Path) -> None:
        self.shape = shape
        self.ndim = len(shape)
        self.dtype = np.dtype(dtype)
        self.folder = folder
        self._label = folder / "(a temporary copy of the object, which is split over the ranks)"
        with naming(self._label), tempfile.TemporaryFile(dir=folder) as file:
            self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)

    def __len__(self) -> int:
        return self.shape[0]

    def _rows(self, key: tuple) -> tuple[np.ndarray, range]:
        """Where in the file each chosen row's first chosen pixel lies, and the chosen columns."""
        *planes, rows, columns = key
        row_numbers = np.arange(math.prod(self.shape[:-1])).reshape(self.shape[:-1])[(*planes, rows)]
        chosen = range(*columns.indices(self.shape[-1]))
        return (row_numbers * self.shape[-1] + chosen.start) * self.dtype.itemsize, chosen

    def __getitem__(self, key: tuple) -> np.ndarray:
        offsets, columns = self._rows(key)
        values = np.empty((*offsets.shape, len(columns)), self.dtype)
        line = np.zeros(max(0, columns.stop - columns.start), self.dtype)
        for index, offset in np.ndenumerate(offsets):
            os.preadv(self._descriptor, [line.data], offset)
            values[index] = line[:: columns.step]
        return values

    def __setitem__(self, key: tuple, values: np.ndarray | float) -> None:
        offsets, columns = self._rows(key)
        lines = np.broadcast_to(values, (*offsets.shape, len(columns))).astype(self.dtype, order="C")
        with naming(self._label):
            for index, offset in np.ndenumerate(offsets):
                left = lines[index].view(np.uint8).data
                while left:
                    left = left[os.pwrite(self._descriptor, left, offset + lines[index].nbytes - len(left)) :]


def new_images(shape: tuple[int, ...], dtype: DTypeLike, folder: Path | None) -> np.ndarray:
    """To be filled. With a folder, wide ones go to a file there."""
    if folder is None or not is_wide(shape):
        return np.empty(shape, dtype)
    return cast(np.ndarray, FileImages(shape, dtype, folder))


def folder_of(images: np.ndarray) -> Path | None:
    """Where to keep others like them."""
    return images.folder if isinstance(images, FileImages) else None
