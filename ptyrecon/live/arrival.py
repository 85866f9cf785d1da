"""How much of a scan its files hold by now, and whether that is all. They are only read, and never locked."""

from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from ptyrecon.data.opening import checked_frames
from ptyrecon.data.positions import read_recorded
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.design.schema import DesignValues
from ptyrecon.io.formats import reading
from ptyrecon.io.formats.base import StoredArray
from ptyrecon.io.formats.hdf5 import is_finished
from ptyrecon.io.formats.parts import files_of
from ptyrecon.io.formats.series import Series, SeriesFrames
from ptyrecon.messages import InputError

KEY = "data.file"
# Writers that work side by side may finish their files out of turn, by up to so long.
OUT_OF_TURN_S = 3.0


@dataclass(frozen=True)
class Arrival:
    allocated: int = 0  # frames that the files have room for
    frames: int = 0  # up to the last that is written
    positions: int = 0
    is_whole: bool = False  # whether all are written, and an ordinary run would find a position for each
    is_closed: bool = False  # whether the files show that their writers are done

    @property
    def is_complete(self) -> bool:
        return self.is_whole and self.is_closed

    @property
    def paired(self) -> int:
        return min(self.frames, self.positions)


def _shows_light(frames: StoredArray, index: int) -> bool:
    """One that is only allocated holds one value everywhere, and one that is cut short cannot be read."""
    try:
        with reading(frames.label, KEY):
            values = np.nan_to_num(frames.read_frames(np.array([index])))
    except InputError:
        return False
    return bool(values.min() < values.max())


def _written(frames: StoredArray, known: int, is_last: bool) -> int:
    """How many there are up to the last that is written. A blank one before that is the fit's to leave out.

    Steps that double pass over a shut shutter in few reads. The last look leaves nothing to chance.
    """
    total = frames.num_frames
    while known < total:
        doubling = [known + 2**power - 1 for power in range((total - known).bit_length())]
        probes = range(known, total) if is_last else sorted({*doubling, total - 1})
        last = next((index for index in reversed(probes) if _shows_light(frames, index)), None)
        if last is None:
            break
        known = last + 1
    return min(known, total)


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


def _are_closed(path: Path) -> bool:
    """The HDF5 files that make up an input. Others cannot tell."""
    return all(map(is_finished, filter(h5py.is_hdf5, files_of(path))))


def _has_fixed_positions(design: DesignValues, series: Series) -> bool:
    """A folder cannot say that it is complete, so it takes positions that were known beforehand."""
    data = design.data
    assert data
    if not (data.positions and data.positions.file):
        return bool(data.scan_shape)
    table = Path(data.positions.file)
    return h5py.is_hdf5(table) or table.stat().st_mtime <= series.files[0].stat().st_mtime


def _is_closed(design: DesignValues, file: ScanFile) -> bool:
    data = design.data
    assert data
    inputs = [file.container.path]
    if isinstance(file.container, Series):
        if not _has_fixed_positions(design, file.container):
            return False
        inputs = [file.container.files[-1]]
    if data.positions and data.positions.file:
        inputs.append(Path(data.positions.file))
    return all(map(_are_closed, inputs))


def _positions_in(design: DesignValues, file: ScanFile) -> int:
    """As many as there would be frames."""
    data = design.data
    assert data
    recorded = read_recorded(data, file.geometry(design), file, checked_frames(file.stated))
    return len(recorded.listed) + len(data.extra_frames or ()) - len(data.lost_frames or ())


def _has_all_frames(design: DesignValues, file: ScanFile) -> bool:
    """As an ordinary run would count them."""
    try:
        return _positions_in(design, file) == checked_frames(file.stated).num_frames
    except InputError:
        return False


def look(design: DesignValues, file: ScanFile, known: int = 0, is_last: bool = False) -> Arrival:
    """So many frames are `known` to be there. Raises InputError while there is nothing to read."""
    frames = checked_frames(file.stated)
    with reading(file.container.path, KEY):
        count = _written(frames, known, is_last)
        if not is_last:
            count = min(count, _in_turn(file))
        is_closed = count == frames.num_frames and _is_closed(design, file)
    if not count:
        raise InputError(f"{frames.label} is blank.", KEY)
    if (is_closed or is_last) and count == frames.num_frames and _has_all_frames(design, file):
        return Arrival(count, count, count, is_whole=True, is_closed=is_closed)
    return Arrival(frames.num_frames, count, _positions_in(design, file.cut_to(count)))
