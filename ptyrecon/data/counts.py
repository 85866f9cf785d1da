"""Where a rank keeps its cleaned frames: on its device if they fit, or else streamed with read-ahead."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ptyrecon.io.files import naming
from ptyrecon.io.formats.base import BLOCK_BYTES

_SIGNED_BY_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class OnDisk:
    """Frames in a nameless file, which goes when the process does. It is indexed like an array."""

    def __init__(self, shape: tuple[int, int, int], dtype: np.dtype, folder: Path) -> None:
        self.shape = shape
        self.dtype = dtype
        self._label = folder / "(a temporary copy of the frames, which exceed the memory)"
        with naming(self._label):
            self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._frame_bytes = shape[1] * shape[2] * dtype.itemsize

    def __setitem__(self, rows: np.ndarray, frames: np.ndarray) -> None:
        with naming(self._label):
            for row, frame in zip(rows.tolist(), np.ascontiguousarray(frames, self.dtype), strict=True):
                left = frame.data.cast("B")
                while left:
                    offset = (row + 1) * self._frame_bytes - len(left)
                    left = left[os.pwrite(self._file.fileno(), left, offset) :]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        frames = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for frame, row in zip(frames, rows.tolist(), strict=True):
            os.preadv(self._file.fileno(), [frame.data], row * self._frame_bytes)
        return frames


Held = np.ndarray | OnDisk


def room_for(shape: tuple[int, int, int], dtype: np.dtype, scratch: Path | None) -> Held:
    """With `scratch`, the frames go to a file in that folder."""
    return np.empty(shape, dtype) if scratch is None else OnDisk(shape, dtype, scratch)


def in_blocks(held: Held) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows, and their frames."""
    size = max(1, BLOCK_BYTES // (held.shape[1] * held.shape[2] * held.dtype.itemsize))
    for start in range(0, held.shape[0], size):
        rows = np.arange(start, min(start + size, held.shape[0]))
        yield rows, held[rows]


def _signed(frames: Tensor) -> Tensor:
    """torch cannot index unsigned types wider than a byte on every device."""
    return frames.view(_SIGNED_BY_SIZE[frames.itemsize])


class Resident:
    def __init__(self, frames: Tensor) -> None:
        self.frames = frames  # (rows, y, x) in the stored type, on the device

    def expect(self, batches: Sequence[np.ndarray]) -> None:
        """Announce the rows that will be selected, in order."""

    def select(self, rows: Tensor) -> Tensor:
        return _signed(self.frames).index_select(0, rows).view(self.frames.dtype)

    def on_host(self, rows: np.ndarray) -> np.ndarray:
        return self.select(torch.from_numpy(rows).to(self.frames.device)).cpu().numpy()


class Streamed:
    """While one batch is in use, a thread fetches the next."""

    def __init__(self, held: Held, device: torch.device) -> None:
        self._held = held
        self._device = device
        self._fetcher = ThreadPoolExecutor(1)
        self._following: dict[bytes, np.ndarray] = {}
        self._fetching: dict[bytes, Future[np.ndarray]] = {}

    def expect(self, batches: Sequence[np.ndarray]) -> None:
        self._following = {rows.tobytes(): following for rows, following in pairwise(batches)}

    def select(self, rows: Tensor) -> Tensor:
        wanted = rows.cpu().numpy()
        fetched = self._fetching.get(wanted.tobytes())
        frames = self._held[wanted] if fetched is None else fetched.result()
        self._fetching = {}
        if (following := self._following.get(wanted.tobytes())) is not None:
            self._fetching = {following.tobytes(): self._fetcher.submit(self._held.__getitem__, following)}
        return torch.from_numpy(frames).to(self._device)

    def on_host(self, rows: np.ndarray) -> np.ndarray:
        return self._held[rows]


class Picked:
    """Some pixels of each frame. They are picked as they are needed, which takes no memory."""

    def __init__(self, whole: "Counts", pixels: Tensor) -> None:
        self._whole = whole
        self._pixels = pixels  # (y, x): indices into a flat frame

    def expect(self, batches: Sequence[np.ndarray]) -> None:
        self._whole.expect(batches)

    def select(self, rows: Tensor) -> Tensor:
        frames = self._whole.select(rows)
        self._pixels = self._pixels.to(frames.device)
        return _signed(frames).flatten(1)[:, self._pixels].view(frames.dtype)

    def on_host(self, rows: np.ndarray) -> np.ndarray:
        return self._whole.on_host(rows).reshape(len(rows), -1)[:, self._pixels.cpu().numpy()]


Counts = Resident | Streamed | Picked


def served_to(device: torch.device, held: Held, is_streamed: bool) -> Counts:
    """Frames on disk are always streamed."""
    if is_streamed or isinstance(held, OnDisk):
        return Streamed(held, device)
    return Resident(torch.as_tensor(held).to(device))
