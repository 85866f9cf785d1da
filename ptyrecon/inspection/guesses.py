"""Fills a draft with what a file suggests, and asks for the rest."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ptyrecon.data.calibration.appearance import fills_the_detector, look_like_amplitudes, root_of_one_count
from ptyrecon.data.calibration.centering import Sample, sample_of
from ptyrecon.data.opening import checked_frames, open_detector
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.design.loading import Overrides, load_design
from ptyrecon.design.overrides import parse_assignment
from ptyrecon.design.paths import DESIGN_SUFFIX
from ptyrecon.design.schema import Geometry
from ptyrecon.design.validation import validate
from ptyrecon.inspection.draft import Draft
from ptyrecon.io.formats import reading
from ptyrecon.io.formats.base import Container, StoredArray
from ptyrecon.io.formats.series import Series
from ptyrecon.io.layouts import open_scan_file
from ptyrecon.io.layouts.base import Stated, text_of
from ptyrecon.messages import InputError

MAX_ARRAYS_SEARCHED = 300
# Larger frames are cropped to this in the written design, which is where a first look should start.
MAX_FIRST_SIDE_PX = 256


def data_of(draft: Draft) -> Any:
    return validate({"data": draft.tree()["data"]}).data


def numeric_arrays(container: Container, least_values: int = 4) -> dict[str, StoredArray]:
    with reading(container.path, "data.file"):
        found = {name: container.array(name) for name in container.names()[:MAX_ARRAYS_SEARCHED]}
    return {
        name: array
        for name, array in found.items()
        if array and array.dtype.kind in "biufc" and math.prod(array.shape) >= least_values
    }


def _name_frames(draft: Draft) -> None:
    """Where several arrays could be the frames, the largest real one is."""
    container = open_scan_file(data_of(draft), needs_frames=False)[0]
    least_axes = 2 if isinstance(container, Series) else 3
    stacks = {
        name: array
        for name, array in numeric_arrays(container).items()
        if len(array.shape) >= least_axes and array.dtype.kind != "c"
    }
    # The files of a series may each have another name for their one array.
    if len(stacks) > isinstance(container, Series):
        draft.set(
            "data.frames",
            max(stacks, key=lambda name: math.prod(stacks[name].shape)),
            "the largest array of frames",
        )


def _keys_of_design(path: Path) -> list[tuple[str, Any]]:
    """Those that describe its scan."""
    design = load_design(str(path), Overrides()).design
    if design.data is None or design.series:
        raise InputError(f"{path} names no single scan in data.file. Inspect a scan's file.")
    sections = {"data": design.data, "geometry": design.geometry, "model.probe": design.model.probe}
    return [
        (key, section.model_dump(mode="json", by_alias=True, exclude_defaults=True))
        for key, section in sections.items()
    ]


def first_draft(path: Path, assignments: Sequence[str]) -> Draft:
    draft = Draft()
    given = _keys_of_design(path) if path.name.endswith(DESIGN_SUFFIX) else [("data.file", str(path))]
    for key, value in (*given, *map(parse_assignment, assignments)):
        is_section = isinstance(value, dict) and key in ("data", "geometry", "model.probe")
        for leaf, inner in value.items() if is_section else [("", value)]:
            draft.set(f"{key}.{leaf}".rstrip("."), inner)
    if (
        "data.frames" not in draft.entries
        and open_scan_file(data_of(draft), needs_frames=False)[1].frames is None
    ):
        _name_frames(draft)
    return draft


def name_positions(draft: Draft, container: Container, frames: StoredArray) -> None:
    arrays = numeric_arrays(container, least_values=2)
    files = len(container.files) if isinstance(container, Series) else 1
    tables = [
        name
        for name, array in arrays.items()
        if 2 * frames.num_frames in np.multiply(math.prod(array.shape), [1, files]) and 2 in array.shape
    ]
    named = [name for name in tables if re.search("pos|scan|coord|enc|trans", name, re.IGNORECASE)]
    tables = named or (tables if files == 1 else [])
    if len(tables) == 1:
        draft.set("data.positions", {"dataset": tables[0]} if Path(tables[0]).suffix else tables[0])
        with reading(container.path, "data.file"):
            unit = text_of(container.attributes(("units",), of=tables[0]).get("units"))
        if unit and "data.position_unit" not in draft.entries:
            draft.set("data.position_unit", unit, "as the file states")


def _is_wrapped(mean_frame: np.ndarray) -> bool:
    inner = tuple(slice(side * 3 // 8, side * 5 // 8 + 1) for side in mean_frame.shape)
    return bool(
        np.fft.fftshift(mean_frame)[inner].sum() > 0.5 * mean_frame.sum() > 5 * mean_frame[inner].sum()
    )


def look_at_frames(draft: Draft, file: ScanFile, geometry: Geometry) -> Sample:
    """Adds to the draft what the frames' looks call for. The sample is cleaned accordingly."""

    def sampled() -> Sample:
        return sample_of(open_detector(data_of(draft), file, geometry))

    sample = sampled()
    if "data.zero_frequency" not in draft.entries and _is_wrapped(sample.mean_frame):
        draft.set("data.zero_frequency", "corner", "the beam is in the corners")
        sample = sampled()
    frames = checked_frames(file.stated)
    with reading(frames.label, "data.frames"):
        middle = frames.read_frames(np.array([frames.num_frames // 2]))
    is_amplitude = look_like_amplitudes(middle, sample.mean_frame, sample.variance, sample.num_frames)
    if is_amplitude and "data.stored_as" not in draft.entries:
        draft.set("data.stored_as", "amplitude", "CHECK: the values look like the roots of counts; or counts")
        gain = float(f"{(root_of_one_count(middle) or 1) ** 2:.3g}")
        if gain != 1 and "data.gain" not in draft.entries:
            draft.set("data.gain", gain, "CHECK: the square of the least value, which looks like one count")
        sample = sampled()
    is_settled = "propagation" in file.stated.geometry or geometry.radiation == "electron"
    if not is_settled and fills_the_detector(sample.mean_frame, sample.good):
        draft.ask("geometry.propagation", "far or near; the beam fills the detector, as in the near field")
    return sample


def ask_for_optics(draft: Draft, geometry: Geometry) -> None:
    if not geometry.radiation:
        draft.ask("geometry.radiation", "photon or electron")
    if not (geometry.energy_ev or geometry.wavelength_m):
        draft.ask("geometry.energy", "such as 8.8 keV or 300 kV; or wavelength in its place")
    if geometry.angular_pixel_rad or geometry.object_pixel_m:
        return
    if geometry.radiation == "electron" and not geometry.distance_m:
        draft.ask("geometry.angular_pixel", "the angle of one detector pixel, such as 1.2 mrad")
        return
    if not geometry.distance_m:
        draft.ask(
            "geometry.distance", "from specimen to detector, such as 2 m; or angular_pixel in place of both"
        )
    if not geometry.detector_pixel_m:
        draft.ask("geometry.detector_pixel", "such as 75 um")


def ask_for_positions(draft: Draft, stated: Stated, geometry: Geometry, frames: StoredArray) -> None:
    if "data.positions" in draft.entries or stated.positions:
        return
    is_raster = (
        sum(size > 1 for size in frames.shape[:-2]) == 2
        or stated.scan_shape
        or "data.scan_shape" in draft.entries
    )
    side = math.isqrt(frames.num_frames)
    if (
        not is_raster
        and side**2 == frames.num_frames
        and (geometry.scan_step_m or geometry.radiation == "electron")
    ):
        draft.set("data.scan_shape", [side, side], "CHECK: not stated, but the frames make a square")
        is_raster = True
    if not (is_raster or geometry.scan_step_m):
        draft.ask(
            "data.positions", "a table such as positions.csv; or data.scan_shape with geometry.scan_step"
        )
    elif not is_raster:
        draft.ask("data.scan_shape", "the raster's [slow, fast] size")
    elif not geometry.scan_step_m:
        draft.ask("geometry.scan_step", "the raster's step, such as 0.6 Å; or a table in data.positions")


def add_autos(draft: Draft, stated: Stated, geometry: Geometry, is_off_centre: bool, side_px: int) -> None:
    is_electron = geometry.radiation == "electron"
    is_far = geometry.propagation != "near"
    has_probe = "model.probe.file" in draft.entries or "model.probe.dataset" in draft.entries
    wanted = {
        "data.position_axes": (
            not stated.are_axes_sure,
            "auto",
            "or what the two columns are, such as [y, x] or [x, -y]",
        ),
        "data.center": (is_far and is_off_centre, "auto", "or the beam's pixel, as [y, x]"),
        "data.crop": (
            is_far and side_px > MAX_FIRST_SIDE_PX,
            MAX_FIRST_SIDE_PX,
            "for a quick first look; remove it for finer pixels",
        ),
        "geometry.scan_rotation": (
            is_far and is_electron and not stated.are_axes_sure,
            "auto",
            "or an angle",
        ),
        "geometry.propagation": (
            is_far and not is_electron,
            "far",
            "or near, with focus_to_sample for a cone beam",
        ),
        "model.probe.defocus": (
            is_far and not has_probe,
            "auto",
            "or a length, positive if the focus is downstream",
        ),
        "search": (True, "auto", "the run cures the faults that it finds; false for exactly this design"),
    }
    for key, (applies, value, comment) in wanted.items():
        if applies:
            draft.suggest(key, value, comment)
