"""Frames at regular places in a file, with nothing that says how they are laid out."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ptyrecon.io.formats.base import Block, StoredArray


class RawArray(StoredArray):
    def __init__(
        self, path: Path, shape: tuple[int, ...], dtype: np.dtype, offset: int = 0, gap: int = 0
    ) -> None:
        """`offset` bytes come before the first frame, and `gap` between two frames."""
        super().__init__(str(path), shape, dtype)
        self._path = path
        self._offset = offset
        self._gap = gap

    def checked(self) -> "RawArray":
        """Refuse a file of another size. The last frame may have a gap after it, or not."""
        size = self._path.stat().st_size
        step = self.frame_bytes + self._gap
        expected = self._offset + self.num_frames * step
        if size not in (expected, expected - self._gap):
            raise ValueError(
                f"it has {size} bytes, which is {(size - self._offset) / step:.10g} frames, "
                f"but {self.dtype} of "
                f"shape {self.shape} is {self.num_frames} frames and takes {expected}"
            )
        return self

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        with self._path.open("rb") as file:
            for index in indices.tolist():
                file.seek(self._offset + index * (self.frame_bytes + self._gap))
                if len(frame := file.read(self.frame_bytes)) < self.frame_bytes:
                    raise EOFError(f"it ends within frame {index} of {self.num_frames}")
                yield np.array([index]), np.frombuffer(frame, self.dtype).reshape(1, *self.frame_shape)
