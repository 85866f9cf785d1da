"""What numbered files state together: each may have its own positions and mask."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ptyrecon.io.formats import find_frames, reading
from ptyrecon.io.formats.base import Container, LoadedArray, StoredArray
from ptyrecon.io.formats.hdf5 import Hdf5File
from ptyrecon.io.formats.series import Series, SeriesFrames
from ptyrecon.io.formats.views import FrameMasks, Masked
from ptyrecon.io.layouts.base import Stated
from ptyrecon.messages import InputError, listed

KEY = "data.file"
# A value that is read back for each file, such as the energy, differs by up to this share.
JITTER = 1e-3


def _are_alike(ours: np.ndarray | None, theirs: np.ndarray | None) -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=JITTER, atol=0, equal_nan=True)


def _shared_by_all(stated: Stated) -> dict[str, np.ndarray | None]:
    """What a scan has only once, by the design key that would replace it."""
    shared = {"data.dark": stated.dark.read() if stated.dark else None, "data.flat": stated.response}
    for key, value in stated.geometry.items():
        sizes = [text.split()[0] for text in np.ravel(value) if text[0].isdigit()]
        shared[f"geometry.{key}"] = np.array(sizes, float)
    return shared


class _Files:
    """Files of a layout that states more than frames. Each is compared with the first."""

    def __init__(self, series: Series, describe: Callable[[Container], Stated], first: Stated) -> None:
        self._series = series
        self._describe = describe
        self.positions: list[np.ndarray] = []  # (frames, 2) of each file that has any
        self.good = first.good  # (y, x): good in any file
        self.do_masks_differ = False
        self.differing: dict[str, Path] = {}  # by design key: the first file that states another value
        shared = _shared_by_all(first)
        for file in series.each():
            stated = self._stated(file)
            if stated.positions:
                self.positions.append(stated.positions.read().reshape(-1, 2))
            if not _are_alike(stated.good, first.good):
                self.do_masks_differ = True
                self.good = None if self.good is None or stated.good is None else self.good | stated.good
            for key, value in _shared_by_all(stated).items():
                if not _are_alike(value, shared.get(key)):
                    self.differing.setdefault(key, file)

    def _stated(self, file: Path) -> Stated:
        stated = self._describe(self._series.open_file(file))
        if stated.frames is None or len(stated.frames.shape) < 2:
            raise InputError(
                f"{file} does not hold frames as {self._series.files[0].name} does. Move it elsewhere.", KEY
            )
        return stated

    def frames_in(self, file: Path) -> StoredArray:
        """With markers where the file's own masks are bad."""
        stated = self._stated(file)
        frames = stated.frames
        assert frames is not None
        if self.do_masks_differ:
            good = np.broadcast_to(True if stated.good is None else stated.good, frames.shape)
            frames = Masked(frames, FrameMasks(LoadedArray(f"the mask in {file}", good), np.asarray))
        return Masked(frames, stated.frame_masks) if stated.frame_masks else frames


def unused_after_first(key: str, file: Path) -> str:
    return f"another {key} in {file.name} than in the first file; the first one's is taken for all"


def _scan_shape(series: Series, frames: SeriesFrames, first: Stated) -> tuple[int, int] | None:
    is_of_all = first.scan_shape and math.prod(first.scan_shape) >= frames.num_frames
    if len(series.files) == 1 or is_of_all:
        return first.scan_shape
    if frames.sizes[0] == 1:
        return series.numbering.grid_shape()
    is_a_file_a_row = len(set(frames.sizes)) == 1
    return (len(frames.sizes), frames.sizes[0]) if is_a_file_a_row else None


def _notes(series: Series) -> Iterator[str]:
    if series.left_out:
        yield f"These are not numbered like the rest, and are left out: {listed(series.left_out)}."


def describe_series(
    series: Series, describe: Callable[[Container], Stated], name: str | None, needs_frames: bool
) -> Stated:
    """`name` is that of the frames, if the design gives it."""
    first = describe(series.first)
    stated = replace(first, layout=f"{len(series.files)} numbered files; {first.layout}", frame_masks=None)
    if first.frames is None and not needs_frames:
        return stated
    if isinstance(series.first, Hdf5File) and first.layout != "HDF5":
        with reading(series.path, KEY):
            files = _Files(series, describe, first)
            frames = SeriesFrames(series, files.frames_in)
        positions = None
        if len(files.positions) == len(series.files):
            positions = LoadedArray(f"the positions in {series.path}", np.concatenate(files.positions))
        unused = [unused_after_first(key, file) for key, file in files.differing.items()]
        stated = replace(stated, positions=positions, good=files.good, unused=(*first.unused, *unused))
    else:
        frames = find_frames(series, name, "data.frames")  # type: ignore[assignment]
    return replace(
        stated,
        frames=frames,
        scan_shape=_scan_shape(series, frames, first),
        assumed=(*first.assumed, *_notes(series)),
        doubts=(*first.doubts, *series.numbering.doubts()),
    )
