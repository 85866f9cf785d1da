"""Finds what a design leaves to `auto`: facts of the detector, the scan's axes and rotation, and the defocus.

One rank does this alone, on the middle of the scan, so the values do not depend on the number of ranks.
"""

import logging
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ptyrecon.analysis.refinement import probe_defocus_m
from ptyrecon.analysis.twin import sign_evidence
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.canvas import canvas_for
from ptyrecon.data.centering import find_center, sample_of
from ptyrecon.data.disc import disc_radius_px
from ptyrecon.data.saturation import find_saturation
from ptyrecon.data.scan import Scan
from ptyrecon.data.source import ScanSource
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.stages import Stage
from ptyrecon.design.units import Quantity, format_length
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import RunWarning
from ptyrecon.workflows.orientation import Candidate, GeometrySearchSpace, Search
from ptyrecon.workflows.plan import Inputs, open_inputs
from ptyrecon.workflows.trials import load_for_trials, middle_of, run_trial, with_model

log = logging.getLogger(__name__)

MAX_FRAMES = 1300
# A trial takes at least so many frames, and more until they hold so many counts.
TRIAL_FRAMES = 300
TRIAL_COUNTS = 1e8
TRIAL_EPOCHS = 4
SLICED_TRIAL_EPOCHS = 6
# Errors of the positions scramble the fine fringes, so a weak estimate is tried again with only coarse ones.
REACH_SHARES = (1.0, 0.4, 0.2)
# A candidate with this share of the best direct score gets a trial too.
RIVAL_SHARE = 0.7
# Two trials' misfits tell them apart beyond this ratio.
CLEAR_MISFIT_RATIO = 1.03


@dataclass
class Calibration:
    values: dict[str, Any] = field(default_factory=dict)  # by their keys in the summary
    warnings: list[RunWarning] = field(default_factory=list)


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    misfit: float
    result: Reconstruction


def search_space_of(design: DesignValues, source: ScanSource) -> GeometrySearchSpace:
    autos = design.autos()
    stated_m = design.model.probe.defocus_m
    if source.recorded is None:  # a simulation's positions are right as they are
        return GeometrySearchSpace(("y", "x"), 0.0, None if "defocus_m" in autos else stated_m)
    axes = None if "position_axes" in autos else source.recorded.axes
    rotation_rad = None if "scan_rotation_deg" in autos else float(source.geometry.scan_rotation_rad)
    return GeometrySearchSpace(axes, rotation_rad, None if "defocus_m" in autos else stated_m)


def recorded_m(source: ScanSource) -> np.ndarray:
    """(input frames, 2), before axes and rotation."""
    if source.recorded is None:
        return source.input_positions_m
    return (
        source.input_positions_m @ Candidate(source.recorded.axes, source.geometry.scan_rotation_rad, 0).turn
    )


def search_of(
    source: ScanSource, scan: Scan, search_space: GeometrySearchSpace, reach_share: float = 1.0
) -> Search:
    return Search(
        source, scan, recorded_m(source)[source.input_indices(scan.frames)], search_space, reach_share
    )


def _run_trial(
    design: DesignValues, source: ScanSource, scan: Scan, candidate: Candidate, stop: StopRequest
) -> Trial:
    specimen = design.model.object
    if "defocus_m" in design.autos():
        # The direct estimate is from the middle of the slices.
        middle_m = specimen.slice_spacing_m * (specimen.slices - 1) / 2
        candidate = replace(candidate, defocus_m=candidate.defocus_m + middle_m)
        design = with_model(design, "probe", defocus=Quantity(candidate.defocus_m))
    if specimen.slices == 1:  # only a complex object treats both signs of the phase alike
        design = with_model(design, "object", kind="complex")
    source = replace(source, input_positions_m=recorded_m(source) @ candidate.turn.T)
    source = replace(source, canvas=canvas_for(source.positions_m, source.optics, specimen.slices, "data"))
    stage = Stage(epochs=TRIAL_EPOCHS if specimen.slices == 1 else SLICED_TRIAL_EPOCHS)
    misfit, result = run_trial(design, source, scan, stage, stop=stop)
    log.debug("Trial of %s: misfit %.4g", _describe(candidate), misfit)
    return Trial(candidate, misfit, result)


def _describe(candidate: Candidate) -> str:
    rotation = f"{math.degrees(candidate.rotation_rad):.1f} deg"
    return (
        f"axes [{', '.join(candidate.axes)}], rotation {rotation}, "
        f"defocus {format_length(candidate.defocus_m)}"
    )


def _tie_warning(evidence: float) -> RunWarning:
    return RunWarning(
        "geometry_tie",
        "The frames fit as well with the scan turned by 180°, the opposite defocus and the opposite phase, "
        f"and the image hardly tells which is physical (evidence {abs(evidence):.2f}, of 1 needed). "
        "State model.probe.defocus with its sign.",
    )


def _settle(
    design: DesignValues,
    source: ScanSource,
    search_space: GeometrySearchSpace,
    candidates: list[Candidate],
    stop: StopRequest,
) -> tuple[Candidate, list[RunWarning]]:
    """Choose among the candidates and their twins by short reconstructions."""
    scan = load_for_trials(design, source)
    is_far = source.optics.near_distance_m is None
    # Then a twin fits exactly as well, and needs no trial.
    is_symmetric = is_far and design.model.object.slices == 1 and source.probe is None
    if is_far and not is_symmetric:
        candidates = [*candidates, *filter(None, map(search_space.twin, candidates))]
    trials = [_run_trial(design, source, scan, candidate, stop) for candidate in candidates]
    best, *others = sorted(trials, key=lambda trial: trial.misfit)
    close = [trial for trial in others if trial.misfit < CLEAR_MISFIT_RATIO * best.misfit]
    twin = search_space.twin(best.candidate)
    close_twins = [trial for trial in close if twin and trial.candidate.is_like(twin)]
    rivals = [trial for trial in close if not (twin and trial.candidate.is_like(twin))]

    warnings = []
    is_conjugate = False
    if twin and (is_symmetric or close_twins):
        evidence = sign_evidence(best.result)
        if abs(evidence) < 1:
            warnings.append(_tie_warning(evidence))
        if evidence < 0 and close_twins:
            best = close_twins[0]
        is_conjugate = evidence < 0 and not close_twins
    chosen = best.candidate
    if "defocus_m" in design.autos():
        chosen = replace(chosen, defocus_m=probe_defocus_m(best.result) or 0.0)
    if is_conjugate:
        chosen = search_space.twin(chosen) or chosen
    if rivals:
        message = (
            f"The frames fit {_describe(chosen)} hardly better than {_describe(rivals[0].candidate)} "
            f"(misfit {best.misfit:.3g} against {rivals[0].misfit:.3g}). State what you know."
        )
        warnings.append(RunWarning("geometry_weak", message))
    return chosen, warnings


def _direct_estimate(
    source: ScanSource, scan: Scan, search_space: GeometrySearchSpace
) -> tuple[list[Candidate], list[RunWarning]]:
    """The candidates that deserve a trial."""
    if source.optics.near_distance_m is not None:
        return search_space.orientations(), []
    significance, found = -math.inf, []
    for reach_share in REACH_SHARES:
        search = search_of(source, scan, search_space, reach_share)
        tried = search.candidates()
        if search.significance(tried[0]) > significance:
            significance, found = search.significance(tried[0]), tried
        if significance >= 1:
            break
    log.debug("Direct estimates: %s", "; ".join(f"{_describe(each)}: {each.score:.3g}" for each in found))
    candidates = [each for each in found if each.score >= RIVAL_SHARE * found[0].score] or found
    if significance >= 1:
        return candidates, []
    message = (
        f"The bright field says little of the geometry (evidence {significance:.2f}, of 1 needed). "
        "Check the image, or state what you know."
    )
    return candidates, [RunWarning("geometry_weak", message)]


def _find_geometry(design: DesignValues, whole: ScanSource, stop: StopRequest) -> Calibration:
    search_space = search_space_of(design, whole)
    source = middle_of(whole, MAX_FRAMES)
    scan = load_for_trials(design, source)
    candidates, warnings = _direct_estimate(source, scan, search_space)
    frames = max(TRIAL_FRAMES, round(TRIAL_COUNTS / scan.counts_per_frame))
    chosen, doubts = _settle(design, middle_of(source, frames), search_space, candidates, stop)
    rotation_deg = math.degrees(math.remainder(chosen.rotation_rad, 2 * math.pi))
    values = {
        "position_axes": list(chosen.axes),
        "scan_rotation_deg": round(rotation_deg, 2) + 0.0,  # which turns -0.0 into 0.0
        "defocus_m": float(f"{chosen.defocus_m:.4g}"),
    }
    return Calibration(
        {key: value for key, value in values.items() if key in design.autos()}, warnings + doubts
    )


def calibrate(inputs: Inputs, stop: StopRequest) -> Calibration:
    values: dict[str, Any] = {}
    design = inputs.loaded.design
    if "saturation" in design.autos():
        values["saturation"] = find_saturation(inputs.source)
    if "center" in design.autos():
        values["center"] = list(find_center(inputs.source))
    if "angular_pixel_rad" in design.autos():
        angle_rad = (design.model.probe.semiangle_rad or 0.0) / disc_radius_px(sample_of(inputs.source))
        values["angular_pixel_rad"] = float(f"{angle_rad:.5g}")
    if values:
        inputs = open_inputs(inputs.loaded.with_found(values))
    if not inputs.loaded.design.autos():
        return Calibration(values)
    found = _find_geometry(inputs.loaded.design, inputs.source, stop)
    return Calibration(values | found.values, found.warnings)
