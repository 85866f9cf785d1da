"""How much of a scan its files hold by now, and whether that is all. They are only read, and never locked."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from ptyrecon.data.opening import checked_frames
from ptyrecon.data.positions import Recorded, read_recorded
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.design.data_keys import Data
from ptyrecon.design.schema import DesignValues
from ptyrecon.io.formats import reading
from ptyrecon.io.formats.base import StoredArray
from ptyrecon.io.formats.hdf5 import can_grow, has_writer
from ptyrecon.io.formats.parts import files_of
from ptyrecon.io.formats.series import Series, SeriesFrames
from ptyrecon.io.formats.written import count_written, is_written
from ptyrecon.messages import InputError

KEY = "data.file"
# Writers that work side by side may finish their files out of turn, by up to so long.
OUT_OF_TURN_S = 3.0
LINE_ASPECT = 0.1  # positions that are narrower than this may be only a scan's first line


@dataclass(frozen=True)
class Arrival:
    allocated: int = 0  # frames that the files have room for
    frames: int = 0  # up to the last that is written
    positions: int = 0
    has_writer: bool = False  # whether an HDF5 file says that it is open
    is_whole: bool = False  # whether all are written, and an ordinary run would find a position for each
    is_full: bool = False  # whether it is whole, and no more were planned

    @property
    def paired(self) -> int:
        return min(self.frames, self.positions)


def _has_frame(frames: StoredArray, index: int) -> bool:
    try:
        with reading(frames.label, KEY):
            return is_written(frames.read_frames(np.array([index])))
    except InputError:  # it is cut short
        return False


def _in_turn(file: ScanFile) -> int:
    """The frames before a missing number that may still come, as later ones would take its position."""
    frames = checked_frames(file.stated)
    if isinstance(file.container, Series) and isinstance(frames, SeriesFrames):
        files = file.container.files
        newest_s = files[-1].stat().st_mtime
        for place in file.container.numbering.before_gaps():
            if place + 1 < len(files) and newest_s - files[place + 1].stat().st_mtime < OUT_OF_TURN_S:
                return sum(frames.sizes[: place + 1])
    return frames.num_frames


def _table_of(data: Data) -> Path | None:
    return Path(data.positions.file) if data.positions and data.positions.file else None


def _hdf5_files(data: Data, file: ScanFile) -> list[Path]:
    """Those that a writer may be at."""
    container = file.container
    newest = container.files[-1] if isinstance(container, Series) else container.path
    inputs = filter(None, (newest, _table_of(data)))
    return [part for path in inputs for part in files_of(path) if h5py.is_hdf5(part)]


def _was_planned(data: Data, file: ScanFile, recorded: Recorded) -> bool:
    """Whether the number of positions was fixed before the first frame."""
    container = file.container
    table = _table_of(data)
    if not isinstance(container, Series):
        is_stated = not data.positions and (data.scan_shape or file.stated.scan_shape)
        return bool(is_stated) or not any(map(can_grow, _hdf5_files(data, file)))
    if table is None:
        return bool(data.scan_shape)
    spreads = np.linalg.svd(recorded.listed - recorded.listed.mean(0), compute_uv=False)
    is_older = table.stat().st_mtime <= container.files[0].stat().st_mtime
    return bool(is_older and spreads[-1] > LINE_ASPECT * spreads[0])


def _recorded(design: DesignValues, file: ScanFile) -> tuple[Recorded, int]:
    """With the number of frames that they call for."""
    data = design.data
    assert data
    recorded = read_recorded(data, file.geometry(design), file, checked_frames(file.stated))
    return recorded, len(recorded.listed) + len(data.extra_frames or ()) - len(data.lost_frames or ())


def _paired(design: DesignValues, file: ScanFile) -> Recorded | None:
    """If an ordinary run would find a position for each frame, and none of those is a fill value."""
    count = checked_frames(file.stated).num_frames
    try:
        recorded, positions = _recorded(design, file)
        if positions == count and not recorded.encoder:
            _, positions = _recorded(design, file.cut_to(count))
    except InputError:
        return None
    return recorded if positions == count else None


def look(design: DesignValues, file: ScanFile, known: int = 0, is_last: bool = False) -> Arrival:
    """So many frames are `known` to be there. Raises InputError while there is nothing to read."""
    assert design.data
    frames = checked_frames(file.stated)
    with reading(file.container.path, KEY):
        # First, since a file that was closed before the count has all its frames in it.
        is_open = any(map(has_writer, _hdf5_files(design.data, file)))
        count = count_written(frames.num_frames, partial(_has_frame, frames), known, is_thorough=is_last)
        count = count if is_last else min(count, _in_turn(file))
        if not count:
            raise InputError(f"{frames.label} is blank.", KEY)
        may_be_whole = count == frames.num_frames and (is_last or not is_open)
        if may_be_whole and (recorded := _paired(design, file)):
            is_full = _was_planned(design.data, file, recorded)
            return Arrival(count, count, count, is_open, is_whole=True, is_full=is_full)
    _, positions = _recorded(design, file.cut_to(count))
    return Arrival(frames.num_frames, count, positions, is_open)
