"""Scan positions, from what was recorded to (y, x) metres on the object."""

import math

import numpy as np

from ptyrecon.data.formats import StoredArray, read_whole
from ptyrecon.design.schema import Data, Geometry
from ptyrecon.design.units import LENGTH
from ptyrecon.problems import InputError


def raster(scan_shape: tuple[int, int], step_m: tuple[float, float]) -> np.ndarray:
    """(frames, 2) as (slow, fast), in the order of recording."""
    return np.indices(scan_shape).reshape(2, -1).T * np.array(step_m)


def oriented(recorded: np.ndarray, axes: tuple[str, str]) -> np.ndarray:
    """Reorder (frames, 2) columns that are `axes`, such as ("x", "-y"), into (y, x)."""
    signed = recorded * [-1 if axis.startswith("-") else 1 for axis in axes]
    return signed if axes[0].endswith("y") else signed[:, ::-1]


def rotated(positions: np.ndarray, angle_rad: float) -> np.ndarray:
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return positions @ np.array([[cos, sin], [-sin, cos]])


def _scan_axes(frames: StoredArray) -> list[int]:
    return [size for size in frames.shape[:-2] if size > 1]


def _raster_shape(data: Data, frames: StoredArray) -> tuple[int, int]:
    leading = _scan_axes(frames)
    if data.scan_shape is None:
        if len(leading) != 2:
            raise InputError(
                f"{frames.label} has shape {frames.shape}, which does not give the raster's size. "
                "Add data.scan_shape: [slow, fast], or data.positions.",
                "data",
            )
        return leading[0], leading[1]
    if math.prod(data.scan_shape) != frames.num_frames or (
        len(leading) == 2 and leading != [*data.scan_shape]
    ):
        raise InputError(
            f"{list(data.scan_shape)} makes {math.prod(data.scan_shape)} positions, but {frames.label} has "
            f"{frames.num_frames} frames, in shape {frames.shape}. Correct it or remove it.",
            "data.scan_shape",
        )
    return data.scan_shape


def _read_table(stored: StoredArray, frames: StoredArray) -> np.ndarray:
    key = "data.positions"
    shape = tuple(size for size in stored.shape if size != 1)
    is_two_rows = len(shape) > 1 and shape[0] == 2 and shape[-1] != 2
    if stored.dtype.kind not in "iuf" or not (is_two_rows or shape[-1:] == (2,)):
        raise InputError(
            f"{stored.label} is {stored.dtype} of shape {stored.shape}, but positions are real numbers of "
            f"shape ({frames.num_frames}, 2).",
            key,
        )
    if math.prod(shape) != 2 * frames.num_frames:
        raise InputError(
            f"{stored.label} has {math.prod(shape) // 2} positions, but {frames.label} has "
            f"{frames.num_frames} frames. There must be one position for each frame.",
            key,
        )
    scan_axes, frame_axes = shape[1:] if is_two_rows else shape[:-1], tuple(_scan_axes(frames))
    if len(scan_axes) > 1 and len(frame_axes) > 1 and scan_axes != frame_axes:
        raise InputError(
            f"{stored.label} has the scan axes {scan_axes}, but {frames.label} has {frame_axes}. "
            "Store both in the same order.",
            key,
        )
    values = read_whole(stored, key).astype(np.float64)
    table = values.reshape(2, -1).T if is_two_rows else values.reshape(-1, 2)
    if len(broken := np.flatnonzero(~np.isfinite(table).all(1))):
        raise InputError(f"position {broken[0]} of {stored.label} is {table[broken[0]]}. Correct it.", key)
    return table


def scan_positions_m(
    data: Data,
    geometry: Geometry,
    frames: StoredArray,
    stored: StoredArray | None,
    pixel_m: tuple[float, float],
) -> np.ndarray:
    """(frames, 2) metres as (y, x), after the axes and then the rotation."""
    if stored is not None:
        unit_m = np.array(pixel_m) if data.position_unit == "px" else LENGTH.sizes[data.position_unit or "m"]
        positions_m = oriented(_read_table(stored, frames), data.position_axes) * unit_m
    elif geometry.scan_step_m:
        positions_m = oriented(raster(_raster_shape(data, frames), geometry.scan_step_m), data.position_axes)
    else:
        raise InputError(
            "there are no positions. Add data.positions, or geometry.scan_step for a raster.", "data"
        )
    return rotated(positions_m, geometry.scan_rotation_rad)
