"""Arrays that are made of other arrays, and are still read only on demand."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ptyrecon.io.formats.base import Block, StoredArray

UINT32_MAX = 2**32 - 1


class Stacked(StoredArray):
    """The frames of several arrays, one after the other."""

    def __init__(self, label: str, parts: Sequence[StoredArray]) -> None:
        for part in parts:
            if len(part.shape) < 2 or (part.shape[-2:], part.dtype) != (parts[0].shape[-2:], parts[0].dtype):
                raise ValueError(
                    f"{part.label} is {part.dtype} of shape {part.shape}, unlike the frames before it, "
                    f"{parts[0].dtype} of {parts[0].shape[-2:]}"
                )
        self._parts = parts
        self._starts = np.cumsum([0, *(part.num_frames for part in parts)])
        super().__init__(label, (int(self._starts[-1]), *parts[0].frame_shape), parts[0].dtype)

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        groups = np.split(indices, np.searchsorted(indices, self._starts[1:-1]))
        for part, start, wanted in zip(self._parts, self._starts, groups, strict=False):
            for found, frames in part.read_blocks(wanted - start) if len(wanted) else ():
                yield found + start, frames


class Turned(StoredArray):
    """An array whose frames are transposed or flipped."""

    def __init__(self, stored: StoredArray, turn: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(stored.label, turn(np.broadcast_to(0, stored.shape)).shape, stored.dtype)
        self._stored = stored
        self._turn = turn

    def read(self) -> np.ndarray:
        return self._turn(self._stored.read())

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        return ((found, self._turn(frames)) for found, frames in self._stored.read_blocks(indices))


class Selected(StoredArray):
    def __init__(self, stored: StoredArray, frames: np.ndarray) -> None:
        """`frames` are ascending indices."""
        super().__init__(stored.label, (len(frames), *stored.frame_shape), stored.dtype)
        self._stored = stored
        self._frames = frames

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        for found, frames in self._stored.read_blocks(self._frames[indices]):
            yield np.searchsorted(self._frames, found), frames


@dataclass(frozen=True)
class FrameMasks:
    """A mask for each frame."""

    stored: StoredArray
    is_good: Callable[[np.ndarray], np.ndarray]  # of stored values


def marker_of(dtype: np.dtype) -> float:
    """What detectors write where they have no count. A single byte has no room for one."""
    return np.nan if dtype.kind == "f" else min(np.iinfo(dtype).max, UINT32_MAX)


class Masked(StoredArray):
    """Frames that hold a marker wherever their own mask is bad."""

    def __init__(self, stored: StoredArray, masks: FrameMasks) -> None:
        if (masks.stored.num_frames, masks.stored.frame_shape) != (stored.num_frames, stored.frame_shape):
            raise ValueError(
                f"{masks.stored.label} has shape {masks.stored.shape}, unlike the frames, {stored.shape}"
            )
        dtype = np.dtype(f"{stored.dtype.kind}{max(2, stored.dtype.itemsize)}")
        super().__init__(stored.label, stored.shape, dtype)
        self._stored = stored
        self._masks = masks

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        for found, frames in self._stored.read_blocks(indices):
            marked = frames.astype(self.dtype)
            marked[~self._masks.is_good(self._masks.stored.read_frames(found))] = marker_of(self.dtype)
            yield found, marked


def transposed(frames: np.ndarray) -> np.ndarray:
    return frames.swapaxes(-1, -2)
