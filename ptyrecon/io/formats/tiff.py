"""A TIFF image or stack."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ptyrecon.io.formats.base import Block, StoredArray
from ptyrecon.io.formats.camera_images import as_grey
from ptyrecon.io.formats.raw import RawArray
from ptyrecon.io.growing import remembered

if TYPE_CHECKING:
    from tifffile import TiffFile

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@contextmanager
def _opened(path: Path) -> Iterator["TiffFile"]:
    """tifffile only logs that a file is cut short, and offers the pages that are left."""
    import tifffile  # which is slow to import

    logger = logging.getLogger("tifffile")
    complaints = BufferingHandler(2**20)
    logger.addHandler(complaints)
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    finally:
        logger.removeHandler(complaints)
    if errors := [record.getMessage() for record in complaints.buffer if record.levelno >= logging.ERROR]:
        raise ValueError(f"{path.name} is damaged: {errors[0]}")


class TiffPages(StoredArray):
    def __init__(self, path: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__(str(path), shape, dtype)
        self._path = path

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        with _opened(self._path) as file:
            for index in indices.tolist():
                frame = file.pages[index].asarray() if len(file.pages) == self.num_frames else np.empty(0)
                if (frame.shape, frame.dtype) != (self.frame_shape, self.dtype):
                    raise ValueError(
                        f"{self._path.name} does not hold {self.num_frames} x {self.dtype} "
                        f"of {self.frame_shape}"
                    )
                yield np.array([index]), frame[None]


@remembered(most_files=2**13)
def open_stack(path: Path, key: str) -> StoredArray:
    with _opened(path) as file:
        if [each.axes for each in file.series] == ["YXS"] and file.series[0].shape[-1] <= 4:
            return as_grey(path, file.asarray(), key)
        if not file.series or (file.series[0].axes.endswith("S") and file.series[0].shape[-1] <= 4):
            raise ValueError("it holds no grey-scale images")
        series = file.series[0]
        if len(file.series) == 1 and series.dataoffset is not None:
            return RawArray(path, series.shape, series.dtype.newbyteorder(file.byteorder), series.dataoffset)
        shape = series.shape if len(file.series) == 1 else (len(file.pages), *series.shape[-2:])
        return TiffPages(path, shape, series.dtype)
