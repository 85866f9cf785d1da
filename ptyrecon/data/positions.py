"""Scan positions, from what was recorded to (y, x) metres on the object."""

import math
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ptyrecon.data.pairing import NONE, positions_by_frame, visiting_order
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.data.travel import Encoder
from ptyrecon.design.data_keys import Data, PositionSource
from ptyrecon.design.schema import Geometry
from ptyrecon.design.units import LENGTH
from ptyrecon.io.formats import find_array, read_whole, reading
from ptyrecon.io.formats.base import Container, LoadedArray, StoredArray
from ptyrecon.io.formats.series import Series
from ptyrecon.io.tables.positions import read_position_table
from ptyrecon.io.tables.text import is_text
from ptyrecon.messages import InputError

KEY = "data.positions"
MAX_FRAMES = 10**8
MAX_STEP_RATIO = 2  # over the usual step, for one along a line


@dataclass(frozen=True)
class Recorded:
    """Positions before their axes and rotation are applied."""

    listed: np.ndarray  # (positions, 2), in the order of recording; of a raster, (slow, fast)
    unit: str
    axes: tuple[str, str]  # those of the design, or else of the file
    by_frame: np.ndarray  # (input frames,) indices into `listed`, or NONE
    raster_shape: tuple[int, int] | None = None
    scan_order: str = "raster"
    encoder: Encoder | None = None  # whose means are `listed`

    @property
    def values(self) -> np.ndarray:
        """(input frames, 2). A frame that has no position gets that of the frame before it."""
        return self.listed[np.maximum.accumulate(self.by_frame).clip(min=0)]

    @property
    def is_plain_raster(self) -> bool:
        is_whole = np.array_equal(self.by_frame, np.arange(len(self.listed)))
        return is_whole and self.raster_shape is not None and self.scan_order == "raster"

    def in_metres(
        self, axes: tuple[str, str], rotation_rad: float, pixel_m: tuple[float, float]
    ) -> np.ndarray:
        """(frames, 2) as (y, x)."""
        unit_m = np.array(pixel_m) if self.unit == "px" else LENGTH.sizes[self.unit]
        return rotated(oriented(self.values, axes) * unit_m, rotation_rad)

    def chosen(self, data: Data, strays: np.ndarray) -> np.ndarray:
        """The frames that `region`, `stride` and `skip` leave. Strays do not count in the scan's extent."""
        is_stray = np.isin(np.arange(len(self.by_frame)), strays) | (self.by_frame == NONE)
        if data.region is None and data.stride == 1 and not data.skip:
            return np.flatnonzero(~is_stray)
        places = self.by_frame[:, None]
        if self.raster_shape:
            places = visiting_order(self.raster_shape, self.scan_order)[self.by_frame]
        is_kept = (places % data.stride == 0).all(1) & ~is_stray
        if data.skip and max(data.skip) >= len(is_kept):
            raise InputError(
                f"there is no frame {max(data.skip)}; they count from 0 to {len(is_kept) - 1}.", "data.skip"
            )
        is_kept[list(data.skip or ())] = False
        if data.region:
            main = self.values[~is_stray]
            shares = (self.values - main.min(0)) / np.maximum(np.ptp(main, axis=0), 1e-300)
            starts, stops = np.transpose(data.region)
            is_kept &= ((shares >= starts - 1e-9) & (shares <= stops + 1e-9)).all(1)
        if is_kept.sum() < 2:
            key = "data.region" if data.region else "data.stride"
            raise InputError(f"this leaves {is_kept.sum()} of {len(is_kept)} frames. Choose more.", key)
        return np.flatnonzero(is_kept)


def raster(
    scan_shape: tuple[int, int], step_m: tuple[float, float], scan_order: str = "raster"
) -> np.ndarray:
    """(frames, 2) as (slow, fast), in the order of recording."""
    return visiting_order(scan_shape, scan_order) * np.array(step_m)


def oriented(recorded: np.ndarray, axes: tuple[str, str]) -> np.ndarray:
    """Reorder (frames, 2) columns that are `axes`, such as ("x", "-y"), into (y, x)."""
    signed = recorded * [-1 if axis.startswith("-") else 1 for axis in axes]
    return signed if axes[0].endswith("y") else signed[:, ::-1]


def negated(axis: str) -> str:
    """Such as "-x" for "x", and back."""
    return axis[1:] if axis.startswith("-") else f"-{axis}"


def rotated(positions: np.ndarray, angle_rad: float) -> np.ndarray:
    cos = math.cos(angle_rad)
    sin = math.sin(angle_rad)
    return positions @ np.array([[cos, sin], [-sin, cos]])


def _scan_axes(frames: StoredArray) -> list[int]:
    return [size for size in frames.shape[:-2] if size > 1]


def _check_count(subject: str, positions: int, frames: StoredArray, data: Data, key: str) -> None:
    if positions != frames.num_frames and not data.drops_unpaired:
        raise InputError(
            f"{subject} {positions} positions, but {frames.label} has {frames.num_frames} frames. "
            "Correct that; or, if the camera ran on, stopped short or lost frames, set data.unpaired: drop. "
            "The run then finds out which frames have a position, and uses those.",
            key,
        )


def raster_shape(data: Data, file: ScanFile, frames: StoredArray) -> tuple[int, int]:
    stated = file.stated
    leading = _scan_axes(frames)
    scan_shape = data.scan_shape or stated.scan_shape
    if scan_shape is None:
        if len(leading) != 2:
            raise InputError(
                f"{frames.label} has shape {frames.shape}, which does not give the raster's size. "
                "Add data.scan_shape: [slow, fast], or data.positions.",
                "data",
            )
        return leading[0], leading[1]
    key = "data.scan_shape" if data.scan_shape else "data.file"
    positions = math.prod(scan_shape)
    subject = f"{'the' if data.scan_shape else 'its'} raster of {list(scan_shape)} makes"
    if positions > MAX_FRAMES:
        raise InputError(f"{subject} more than the limit of {MAX_FRAMES} positions. Correct it.", key)
    if len(leading) == 2 and leading != [*scan_shape]:
        raise InputError(
            f"{subject} {positions} positions, but {frames.label} has {frames.num_frames} frames, "
            f"in shape {frames.shape}. Correct it or remove it.",
            "data.scan_shape",
        )
    was_stopped = scan_shape == stated.scan_shape and frames.num_frames < positions
    if not file.is_unfinished and (not was_stopped or data.unpaired == "refuse"):
        _check_count(subject, positions, frames, data, key)
    return scan_shape


def _written_rows(table: np.ndarray) -> np.ndarray:
    """Without the rows at its end that still hold a fill value, which is zero or NaN."""
    is_written = np.isfinite(table).all(1) & table.any(1)
    count = np.flatnonzero(is_written).max(initial=-1) + 1
    if 2 <= count < len(table) and not table[count].any():  # a scan may really step onto (0, 0)
        usual_step = np.median(np.hypot(*np.diff(table[:count], axis=0).T))
        count += np.hypot(*table[count - 1]) <= MAX_STEP_RATIO * usual_step
    if not count:
        raise InputError("no position has been written.", KEY)
    return table[:count]


def _rows_of(
    stored: StoredArray, frames: StoredArray, is_unfinished: bool
) -> tuple[np.ndarray, tuple[int, ...]]:
    """(rows, 2), and the axes that they were stored along."""
    shape = tuple(size for size in stored.shape if size != 1)
    is_two_rows = len(shape) > 1 and shape[0] == 2 and shape[-1] != 2
    if stored.dtype.kind not in "iuf" or not (is_two_rows or shape[-1:] == (2,)):
        raise InputError(
            f"{stored.label} is {stored.dtype} of shape {stored.shape}, but positions are real numbers of "
            f"shape ({frames.num_frames}, 2).",
            KEY,
        )
    values = read_whole(stored, KEY).astype(np.float64)
    table = values.reshape(2, -1).T if is_two_rows else values.reshape(-1, 2)
    table = _written_rows(table) if is_unfinished else table
    broken = np.flatnonzero(~np.isfinite(table).all(1))
    if len(broken):
        raise InputError(f"position {broken[0]} of {stored.label} is {table[broken[0]]}. Correct it.", KEY)
    return table, shape[1:] if is_two_rows else shape[:-1]


def _for_frames(
    stored: StoredArray,
    frame_numbers: np.ndarray | None,
    frames: StoredArray,
    data: Data,
    flies: bool,
    is_unfinished: bool,
) -> Recorded:
    """In metres along y and x, unless the design says otherwise."""
    listed, scan_axes = _rows_of(stored, frames, is_unfinished)
    frame_axes = tuple(_scan_axes(frames))
    rows_each, rest = divmod(len(listed), frames.num_frames)
    if is_unfinished:  # then their numbers say nothing of how rows and frames go together
        frame_numbers = None if frame_numbers is None else frame_numbers[: len(listed)]
    elif frame_numbers is None and flies and rows_each > 1 and not rest:
        frame_numbers = np.arange(len(listed)) // rows_each
    encoder = None if frame_numbers is None else Encoder.of(listed, frame_numbers, stored.label)
    if encoder:
        listed = encoder.means
        scan_axes = scan_axes[:-1]
    elif rows_each > 1 and not data.drops_unpaired and (flies or not is_unfinished):
        raise InputError(
            f"{stored.label} has {len(listed)} positions, but {frames.label} has {frames.num_frames} frames. "
            "Correct that; or, if an encoder was read many times a frame, state geometry.fly_duty, and "
            f"{KEY}.frame_column unless all frames have equally many rows. If the camera stopped short, "
            "set data.unpaired: drop.",
            KEY,
        )
    if not is_unfinished:
        _check_count(f"{stored.label} has", len(listed), frames, data, KEY)
    if len(scan_axes) > 1 and len(frame_axes) > 1 and scan_axes != frame_axes:
        raise InputError(
            f"{stored.label} has the scan axes {scan_axes}, but {frames.label} has {frame_axes}. "
            "Store both in the same order.",
            KEY,
        )
    by_frame = positions_by_frame(frames.num_frames, len(listed), data)
    return Recorded(
        listed, data.position_unit or "m", data.stated_axes or ("y", "x"), by_frame, encoder=encoder
    )


def _from_text(
    path: Path, source: PositionSource, data: Data, frames: StoredArray, flies: bool, is_unfinished: bool
) -> Recorded:
    read = partial(
        read_position_table,
        path,
        source.columns,
        has_axes=data.position_axes is not None,
        has_unit=bool(data.position_unit),
        num_frames=frames.num_frames,
        frame_column=source.frame_column,
        other_column=getattr(data.exposures, "column", None),
    )
    try:
        table = read()
    except InputError:
        if not is_unfinished:
            raise
        table = read(may_be_cut=True)
    given = data.stated_axes
    if table.axes and given and tuple(axis[-1] for axis in given) != table.axes:
        raise InputError(
            f"the header of {path} has the columns in the order [{', '.join(table.axes)}], but this key says "
            f"[{', '.join(given)}]. List them in the header's order, or remove the key.",
            "data.position_axes",
        )
    if table.unit and data.position_unit and table.unit != data.position_unit:
        raise InputError(
            f"the header of {path} says {table.unit}. Correct one of the two.", "data.position_unit"
        )
    stored = LoadedArray(str(path), table.values)
    recorded = _for_frames(stored, table.frame_numbers, frames, data, flies, is_unfinished)
    return replace(recorded, unit=table.unit or recorded.unit, axes=given or table.axes or recorded.axes)


def _of_all_files(container: Container, name: str | None, frames: StoredArray) -> StoredArray:
    """Each file of a series may hold the positions of its own frames."""
    first = find_array(container, name, KEY)
    if not isinstance(container, Series) or frames.num_frames in first.shape:
        return first
    parts = [
        read_whole(find_array(container.open_file(file), name, KEY), KEY).squeeze()
        for file in container.each()
    ]
    with reading(container.path, KEY):
        joined = np.stack(parts) if len(parts) == frames.num_frames else np.concatenate(parts)
    return LoadedArray(f"'{name}' in {container.path}", joined)


def _from_arrays(
    container: Container, source: PositionSource, frames: StoredArray, is_unfinished: bool
) -> StoredArray:
    if not source.columns:
        return _of_all_files(container, source.dataset, frames)
    if all(isinstance(column, str) for column in source.columns):  # an array for each
        parts = [
            read_whole(_of_all_files(container, str(name), frames), KEY).ravel() for name in source.columns
        ]
        if is_unfinished:
            parts = [part[: min(map(len, parts))] for part in parts]
        if len(parts[0]) != len(parts[1]):
            raise InputError(f"its two arrays have {len(parts[0])} and {len(parts[1])} values.", KEY)
        return LoadedArray(
            f"{' and '.join(map(str, source.columns))} in {container.path}", np.column_stack(parts)
        )
    wide = _of_all_files(container, source.dataset, frames)
    if not all(
        isinstance(column, int) and wide.shape and column <= wide.shape[-1] for column in source.columns
    ):
        raise InputError(f"{wide.label} has shape {wide.shape}. Number two of its columns, from 1.", KEY)
    return LoadedArray(wide.label, read_whole(wide, KEY)[..., [int(column) - 1 for column in source.columns]])


def _frame_numbers(container: Container, source: PositionSource, frames: StoredArray) -> np.ndarray | None:
    """An array of their own, or a column of the positions'."""
    column = source.frame_column
    if not isinstance(column, int):
        return read_whole(_of_all_files(container, column, frames), KEY).ravel() if column else None
    wide = _of_all_files(container, source.dataset, frames)
    if not wide.shape or column > wide.shape[-1]:
        raise InputError(
            f"{wide.label} has shape {wide.shape}. Number a column, from 1.", f"{KEY}.frame_column"
        )
    return read_whole(wide, KEY)[..., column - 1].ravel()


def read_recorded(data: Data, geometry: Geometry, file: ScanFile, frames: StoredArray) -> Recorded:
    stated = file.stated
    stored = stated.positions
    frame_numbers = None
    flies = geometry.fly_duty is not None
    if data.positions:
        path = Path(data.positions.file or data.file)
        if data.positions.file and path.is_file() and is_text(path, "data.positions"):
            return _from_text(path, data.positions, data, frames, flies, file.is_unfinished)
        container = file.or_other(data.positions.file, KEY)
        stored = _from_arrays(container, data.positions, frames, file.is_unfinished)
        frame_numbers = _frame_numbers(container, data.positions, frames)
    elif geometry.scan_step_m:
        shape = raster_shape(data, file, frames)
        order = data.scan_order or "raster"
        axes = data.stated_axes or (stated.raster_axes if len(_scan_axes(frames)) == 2 else ("y", "x"))
        by_frame = positions_by_frame(frames.num_frames, math.prod(shape), data)
        listed = raster(shape, geometry.scan_step_m, order)
        if order == "spiral":  # which has no lines, so it is a list of places about its first
            return Recorded(listed - listed[0], "m", axes, by_frame)
        return Recorded(listed, "m", axes, by_frame, shape, order)
    if stored is None:
        raise InputError(
            "there are no positions. Add data.positions, or geometry.scan_step for a raster.", "data"
        )
    return _for_frames(stored, frame_numbers, frames, data, flies, file.is_unfinished)
