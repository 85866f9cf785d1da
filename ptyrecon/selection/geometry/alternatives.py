"""Holds a stated geometry against the one that the frames suggest."""

import math

from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.positions import negated
from ptyrecon.design.changes import Change, changed
from ptyrecon.design.loading import found_keys
from ptyrecon.design.schema import AUTO_KEYS
from ptyrecon.plan.inputs import Inputs
from ptyrecon.selection.calibration import geometry_values
from ptyrecon.selection.geometry.direct_estimate import Candidate
from ptyrecon.selection.geometry.finder import GeometryFinder, stated_candidate

SAME_TURN_RAD = math.radians(3)
# A fit finds the defocus from a probe of about the right size.
SAME_DIAMETER_SHARE = 0.35


def _stated_keys(inputs: Inputs, found: frozenset[str]) -> tuple[set[str], set[str]]:
    """The keys of the geometry that could be `auto`, and those among them that the design states."""
    design = inputs.loaded.design
    optics = inputs.source.optics
    if design.model.start_from or optics.near_distance_m is not None:
        return set(), set()
    can_be_found = {
        "position_axes": design.data,
        "scan_rotation_deg": design.data and optics.radiation == "electron",
        "defocus_m": optics.known_wavelength_m and not design.model.probe.stored,
    }
    names = [name for name, can in can_be_found.items() if can]
    keys = {AUTO_KEYS[name] for name in names} - set(design.pin or ())
    return keys, keys - {AUTO_KEYS[name] for name in names if name in found}


def _agrees(finder: GeometryFinder, stated: Candidate, candidate: Candidate, with_defocus: bool) -> bool:
    diameter_m = finder.estimate.search.probe_diameter_m(abs(stated.defocus_yx_m).max())
    apart_m = abs(candidate.defocus_yx_m - stated.defocus_yx_m).max()
    widening_m = finder.estimate.search.geometric_diameter_m(apart_m)
    is_in_focus = not with_defocus or widening_m < SAME_DIAMETER_SHARE * diameter_m
    return abs(candidate.turn - stated.turn).max() < SAME_TURN_RAD and is_in_focus


def alternative_geometry(inputs: Inputs, found: frozenset[str], stop: StopRequest) -> Change | None:
    """None if the frames bear the stated one out, or suggest no other. `found` names what was `auto`."""
    design = inputs.loaded.design
    keys, stated_keys = _stated_keys(inputs, found)
    if not stated_keys:
        return None
    freed: Change = dict.fromkeys(sorted(keys), "auto")
    with_defocus = AUTO_KEYS["defocus_m"] in keys
    without_focus = (
        {"model.probe.aberrations.C10": None} if with_defocus and design.model.probe.aberrations else {}
    )
    free = changed(design, freed | without_focus)
    finder = GeometryFinder(inputs.under(free), stop)
    stated = stated_candidate(design, inputs.source)
    best = finder.estimate.candidates[0]
    twins = filter(None, (best, finder.search_space.twin(best)))
    if finder.estimate.significance < 1 or any(_agrees(finder, stated, each, with_defocus) for each in twins):
        return None
    chosen, _ = finder.find(widens=False)
    if _agrees(finder, stated, chosen, with_defocus):
        return None
    return found_keys(free, geometry_values(chosen, free.autos())) | without_focus


def twin_geometry(inputs: Inputs) -> Change | None:
    """The scan turned by 180°, with the opposite defocus. None if the probe is more than a defocus."""
    model = inputs.loaded.design.model
    recorded = inputs.source.recorded
    if not recorded or model.start_from or model.probe.stored or model.probe.aberrations:
        return None
    axes = [negated(axis) for axis in recorded.axes]
    foci = list(dict.fromkeys(f"{-each:.4g} m" for each in model.probe.defocus_yx_m))
    focus = {AUTO_KEYS["defocus_m"]: foci if len(foci) > 1 else foci[0]}
    return {AUTO_KEYS["position_axes"]: axes} | (focus if any(model.probe.defocus_yx_m) else {})


def defocus_with(change: Change, inputs: Inputs, found: frozenset[str], stop: StopRequest) -> Change:
    """A defocus that was `auto`, found anew for the changed design. Too narrow a window gives too little."""
    key = AUTO_KEYS["defocus_m"]
    keys, stated_keys = _stated_keys(inputs, found)
    if key not in keys - stated_keys:
        return {}
    free = changed(inputs.loaded.design, change | {key: "auto"})
    finder = GeometryFinder(inputs.under(free), stop)
    chosen, _ = finder.find(widens=False)
    return found_keys(free, geometry_values(chosen, free.autos()))
