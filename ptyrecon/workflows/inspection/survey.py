"""Looks through a file and a sample of its frames."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ptyrecon.analysis.region import mean_step
from ptyrecon.data.appearance import fills_the_detector, look_like_amplitudes, root_of_one_count
from ptyrecon.data.centering import Sample, beam_center, sample_of
from ptyrecon.data.opening import checked_frames, file_warnings, open_detector, open_stated
from ptyrecon.data.screening import load_alone
from ptyrecon.design.loading import LoadedDesign, Origins
from ptyrecon.design.overrides import parse_assignment
from ptyrecon.design.schema import DesignValues, Geometry
from ptyrecon.design.units import format_length, format_size
from ptyrecon.design.validation import validate
from ptyrecon.io.formats import Container, StoredArray, reading
from ptyrecon.io.formats.series import Series
from ptyrecon.io.layouts import open_scan_file
from ptyrecon.io.layouts.base import Stated, text_of
from ptyrecon.messages import InputError
from ptyrecon.workflows.calibration import search_of, search_space_of
from ptyrecon.workflows.inspection.draft import Draft
from ptyrecon.workflows.plan import Plan, make_plan, open_inputs
from ptyrecon.workflows.trials import middle_of

MAX_ARRAYS_LISTED = 12
MAX_ARRAYS_SEARCHED = 300
SURVEYED_FRAMES = 1024
# Larger frames are cropped to this in the written design, which is where a first look should start.
MAX_FIRST_SIDE_PX = 256


@dataclass
class Survey:
    draft: Draft
    facts: dict[str, str]
    mean_frame: np.ndarray  # (y, x), centred; NaN at bad pixels
    plan: Plan | None = None  # once nothing is missing
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _arrays(container: Container, least_values: int = 4) -> dict[str, StoredArray]:
    with reading(container.path, "data.file"):
        found = {name: container.array(name) for name in container.names()[:MAX_ARRAYS_SEARCHED]}
    return {
        name: array
        for name, array in found.items()
        if array and array.dtype.kind in "biufc" and math.prod(array.shape) >= least_values
    }


def _name_frames(draft: Draft) -> None:
    """Where several arrays could be the frames, the largest real one is."""
    container = open_scan_file(_data_of(draft), needs_frames=False)[0]
    least_axes = 2 if isinstance(container, Series) else 3
    stacks = {
        name: array
        for name, array in _arrays(container).items()
        if len(array.shape) >= least_axes and array.dtype.kind != "c"
    }
    # The files of a series may each have another name for their one array.
    if len(stacks) > isinstance(container, Series):
        draft.set(
            "data.frames",
            max(stacks, key=lambda name: math.prod(stacks[name].shape)),
            "the largest array of frames",
        )


def _data_of(draft: Draft) -> Any:
    return validate({"data": draft.tree()["data"]}).data


def _name_positions(draft: Draft, container: Container, frames: StoredArray) -> None:
    arrays = _arrays(container, least_values=2)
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


def _ask_for_optics(draft: Draft, geometry: Geometry) -> None:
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


def _ask_for_positions(draft: Draft, stated: Stated, geometry: Geometry, frames: StoredArray) -> None:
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


def _add_autos(draft: Draft, stated: Stated, geometry: Geometry, is_off_centre: bool, side_px: int) -> None:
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
        "geometry.scan_rotation": (is_far and is_electron, "auto", "or an angle"),
        "geometry.propagation": (
            is_far and not is_electron,
            "far",
            "or near, with focus_to_sample for a cone beam",
        ),
        "model.probe.modes": (True, 2 if is_electron else 3, "of the partly coherent beam"),
        "model.probe.defocus": (
            is_far and not has_probe,
            "auto",
            "or a length, positive if the focus is downstream",
        ),
        "model.object.slices": (
            is_electron,
            1,
            "a specimen of more than a few nm needs several, and its thickness",
        ),
        "train_conf.epochs": (True, 20, ""),
    }
    for key, (applies, value, comment) in wanted.items():
        if applies and key not in draft.entries:
            draft.set(key, value, comment)


def _plan(draft: Draft, path: Path) -> Plan:
    return make_plan(open_inputs(LoadedDesign(validate(draft.tree()), "local", Origins(path), ())), 1)


def _plan_in_some_unit(draft: Draft, path: Path) -> Plan:
    """Positions that state no unit are taken in the only one that makes a plausible scan."""
    try:
        return _plan(draft, path)
    except InputError as error:
        if "data.position_unit" not in str(error) or "data.position_unit" in draft.entries:
            raise
    plans = {}
    for unit in ("mm", "um", "nm", "Å", "px"):
        draft.set("data.position_unit", unit)
        try:
            plans[unit] = _plan(draft, path)
        except InputError:
            continue
    del draft.entries["data.position_unit"]
    if len(plans) != 1:
        draft.ask(
            "data.position_unit", f"they are not in metres; {' or '.join(plans) or 'no unit'} would fit"
        )
        raise InputError("the positions' unit is not known.")
    draft.set(
        "data.position_unit",
        next(iter(plans)),
        "CHECK: not stated, but the only unit that makes the frames overlap",
    )
    return plans.popitem()[1]


def _measure(plan: Plan, design: DesignValues) -> dict[str, str]:
    derived = plan.derived("cpu")
    source = plan.source
    step_m = mean_step(source.positions_m)
    facts = {
        "object pixel": derived["object_pixel"],
        "scan": f"{derived['scan_extent']}, in steps of about {format_length(step_m, 3)}",
        "object": " x ".join(map(str, derived["object_shape"])),
        "memory": f"{format_size(1e6 * derived['memory_per_rank_mb']['total'])} on one rank, of which "
        f"{format_size(1e6 * derived['memory_per_rank_mb']['frames'])} are frames, which ranks share out",
    }
    if (
        source.optics.near_distance_m is not None
        or source.optics.known_wavelength_m is None
        or len(source.positions_m) < 9
    ):
        return facts
    middle = middle_of(source, SURVEYED_FRAMES)
    search = search_of(middle, load_alone(middle), replace(search_space_of(design, source), defocus_m=None))
    best = search.candidates()[0]
    if search.significance(best) < 1:
        return facts | {"overlap": "unknown, as the bright field does not show the probe's size"}
    diameter_m = search.probe_diameter_m(best.defocus_m)
    return facts | {
        "probe": f"about {format_length(diameter_m, 2)} wide, "
        f"{format_length(abs(best.defocus_m), 2)} from its focus",
        "overlap": f"about {max(0, 1 - step_m / diameter_m):.0%} of its width",
    }


def _rounded(value: Any) -> str:
    values = dict.fromkeys(value if isinstance(value, list) else [value])
    return " x ".join(
        re.sub(r"^\d[\d.e+-]*", lambda match: f"{float(match[0]):.7g}", each) for each in values
    )


def _first_draft(path: Path, assignments: Sequence[str]) -> Draft:
    draft = Draft()
    draft.set("data.file", str(path))
    for key, value in map(parse_assignment, assignments):
        is_section = isinstance(value, dict) and key in ("data", "geometry")
        for leaf, inner in value.items() if is_section else [("", value)]:
            draft.set(f"{key}.{leaf}".rstrip("."), inner)
    if (
        "data.frames" not in draft.entries
        and open_scan_file(_data_of(draft), needs_frames=False)[1].frames is None
    ):
        _name_frames(draft)
    return draft


def _file_facts(draft: Draft, container: Container, stated: Stated, geometry: Geometry) -> dict[str, str]:
    frames = checked_frames(stated)
    arrays = _arrays(container) if "data.frames" in draft.entries else {}
    described = [f"{name} {array.shape} {array.dtype}" for name, array in arrays.items()]
    size = format_size(frames.num_frames * frames.frame_bytes)
    applied = {
        "a mask": stated.good is not None,
        "a mask for each frame": stated.frame_masks,
        "a dark image": stated.dark,
        "a flat field": stated.response is not None,
        "a level of saturation": stated.ceiling,
    }
    keys = geometry.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"scan_rotation_rad"})
    if geometry.propagation == "far":
        del keys["propagation"]
    return {
        "format": stated.layout,
        "frames": f"{frames.num_frames} of {frames.frame_shape[0]} x {frames.frame_shape[1]} "
        f"{frames.dtype.name}, in shape {frames.shape}; {size}",
        "arrays": "\n".join(described[:MAX_ARRAYS_LISTED]),
        "scan shape": str(stated.scan_shape or ""),
        "positions": "in the file" if stated.positions else str(draft.entries.get("data.positions", [""])[0]),
        "corrections": ", ".join(name for name, is_stated in applied.items() if is_stated),
        **{key.replace("_", " "): _rounded(value) for key, value in keys.items()},
    }


def _is_wrapped(mean_frame: np.ndarray) -> bool:
    inner = tuple(slice(side * 3 // 8, side * 5 // 8 + 1) for side in mean_frame.shape)
    return bool(
        np.fft.fftshift(mean_frame)[inner].sum() > 0.5 * mean_frame.sum() > 5 * mean_frame[inner].sum()
    )


def _look_at_frames(draft: Draft, stated: Stated, geometry: Geometry) -> Sample:
    """Adds to the draft what the frames' looks call for. The sample is cleaned accordingly."""

    def sampled() -> Sample:
        return sample_of(open_detector(_data_of(draft), stated, geometry))

    sample = sampled()
    if "data.zero_frequency" not in draft.entries and _is_wrapped(sample.mean_frame):
        draft.set("data.zero_frequency", "corner", "the beam is in the corners")
        sample = sampled()
    frames = checked_frames(stated)
    with reading(frames.label, "data.frames"):
        middle = frames.read_frames(np.array([frames.num_frames // 2]))
    is_amplitude = look_like_amplitudes(middle, sample.mean_frame, sample.variance, sample.num_frames)
    if is_amplitude and "data.stored_as" not in draft.entries:
        draft.set("data.stored_as", "amplitude", "CHECK: the values look like the roots of counts; or counts")
        gain = float(f"{(root_of_one_count(middle) or 1) ** 2:.3g}")
        if gain != 1 and "data.gain" not in draft.entries:
            draft.set("data.gain", gain, "CHECK: the square of the least value, which looks like one count")
        sample = sampled()
    is_settled = "propagation" in stated.geometry or geometry.radiation == "electron"
    if not is_settled and fills_the_detector(sample.mean_frame, sample.good):
        draft.ask("geometry.propagation", "far or near; the beam fills the detector, as in the near field")
    return sample


def survey(path: Path, assignments: Sequence[str]) -> Survey:
    draft = _first_draft(path, assignments)
    container, stated, geometry = open_stated(validate(draft.tree()))
    frames = checked_frames(stated)
    if not (stated.positions or "data.positions" in draft.entries):
        _name_positions(draft, container, frames)
    facts = _file_facts(draft, container, stated, geometry)
    sample = _look_at_frames(draft, stated, geometry)
    good = sample.good
    middle = np.array(good.shape) // 2
    center = np.ceil(beam_center(sample.mean_frame, good)).astype(int) if sample.mean_frame.any() else middle
    facts["counts"] = (
        f"{sample.mean_frame.sum():.4g} a frame; {(~good).sum()} bad pixels; the beam at {center.tolist()}"
    )
    _ask_for_optics(draft, geometry)
    _ask_for_positions(draft, stated, geometry, frames)
    _add_autos(draft, stated, geometry, abs(center - (stated.center or middle)).max() > 1, min(good.shape))
    found = Survey(draft, facts, np.where(good, sample.mean_frame, np.nan))
    found.notes = [*stated.assumed, *(warning.message for warning in file_warnings(_data_of(draft), stated))]
    if not draft.missing:
        try:
            found.plan = _plan_in_some_unit(draft, path)
            source = found.plan.source
            found.notes = [*source.notes, *(warning.message for warning in source.warnings)]
            design = validate(draft.tree())
            centred = LoadedDesign(design, "local", Origins(path), ()).with_found({"center": center.tolist()})
            facts |= _measure(make_plan(open_inputs(centred), 1), design)
        except InputError as error:
            found.problems.append(str(error).removeprefix(f"{path}: "))
    return found
