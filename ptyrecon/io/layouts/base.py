"""What a file says of the scan that it holds."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ptyrecon.design.data_keys import ChipGaps
from ptyrecon.design.units import ENERGY, LENGTH
from ptyrecon.io.formats import MAX_WHOLE_ARRAY_VALUES, read_whole
from ptyrecon.io.formats.base import StoredArray
from ptyrecon.io.formats.hdf5 import Hdf5File
from ptyrecon.io.formats.views import FrameMasks

JOULES_PER_EV = 1.602176634e-19


class Unmodelled(Exception):
    """The file is whole, but its experiment is of a kind that ptyrecon has no model for."""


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
    are_axes_sure: bool = False  # whether the format ties the scan's axes and rotation to the detector
    frame_masks: FrameMasks | None = None
    dark: StoredArray | None = None  # (..., y, x)
    response: np.ndarray | None = None  # (y, x): each pixel's relative efficiency
    ceiling: float | None = None  # values above it are no counts
    full_count: float | None = None  # where the detector's counters stop
    chip_gaps: ChipGaps | None = None  # that the frames lack
    is_wrapped: bool = False  # whether the zero frequency is in the corner
    cannot_state: tuple[str, ...] = ()  # keys of the geometry that a file of this layout may hide
    unused: tuple[str, ...] = ()  # each ends the sentence "The file states ...", with the cure
    assumed: tuple[str, ...] = ()  # sentences for the log
    doubts: tuple[str, ...] = ()  # sentences that deserve a warning

    def with_frames(self, frames: StoredArray) -> "Stated":
        """What the file says of its own frames holds for others only if they have the same shape."""
        if self.frames is None or self.frames.shape == frames.shape:
            return replace(self, frames=frames)
        return replace(self, frames=frames, frame_masks=None, dark=None, response=None)


def array_in(group: h5py.Group, name: str) -> StoredArray:
    """A group behind an external link has its own file, and its name is the path in that one."""
    if (array := Hdf5File(Path(group.file.filename)).array(posixpath.join(group.name, name))) is None:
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


def unused_center(frames: StoredArray | None, y_px: Any, x_px: Any) -> list[str]:
    """For a centre that writers often get wrong, and that is therefore only mentioned."""
    center = center_on(frames, y_px, x_px) if frames else None
    if not (frames and center) or abs(np.subtract(center, np.array(frames.frame_shape) // 2)).max() <= 1:
        return []
    return [f"a beam centre of {list(center)}; set data.center to that, or to auto"]


def with_mask(stated: Stated, mask: Any, is_good: Callable[[np.ndarray], np.ndarray]) -> Stated:
    """`mask` may be a dataset with one mask for all frames, or with one for each."""
    if not isinstance(mask, h5py.Dataset) or mask.dtype.kind not in "biuf" or not mask.size:
        return stated
    stored = array_in(mask.file, mask.name)
    if stored.num_frames > 1:
        return replace(stated, frame_masks=FrameMasks(stored, is_good))
    good = is_good(read_whole(stored, "data.file").reshape(stored.shape[-2:]))
    return replace(stated, good=good if stated.good is None else good & stated.good)
