"""Which axes of an array are the scan's and which the detector's, and what their steps amount to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ptyrecon.design.units import ANGLE, LENGTH, Dimension
from ptyrecon.io.formats.base import StoredArray
from ptyrecon.io.layouts.base import Stated, known, quantity

_RECIPROCAL = re.compile(r"1 ?/ ?(.+)|(.+?)\^?[{(]?[-⁻][1¹][})]?")
# An image with a beam in it has patches this much brighter than most of its PATCHES x PATCHES.
BEAM_CONTRAST = 3.0
PATCHES = 8
# The detector's corners are this much darker than its middle, and the scan's are not.
CORNER_CONTRAST = 10.0
MAX_INSPECTED_BYTES = 2**28


def _size(dimension: Dimension, unit: str) -> float:
    """NaN for another kind of unit, such as pixels."""
    try:
        return dimension.sizes[dimension.unit(unit)]
    except ValueError:
        return np.nan


@dataclass(frozen=True)
class Axis:
    """Each of its properties is NaN unless the unit is of that kind."""

    step: float
    unit: str

    @classmethod
    def of(cls, step: Any, unit: Any) -> "Axis":
        is_number = isinstance(step, int | float | np.number) and step != 0
        return cls(float(step) if is_number else np.nan, re.sub(r"[\[\]_$]", "", str(unit)).strip())

    @property
    def step_m(self) -> float:
        return self.step * _size(LENGTH, self.unit)

    @property
    def step_rad(self) -> float:
        return self.step * _size(ANGLE, self.unit)

    @property
    def step_per_m(self) -> float:
        match = _RECIPROCAL.fullmatch(self.unit)
        return self.step / _size(LENGTH, match[1] or match[2]) if match else np.nan

    @property
    def is_of_detector(self) -> bool:
        return bool(np.isfinite([self.step_rad, self.step_per_m]).any())


def _has_detector_first(axes: Sequence[Axis]) -> bool:
    if len(axes) < 3 or all(axis.is_of_detector for axis in axes[-2:]):
        return False
    first_two = axes[:2]
    has_scan_last = len(axes) == 4 and np.isfinite([axis.step_m for axis in axes[2:]]).all()
    is_first_unstated = np.isnan([axis.step_m for axis in first_two]).all()
    return all(axis.is_of_detector for axis in first_two) or bool(has_scan_last and is_first_unstated)


def calibrated(layout: str, frames: StoredArray, axes: Sequence[Axis], energy: str | None = None) -> Stated:
    """An electron scan whose array has a step and a unit for each axis."""
    if len(axes) == len(frames.shape) and _has_detector_first(axes):
        frames = frames.reordered([*range(2, len(axes)), 0, 1])
        axes = [*axes[2:], *axes[:2]]
    if all(axis.step == 1 for axis in axes):  # what programs write when nobody has calibrated them
        axes = []
    detector = list(zip(frames.shape[-2:], axes[-2:], strict=False))
    geometry = known(
        radiation="electron",
        energy=energy,
        scan_step=len(axes) == 4 and [quantity(axis.step_m, "m") for axis in axes[:2]],
        angular_pixel=[quantity(axis.step_rad, "rad") for _, axis in detector],
        object_pixel=[quantity(1 / (size * axis.step_per_m), "m") for size, axis in detector],
    )
    unused = []
    if (np.array([axis.step for axis in axes]) < 0).any():
        unused.append("an axis that runs backwards; say so in data.position_axes, or set that to auto")
    return Stated(layout, frames, geometry, unused=tuple(unused))


def shows_a_beam(image: np.ndarray) -> bool:
    bands = np.array_split(image, min(PATCHES, len(image)))
    patches = [
        patch.mean() for band in bands for patch in np.array_split(band, min(PATCHES, band.shape[1]), 1)
    ]
    return bool(max(patches) > BEAM_CONTRAST * np.median(patches))


def scan_first_by_content(stated: Stated) -> Stated:
    """A far-field array of (y, x, scan, scan) that states no units is told by its "frames".

    Each is then the image that one detector pixel sees: it shows no beam, and those of the corners are dark.
    """
    frames = stated.frames
    if frames is None or len(frames.shape) != 4 or frames.dtype.kind not in "iuf" or min(frames.shape) < 4:
        return stated
    if frames.frame_bytes > MAX_INSPECTED_BYTES:
        return stated
    rows, columns = frames.shape[:2]

    def images(*indices: int) -> np.ndarray:
        return np.nan_to_num(frames.read_frames(np.array(indices)).astype(float), posinf=0, neginf=0)

    (middle,) = images(rows // 2 * columns + columns // 2)
    if shows_a_beam(middle):
        return stated
    corners = images(0, columns - 1, (rows - 1) * columns, rows * columns - 1)
    if not middle.mean() > CORNER_CONTRAST * abs(np.median(corners.mean((1, 2)))):
        return stated
    is_from_matlab = stated.raster_axes == ("x", "y")  # whose leading axes are in reverse
    return replace(
        stated,
        frames=frames.reordered((2, 3, 1, 0) if is_from_matlab else (2, 3, 0, 1)),
        raster_axes=("y", "x"),
        assumed=(
            *stated.assumed,
            "The beam shows in the other two axes of the array, so those are the detector's.",
        ),
    )
