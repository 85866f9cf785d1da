"""Electron microscopes' files, which calibrate the axes of a 4D array: EMD, EMPAD and the vendors'."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ptyrecon.design.units import ANGLE, LENGTH, Dimension
from ptyrecon.io.formats.base import StoredArray
from ptyrecon.io.formats.empad import read_xml
from ptyrecon.io.formats.vendors import VendorArray
from ptyrecon.io.layouts.base import Stated, array_in, known, numbers, quantity, text_of

_RECIPROCAL = re.compile(r"1/(.+)|(.+?)\^?\{?-1\}?")


def _size(dimension: Dimension, unit: str) -> float:
    """NaN for another kind of unit, such as pixels."""
    try:
        return dimension.sizes[dimension.unit(unit)]
    except ValueError:
        return np.nan


def _calibrated(frames: StoredArray, axes: Sequence[tuple[float, str]]) -> dict[str, Any]:
    """The geometry that a step and a unit for each axis amount to."""
    axes = [(step or np.nan, unit.strip("[] ").replace("_", "")) for step, unit in axes]
    object_pixel = []
    for size, (step, unit) in zip(frames.frame_shape, axes[-2:], strict=False):
        match = _RECIPROCAL.fullmatch(unit)
        object_pixel.append(
            quantity(_size(LENGTH, match[1] or match[2]) / (size * step), "m") if match else None
        )
    return known(
        radiation="electron",
        scan_step=len(axes) == 4 and [quantity(step * _size(LENGTH, unit), "m") for step, unit in axes[:2]],
        angular_pixel=[quantity(step * _size(ANGLE, unit), "rad") for step, unit in axes[-2:]],
        object_pixel=object_pixel,
    )


def describe_emd(file: h5py.File) -> Stated | None:
    if "version_major" not in file.attrs and not any(
        "version_major" in getattr(file.get(name), "attrs", ()) for name in file
    ):
        return None
    cubes: list[h5py.Dataset] = []
    file.visititems(lambda _, item: cubes.append(item) if getattr(item, "ndim", 0) == 4 else None)
    if len(cubes) != 1:
        return Stated("EMD", geometry={"radiation": "electron"})
    group = cubes[0].parent
    axes = []
    for index in range(4) if "dim0" in group else range(1, 5):  # EMD counted from 1 before version 1.0
        ticks = numbers(group, f"dim{index}")
        is_stepped = ticks is not None and ticks.size > 1
        step = float(ticks.flat[1] - ticks.flat[0]) if ticks is not None and is_stepped else np.nan
        axes.append((step, text_of(group[f"dim{index}"].attrs.get("units")) if is_stepped else ""))
    frames = array_in(file, cubes[0].name)
    return Stated("EMD", frames, _calibrated(frames, axes))


def describe_empad(xml: Path, frames: StoredArray) -> Stated:
    """The field of view and the camera length in the file are nominal, and too rough to use."""
    root = read_xml(xml)
    voltages = (
        element.text for element in root.iter() if element.tag in ("high_voltage", "source.get_voltage")
    )
    volts = next(
        (float(text) for text in voltages if re.fullmatch(r"\s*[\d.]+\s*", text or "") and text), None
    )
    return Stated("EMPAD", frames, known(radiation="electron", energy=quantity(volts, "V")))


def describe_vendor(frames: VendorArray) -> Stated:
    axes = [(float(axis.get("scale", np.nan)), str(axis.get("units"))) for axis in frames.signal["axes"]]
    microscope = frames.signal["metadata"].get("Acquisition_instrument", {}).get("TEM", {})
    geometry = _calibrated(frames, axes) | known(energy=quantity(microscope.get("beam_energy"), "keV"))
    per_line = frames.signal["original_metadata"].get("hdr_file", {}).get("Frames per Trigger (Number)", "")
    is_raster = (
        per_line.isdecimal()
        and 1 < int(per_line) < frames.num_frames
        and frames.num_frames % int(per_line) == 0
    )
    scan_shape = (frames.num_frames // int(per_line), int(per_line)) if is_raster else None
    return Stated(
        f"{Path(frames.label).suffix}, through RosettaSciIO", frames, geometry, scan_shape=scan_shape
    )
