"""Frames from any array that can be sliced, whatever its chunks and the order of its axes."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ptyrecon.io.formats.base import BLOCK_BYTES, Block, StoredArray, in_blocks_of

# Where each frame is spread over the whole file, so much is read at once.
SCATTERED_TILE_BYTES = 2**26
# Chunks that span more frames than fill this are decompressed more than once.
MAX_TILE_BYTES = 2**29


class ChunkedArray(StoredArray):
    def __init__(
        self,
        label: str,
        opened: Callable[[], AbstractContextManager[Any]],
        stored_shape: Sequence[int],
        dtype: np.dtype,
        chunks: Sequence[int] | None = None,
        order: Sequence[int] | None = None,
    ) -> None:
        """`opened` gives the array while it is read. `order` lists its axes as they are to be shown."""
        self._opened = opened
        self._stored_shape = tuple(map(int, stored_shape))
        self._chunks = chunks
        self._order = list(range(len(stored_shape)) if order is None else order)
        super().__init__(label, tuple(self._stored_shape[axis] for axis in self._order), dtype)

    def reordered(self, order: Sequence[int]) -> "ChunkedArray":
        stored_order = [self._order[axis] for axis in order]
        return ChunkedArray(
            self.label, self._opened, self._stored_shape, self.dtype, self._chunks, stored_order
        )

    def read(self) -> np.ndarray:
        with self._opened() as array:
            return np.asarray(array[...]).transpose(self._order)

    def _tile(self) -> np.ndarray:
        """For each scan axis: how many frames along it cost no more to read than one."""
        scan_axes = self._order[:-2]
        tile = np.array([self._chunks[axis] if self._chunks else 1 for axis in scan_axes])
        is_scattered = max(scan_axes) > min(self._order[-2:])
        for index in np.argsort(scan_axes)[::-1] if is_scattered else ():
            room = max(1, SCATTERED_TILE_BYTES // (math.prod(tile) * self.frame_bytes))
            tile[index] = min(tile[index] * room, self.shape[index])
        while tile.max() > 1 and math.prod(tile) * self.frame_bytes > MAX_TILE_BYTES:
            tile[tile.argmax()] = math.ceil(tile.max() / 2)
        return tile

    def _runs(self, places: np.ndarray) -> list[np.ndarray]:
        """Groups of the (frames, scan axes) places, each in adjacent tiles along the last scan axis."""
        tile = self._tile()
        tiles = places // tile
        in_order = np.lexsort(tiles.T[::-1])
        tiles = tiles[in_order]
        tiles_per_block = max(1, BLOCK_BYTES // (math.prod(tile) * self.frame_bytes))
        starts_run = np.diff(tiles[:, :-1], axis=0).any(1) | (np.diff(tiles[:, -1]) > 1)
        starts_run |= np.diff(tiles[:, -1] // tiles_per_block) > 0
        return [np.sort(run) for run in np.split(in_order, np.flatnonzero(starts_run) + 1) if len(run)]

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        if len(self.shape) == 2:
            yield indices, self.read()[None][indices]
            return
        places = np.column_stack(np.unravel_index(indices, self.shape[:-2]))
        with self._opened() as array:
            for run in self._runs(places):
                starts = places[run].min(0)
                box = [slice(None)] * len(self.shape)
                for axis, start, last in zip(
                    self._order, starts.tolist(), places[run].max(0).tolist(), strict=False
                ):
                    box[axis] = slice(start, last + 1)
                values = np.asarray(array[tuple(box)]).transpose(self._order)
                for some in in_blocks_of(run, self.frame_bytes):
                    yield indices[some], values[tuple((places[some] - starts).T)]
