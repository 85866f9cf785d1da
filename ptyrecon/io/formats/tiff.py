"""A TIFF stack, or a folder of TIFF files in natural order."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np
import tifffile

from ptyrecon.io.formats.base import StoredArray
from ptyrecon.io.formats.raw import RawArray
from ptyrecon.io.formats.views import Stacked

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


@contextmanager
def _opened(path: Path) -> Iterator[tifffile.TiffFile]:
    """tifffile only logs that a file is cut short, and offers the pages that are left."""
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

    def read_frames(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        with _opened(self._path) as file:
            for index in indices.tolist():
                frame = file.pages[index].asarray() if len(file.pages) == self.num_frames else np.empty(0)
                if (frame.shape, frame.dtype) != (self.frame_shape, self.dtype):
                    raise ValueError(
                        f"{self._path.name} does not hold {self.num_frames} x {self.dtype} "
                        f"of {self.frame_shape}"
                    )
                yield frame[None]


def open_stack(path: Path) -> StoredArray:
    with _opened(path) as file:
        if not file.series or (file.series[0].axes.endswith("S") and file.series[0].shape[-1] <= 4):
            raise ValueError("it holds no grey-scale images")
        series = file.series[0]
        if len(file.series) == 1 and series.dataoffset is not None:
            return RawArray(path, series.shape, series.dtype.newbyteorder(file.byteorder), series.dataoffset)
        shape = series.shape if len(file.series) == 1 else (len(file.pages), *series.shape[-2:])
        return TiffPages(path, shape, series.dtype)


def natural_key(name: str) -> list[str | int]:
    return [int(part) if index % 2 else part.lower() for index, part in enumerate(re.split("([0-9]+)", name))]


def open_folder(folder: Path) -> StoredArray:
    files = [
        path for path in folder.iterdir() if path.suffix.lower() in (".tif", ".tiff") and path.name[0] != "."
    ]
    if not files:
        raise ValueError("the folder holds no .tif files")
    files.sort(key=lambda path: (natural_key(path.name), path.name))
    series = {tuple(natural_key(path.stem)[::2]): path.name for path in files}
    if len(series) > 1:
        first, second, *_ = series.values()
        raise ValueError(
            f"{first} and {second} are not numbered as one series; move what is not a frame elsewhere"
        )
    first_stack = open_stack(files[0])
    if first_stack.num_frames > 1:
        return Stacked(str(folder), [open_stack(path) for path in files])
    # A file a frame: there may be very many, so each is checked only when it is read.
    dtype = first_stack.dtype.newbyteorder("=")
    return Stacked(str(folder), [TiffPages(path, (1, *first_stack.frame_shape), dtype) for path in files])
