"""Arrays that are made of other arrays, and are still read only on demand."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ptyrecon.io.formats.base import StoredArray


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

    def read_frames(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        groups = np.split(indices, np.searchsorted(indices, self._starts[1:-1]))
        for part, start, wanted in zip(self._parts, self._starts, groups, strict=False):
            if len(wanted):
                yield from part.read_frames(wanted - start)


class Turned(StoredArray):
    """An array whose frames are transposed or flipped."""

    def __init__(self, stored: StoredArray, turn: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(stored.label, turn(np.broadcast_to(0, stored.shape)).shape, stored.dtype)
        self._stored = stored
        self._turn = turn

    def read(self) -> np.ndarray:
        return self._turn(self._stored.read())

    def read_frames(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        return map(self._turn, self._stored.read_frames(indices))


class Selected(StoredArray):
    def __init__(self, stored: StoredArray, frames: np.ndarray) -> None:
        """`frames` are ascending indices."""
        super().__init__(stored.label, (len(frames), *stored.frame_shape), stored.dtype)
        self._stored = stored
        self._frames = frames

    def read_frames(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        return self._stored.read_frames(self._frames[indices])


def transposed(frames: np.ndarray) -> np.ndarray:
    return frames.swapaxes(-1, -2)
