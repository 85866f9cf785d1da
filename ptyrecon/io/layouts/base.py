"""What a file says of the scan that it holds."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ptyrecon.design.units import ENERGY, LENGTH
from ptyrecon.io.formats import MAX_WHOLE_ARRAY_VALUES, StoredArray
from ptyrecon.io.formats.hdf5 import Hdf5File

JOULES_PER_EV = 1.602176634e-19


@dataclass(frozen=True)
class Stated:
    layout: str
    frames: StoredArray | None = None
    geometry: dict[str, Any] = field(default_factory=dict)  # as a design would write it
    positions: StoredArray | None = None  # (scan axes..., 2), as (y, x); in metres, as far as the file tells
    good: np.ndarray | None = None  # (y, x) bool
    center: tuple[int, int] | None = None
    scan_shape: tuple[int, int] | None = None
    raster_axes: tuple[str, str] = ("y", "x")  # what the slow and the fast direction are
    are_axes_sure: bool = False  # whether the format ties the positions' axes to the detector's


def array_in(file: h5py.File, name: str) -> StoredArray:
    if (array := Hdf5File(Path(file.filename)).array(name)) is None:
        raise ValueError(f"'{name}' is not an array, or is a link to something missing")
    return array


def numbers(group: h5py.Group | None, *names: str) -> np.ndarray | None:
    """The first of these small numeric datasets that is there."""
    for item in (group.get(name) for name in names) if group is not None else ():
        if isinstance(item, h5py.Dataset) and item.dtype.kind in "biuf" and item.size:
            if item.size > MAX_WHOLE_ARRAY_VALUES:
                raise ValueError(f"{item.name} has more than the limit of {MAX_WHOLE_ARRAY_VALUES} values")
            return np.asarray(item[()])
    return None


def text_of(value: Any) -> str:
    """An attribute or a small dataset as text; empty if there is none."""
    if isinstance(value, h5py.Dataset):
        value = value[()] if value.size == 1 else None
    if value is None or isinstance(value, h5py.Group) or np.size(value) == 0:
        return ""
    first = np.ravel(value)[0]
    return (first.decode(errors="replace") if isinstance(first, bytes) else str(first)).strip()


def _in_si(group: h5py.Group | None, names: tuple[str, ...], unit: str, is_energy: bool) -> np.ndarray | None:
    for name in names if group is not None else ():
        if (values := numbers(group, name)) is not None and group is not None:
            stated = text_of(group[name].attrs.get("units")) or unit
            if is_energy and stated.lower() in ("j", "joule", "joules"):
                return values.astype(float) / JOULES_PER_EV
            dimension = ENERGY if is_energy else LENGTH
            try:
                return values.astype(float) * dimension.sizes[dimension.unit(stated)]
            except ValueError:
                raise ValueError(
                    f"{group[name].name} is in '{stated}', no unit of {dimension.name}"
                ) from None
    return None


def lengths_m(group: h5py.Group | None, *names: str, unit: str = "m") -> np.ndarray | None:
    """Like `numbers`, but converted from the dataset's `units`, or else from `unit`."""
    return _in_si(group, names, unit, is_energy=False)


def energies_ev(group: h5py.Group | None, *names: str, unit: str = "eV") -> np.ndarray | None:
    return _in_si(group, names, unit, is_energy=True)


def quantity(values: Any, unit: str) -> str | None:
    """The first value, as a design would write it. Zero and NaN stand for what is not known."""
    value = np.nan if values is None else float(np.ravel(values)[0])
    return f"{abs(value):.12g} {unit}" if np.isfinite(value) and value else None


def pair(values: Any, unit: str) -> list[str | None]:
    """One value or two, as (y, x)."""
    flat = np.ravel(np.nan if values is None else values)
    return [quantity(flat[0], unit), quantity(flat[-1], unit)]


def known(**geometry: Any) -> dict[str, Any]:
    """Those keys that have a value; a pair needs both."""
    return {key: value for key, value in geometry.items() if value and (isinstance(value, str) or all(value))}


def center_on(frames: StoredArray, y_px: Any, x_px: Any) -> tuple[int, int] | None:
    """A stated beam centre, unless it is a placeholder."""
    y, x = (np.nan if value is None else float(np.ravel(value)[0]) for value in (y_px, x_px))
    is_inside = len(frames.shape) > 1 and 0 < y < frames.shape[-2] - 1 and 0 < x < frames.shape[-1] - 1
    return (int(y + 0.5), int(x + 0.5)) if is_inside else None
