"""Looks through a file and a sample of its frames."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ptyrecon.analysis.region import mean_step
from ptyrecon.data.centering import beam_center, sampled_mean
from ptyrecon.data.geometry import with_stated
from ptyrecon.data.loading import load_alone
from ptyrecon.data.source import checked_frames, open_detector
from ptyrecon.design.loading import LoadedDesign, Origins
from ptyrecon.design.overrides import parse_assignment
from ptyrecon.design.schema import DesignValues, Geometry
from ptyrecon.design.units import format_length, format_size
from ptyrecon.design.validation import validate
from ptyrecon.io.formats import Container, StoredArray, reading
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


def _arrays(container: Container) -> dict[str, StoredArray]:
    with reading(container.path, "data.file"):
        found = {name: container.array(name) for name in container.names()[:MAX_ARRAYS_SEARCHED]}
    return {
        name: array
        for name, array in found.items()
        if array and array.dtype.kind in "biufc" and math.prod(array.shape) > 3
    }


def _name_frames(draft: Draft) -> None:
    """Where several arrays could be the frames, the largest real one is."""
    container = open_scan_file(_data_of(draft), needs_frames=False)[0]
    stacks = {
        name: array
        for name, array in _arrays(container).items()
        if len(array.shape) > 2 and array.dtype.kind != "c"
    }
    if stacks:
        draft.set(
            "data.frames",
            max(stacks, key=lambda name: math.prod(stacks[name].shape)),
            "the largest array of frames",
        )


def _data_of(draft: Draft) -> Any:
    return validate({"data": draft.tree()["data"]}).data


def _name_positions(draft: Draft, container: Container, frames: StoredArray) -> None:
    arrays = _arrays(container)
    tables = [
        name
        for name, array in arrays.items()
        if math.prod(array.shape) == 2 * frames.num_frames and 2 in array.shape
    ]
    tables = [name for name in tables if re.search("pos|scan|coord|enc|trans", name, re.IGNORECASE)] or tables
    if len(tables) == 1:
        draft.set("data.positions", {"dataset": tables[0]} if Path(tables[0]).suffix else tables[0])
        with reading(container.path, "data.file"):
            unit = text_of(container.attributes(("units",), of=tables[0]).get("units"))
        if unit and "data.position_unit" not in draft.entries:
            draft.set("data.position_unit", unit, "as the file states")


def _ask_for_optics(draft: Draft, geometry: Geometry) -> None:
    is_volts = geometry.energy_ev is not None and not geometry.energy_ev.unit.endswith("eV")
    if not (geometry.radiation or is_volts):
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


def survey(path: Path, assignments: Sequence[str]) -> Survey:
    draft = Draft()
    draft.set("data.file", str(path))
    for key, value in map(parse_assignment, assignments):
        for leaf, inner in (
            value.items() if isinstance(value, dict) and key in ("data", "geometry") else [("", value)]
        ):
            draft.set(f"{key}.{leaf}".rstrip("."), inner)
    if (
        "data.frames" not in draft.entries
        and open_scan_file(_data_of(draft), needs_frames=False)[1].frames is None
    ):
        _name_frames(draft)
    design = validate(draft.tree())
    assert design.data is not None
    container, stated = open_scan_file(design.data)
    frames = checked_frames(stated)
    geometry = with_stated(design.geometry, stated.geometry)
    arrays = (
        [f"{name} {array.shape} {array.dtype}" for name, array in _arrays(container).items()]
        if draft.entries.get("data.frames")
        else []
    )
    size = format_size(frames.num_frames * frames.frame_bytes)
    facts = {
        "format": stated.layout,
        "frames": f"{frames.num_frames} of {frames.frame_shape[0]} x {frames.frame_shape[1]} "
        f"{frames.dtype.name}, in shape {frames.shape}; {size}",
    }
    facts |= {"arrays": "\n".join(arrays[:MAX_ARRAYS_LISTED]), "scan shape": str(stated.scan_shape or "")}
    if not (stated.positions or "data.positions" in draft.entries):
        _name_positions(draft, container, frames)
    facts["positions"] = (
        "in the file" if stated.positions else str(draft.entries.get("data.positions", [""])[0])
    )
    stated_keys = geometry.model_dump(
        mode="json", by_alias=True, exclude_none=True, exclude={"scan_rotation_rad", "propagation"}
    )
    facts |= {key.replace("_", " "): _rounded(value) for key, value in stated_keys.items()}

    mean_frame, good = sampled_mean(open_detector(design.data, stated, frames, geometry))
    corners = np.fft.fftshift(mean_frame)
    inner = np.s_[
        len(good) * 3 // 8 : len(good) * 5 // 8 + 1, good.shape[1] * 3 // 8 : good.shape[1] * 5 // 8 + 1
    ]
    if (
        corners[inner].sum() > 0.5 * corners.sum() > 5 * mean_frame[inner].sum()
        and design.data.zero_frequency != "corner"
    ):
        draft.set("data.zero_frequency", "corner", "the beam is in the corners")
        mean_frame = corners
        good = np.fft.fftshift(good)
    center = (
        np.ceil(beam_center(mean_frame, good)).astype(int) if mean_frame.any() else np.array(good.shape) // 2
    )
    facts["counts"] = (
        f"{mean_frame.sum():.4g} a frame; {(~good).sum()} bad pixels; the beam at {center.tolist()}"
    )
    _ask_for_optics(draft, geometry)
    _ask_for_positions(draft, stated, geometry, frames)
    _add_autos(
        draft,
        stated,
        geometry,
        abs(center - (stated.center or np.array(good.shape) // 2)).max() > 1,
        min(good.shape),
    )
    found = Survey(draft, facts, np.where(good, mean_frame, np.nan))
    if not draft.missing:
        try:
            found.plan = _plan_in_some_unit(draft, path)
            design = validate(draft.tree())
            centred = LoadedDesign(design, "local", Origins(path), ()).with_found({"center": center.tolist()})
            facts |= _measure(make_plan(open_inputs(centred), 1), design)
        except InputError as error:
            found.problems.append(str(error).removeprefix(f"{path}: "))
    return found
