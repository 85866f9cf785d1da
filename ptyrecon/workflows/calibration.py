"""Finds what a design leaves to `auto`: the beam's centre, the scan's axes and rotation, and the defocus.

One rank does this alone, on the middle of the scan, so the values do not depend on the number of ranks.
"""

import logging
import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import ndimage

from ptyrecon.analysis.refinement import probe_defocus_m
from ptyrecon.analysis.region import scanned_region
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.canvas import canvas_for
from ptyrecon.data.centering import find_center
from ptyrecon.data.loading import load_alone
from ptyrecon.data.scan import Scan
from ptyrecon.data.source import ScanSource
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.stages import Stage
from ptyrecon.design.units import format_length
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import RunWarning
from ptyrecon.train.plan import Plan, make_plan
from ptyrecon.workflows.orientation import Candidate, GeometrySearchSpace, Search
from ptyrecon.workflows.trials import middle_of, run_trial, with_model

log = logging.getLogger(__name__)

MAX_FRAMES = 1300
# A trial takes the fewest frames, between these, that hold so many counts.
TRIAL_FRAMES, TRIAL_COUNTS = 300, 1e8
TRIAL_EPOCHS, SLICED_TRIAL_EPOCHS = 4, 6
# A candidate with this share of the best direct score gets a trial too.
RIVAL_SHARE = 0.7
# Two trials' misfits tell them apart beyond this ratio.
CLEAR_MISFIT_RATIO = 1.03
# Below these, an image does not tell itself from its conjugate.
MIN_CORRELATION, MIN_ABSORPTION_PER_RAD, MIN_SKEWNESS = 0.2, 0.02, 0.2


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
    autos, stated_m = design.autos(), design.model.probe.defocus_m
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


def search_of(source: ScanSource, scan: Scan, search_space: GeometrySearchSpace) -> Search:
    return Search(source, scan, recorded_m(source)[source.input_indices(scan.frames)], search_space)


def _run_trial(plan: Plan, scan: Scan, candidate: Candidate, sets_defocus: bool, stop: StopRequest) -> Trial:
    slices = plan.design.model.object.slices
    if sets_defocus:
        plan = with_model(plan, "probe", defocus_m=candidate.defocus_m)
    if slices == 1:  # only a complex object treats both signs of the phase alike
        plan = with_model(plan, "object", kind="complex")
    source = replace(plan.source, input_positions_m=recorded_m(plan.source) @ candidate.turn.T)
    source = replace(source, canvas=canvas_for(source.positions_m, source.optics, slices, "data"))
    stage = Stage(epochs=TRIAL_EPOCHS if slices == 1 else SLICED_TRIAL_EPOCHS)
    misfit, result = run_trial(replace(plan, source=source), scan, stage, stop)
    log.debug("Trial of %s: misfit %.4g", _describe(candidate), misfit)
    return Trial(candidate, misfit, result)


def _evidence(result: Reconstruction) -> float:
    """Positive if the image is physical, negative if its conjugate is; beyond ±1 where that is clear."""
    inside = scanned_region(result.positions_px, result.phase_rad.shape[1:], 0.95, margin_px=1)
    wave = result.transmission.prod(0)

    def band(image: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(image, 1.5) - ndimage.gaussian_filter(image, 12)

    level = ndimage.gaussian_filter(wave, 12)
    phase = band(result.phase_rad.sum(0) if result.is_unwrapped else np.angle(wave * level.conj()))
    # A slightly wrong defocus turns the phase's curvature into amplitude, which says nothing of its sign.
    nuisance = np.column_stack([ndimage.laplace(phase)[inside], np.ones(inside.sum())])
    parts = np.column_stack([phase[inside], band(abs(wave) / abs(wave)[inside].mean())[inside]])
    (of_phase, shared), (_, of_amplitude) = np.cov(
        (parts - nuisance @ np.linalg.lstsq(nuisance, parts)[0]).T
    ) + 1e-30 * np.eye(2)
    correlation, absorption = shared / math.sqrt(of_phase * of_amplitude), shared / of_phase
    skewness = np.mean((phase[inside] - phase[inside].mean()) ** 3) / (phase[inside].std() ** 3 + 1e-30)
    log.debug(
        "Skewness %.2f; correlation with the amplitude %.2f, at %.3f a radian.",
        skewness,
        correlation,
        absorption,
    )
    if result.radiation == "electron":  # matter is sparse and advances the phase
        return float(skewness / MIN_SKEWNESS)
    # Matter absorbs X-rays and lowers their phase; glass and cells, in light, raise it.
    is_light = (result.wavelength_m or 0) > 1e-7
    return float(min(correlation / MIN_CORRELATION, absorption / MIN_ABSORPTION_PER_RAD, key=abs)) * (
        -1 if is_light else 1
    )


def _describe(candidate: Candidate) -> str:
    rotation = f"{math.degrees(candidate.rotation_rad):.1f} deg"
    return (
        f"axes [{', '.join(candidate.axes)}], rotation {rotation}, "
        f"defocus {format_length(candidate.defocus_m)}"
    )


def _settle(
    plan: Plan,
    search_space: GeometrySearchSpace,
    candidates: list[Candidate],
    sets_defocus: bool,
    stop: StopRequest,
) -> tuple[Candidate, list[RunWarning]]:
    """Choose among the candidates and their twins by short reconstructions."""
    scan, slices, warnings = load_alone(plan.source), plan.design.model.object.slices, []
    is_symmetric = slices == 1 and plan.given_probe is None and plan.source.optics.near_distance_m is None

    def tried(candidate: Candidate) -> Trial:
        if sets_defocus:  # the direct estimate is from the middle of the slices
            middle_m = plan.design.model.object.slice_spacing_m * (slices - 1) / 2
            candidate = replace(candidate, defocus_m=candidate.defocus_m + middle_m)
        return _run_trial(plan, scan, candidate, sets_defocus, stop)

    twins = (
        []
        if is_symmetric or plan.source.optics.near_distance_m
        else list(filter(None, map(search_space.twin, candidates)))
    )
    best, *others = sorted(map(tried, [*candidates, *twins]), key=lambda trial: trial.misfit)
    twin, close = (
        search_space.twin(best.candidate),
        [trial for trial in others if trial.misfit < CLEAR_MISFIT_RATIO * best.misfit],
    )
    chosen, close_twins = best.candidate, [trial for trial in close if twin and trial.candidate.is_like(twin)]
    is_conjugate = False
    if twin and (is_symmetric or close_twins):
        evidence = _evidence(best.result)
        best, is_conjugate = (
            (close_twins[0] if evidence < 0 and close_twins else best),
            evidence < 0 and not close_twins,
        )
        if abs(evidence) < 1:
            message = (
                "The frames fit as well with the scan turned by 180°, "
                "the opposite defocus and the opposite phase, and the image hardly tells which is physical"
            )
            warnings.append(
                RunWarning(
                    "geometry_tie",
                    f"{message} (evidence {abs(evidence):.2f}, of 1 needed). "
                    "State model.probe.defocus with its sign.",
                )
            )
    chosen = (
        replace(best.candidate, defocus_m=probe_defocus_m(best.result) or 0.0)
        if sets_defocus
        else best.candidate
    )
    chosen = (is_conjugate and search_space.twin(chosen)) or chosen
    if rivals := [trial for trial in close if trial not in close_twins]:
        message = f"The frames fit {_describe(chosen)} hardly better than {_describe(rivals[0].candidate)}"
        warnings.append(
            RunWarning(
                "geometry_weak",
                f"{message} (misfit {best.misfit:.3g} against {rivals[0].misfit:.3g}). State what you know.",
            )
        )
    return chosen, warnings


def _find_geometry(plan: Plan, design: DesignValues, stop: StopRequest) -> Calibration:
    search_space, sets_defocus = search_space_of(design, plan.source), "defocus_m" in design.autos()
    source = middle_of(plan.source, MAX_FRAMES)
    scan = load_alone(source)
    candidates, warnings = search_space.orientations(), []
    if source.optics.near_distance_m is None:
        search = search_of(source, scan, search_space)
        found = search.candidates()
        log.debug("Direct estimates: %s", "; ".join(f"{_describe(each)}: {each.score:.3g}" for each in found))
        candidates = [each for each in found if each.score >= RIVAL_SHARE * found[0].score] or found
        if (significance := search.significance(found[0])) < 1:
            message = (
                f"The bright field says little of the geometry (evidence {significance:.2f}, of 1 needed)."
            )
            warnings.append(
                RunWarning("geometry_weak", f"{message} Check the image, or state what you know.")
            )
    frames = max(TRIAL_FRAMES, round(TRIAL_COUNTS / scan.counts_per_frame))
    chosen, doubts = _settle(
        replace(plan, source=middle_of(source, frames)), search_space, candidates, sets_defocus, stop
    )
    rotation_deg = round(math.degrees(math.remainder(chosen.rotation_rad, 2 * math.pi)), 2) + 0.0
    values = {
        "position_axes": list(chosen.axes),
        "scan_rotation_deg": rotation_deg,
        "defocus_m": float(f"{chosen.defocus_m:.4g}"),
    }
    return Calibration(
        {key: value for key, value in values.items() if key in design.autos()}, warnings + doubts
    )


def calibrate(loaded: LoadedDesign, plan: Plan, stop: StopRequest) -> Calibration:
    values: dict[str, Any] = {}
    if "center" in loaded.design.autos():
        values["center"] = list(find_center(plan.source))
        loaded = loaded.with_found(values)
        plan = make_plan(loaded, 1)
    found = _find_geometry(plan, loaded.design, stop) if loaded.design.autos() else Calibration()
    return Calibration(values | found.values, found.warnings)
