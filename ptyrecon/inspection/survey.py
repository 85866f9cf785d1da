"""Looks through a file and a sample of its frames."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ptyrecon.data.calibration.centering import beam_center
from ptyrecon.data.led_files import with_axes_settled
from ptyrecon.data.opening import checked_frames, file_warnings, open_measured
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.data.source import ScanSource
from ptyrecon.design.loading import LoadedDesign, Origins
from ptyrecon.design.schema import Geometry
from ptyrecon.design.validation import validate
from ptyrecon.inspection.draft import Draft
from ptyrecon.inspection.facts import file_facts, scan_facts
from ptyrecon.inspection.guesses import (
    add_autos,
    ask_for_optics,
    ask_for_positions,
    data_of,
    first_draft,
    look_at_frames,
    name_positions,
)
from ptyrecon.inspection.led_sets import (
    SAMPLED_IMAGES,
    Brightness,
    draft_microscope,
    microscope_facts,
    misplaced_leds,
)
from ptyrecon.messages import InputError
from ptyrecon.plan.inputs import open_inputs
from ptyrecon.plan.plan import Plan, make_plan


@dataclass
class Survey:
    draft: Draft
    facts: dict[str, str]
    mean_frame: np.ndarray  # (y, x), centred; NaN at bad pixels
    plan: Plan | None = None  # once nothing is missing
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Of an LED-array microscope: all its images, and its LEDs once nothing is missing.
    brightness: Brightness | None = None
    leds: ScanSource | None = None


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


def _survey_images(draft: Draft, file: ScanFile, geometry: Geometry, brightness: Brightness) -> Survey:
    """Of an LED-array microscope."""
    draft_microscope(draft, file.stated, geometry, brightness)
    found = Survey(draft, {}, brightness.image(brightness.levels.argmax()))
    found.notes = [*file.stated.assumed, *(each.message for each in file_warnings(data_of(draft), file))]
    if not draft.missing:
        design = validate(draft.tree())
        try:
            found.leds = open_measured(design, file)
            file = with_axes_settled(data_of(draft), geometry, file)
        except InputError as error:
            found.problems.append(f"{error.key}: {error}")
    images = checked_frames(file.stated)
    if images is not brightness.images or len(brightness.levels) < images.num_frames:
        brightness = Brightness.of(images, images.num_frames)
    found.brightness = brightness
    found.facts = file_facts(draft, file.container, file.stated, geometry)
    found.facts["images"] = f"{images.num_frames}, of which {brightness.is_bright.sum()} look bright-field"
    if found.leds:
        found.facts |= microscope_facts(found.leds)
        found.notes = [*found.leds.notes, *(warning.message for warning in found.leds.warnings)]
        found.problems += misplaced_leds(found.leds, brightness)
    if images.dtype.kind == "f" and "data.stored_as" not in draft.entries:
        found.notes.append("If the values are the roots of intensities, set data.stored_as: amplitude.")
    return found


def survey(path: Path, assignments: Sequence[str]) -> Survey:
    draft = first_draft(path, assignments)
    first_design = validate(draft.tree())
    file = ScanFile.of(first_design)
    stated = file.stated
    geometry = file.geometry(first_design)
    frames = checked_frames(stated)
    if not (stated.positions or "data.positions" in draft.entries):
        name_positions(draft, file.container, frames)
    is_open = not (first_design.geometry.propagation or "propagation" in stated.geometry)
    if geometry.propagation == "fourier" or (is_open and geometry.radiation != "electron"):
        brightness = Brightness.of(frames, SAMPLED_IMAGES)
        if geometry.propagation == "fourier" or brightness.suggests_leds():
            return _survey_images(draft, file, geometry, brightness)
    facts = file_facts(draft, file.container, stated, geometry)
    sample = look_at_frames(draft, file, geometry)
    good = sample.good
    middle = np.array(good.shape) // 2
    center = np.ceil(beam_center(sample.mean_frame, good)).astype(int) if sample.mean_frame.any() else middle
    facts["counts"] = (
        f"{sample.mean_frame.sum():.4g} a frame; {(~good).sum()} bad pixels; the beam at {center.tolist()}"
    )
    ask_for_optics(draft, geometry)
    ask_for_positions(draft, stated, geometry, frames)
    add_autos(draft, stated, geometry, abs(center - (stated.center or middle)).max() > 1, min(good.shape))
    found = Survey(draft, facts, np.where(good, sample.mean_frame, np.nan))
    found.notes = [*stated.assumed, *(warning.message for warning in file_warnings(data_of(draft), file))]
    if not draft.missing:
        try:
            found.plan = _plan_in_some_unit(draft, path)
            source = found.plan.source
            found.notes = [*source.notes, *(warning.message for warning in source.warnings)]
            design = validate(draft.tree())
            centred = LoadedDesign(design, "local", Origins(path), ()).with_found({"center": center.tolist()})
            facts |= scan_facts(make_plan(open_inputs(centred, file), 1), design)
        except InputError as error:
            found.problems.append(str(error).removeprefix(f"{path}: "))
    return found
