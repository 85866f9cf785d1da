"""Finds the scan's axes, its rotation and the defocus: a direct estimate proposes, and trials decide."""

import logging
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ptyrecon.analysis.diagnostics.twin import sign_evidence
from ptyrecon.analysis.gain import Losses, gain_of, least_gain
from ptyrecon.analysis.refinement import probe_defocus_m
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.scan import Scan
from ptyrecon.data.screening.screen import load_alone
from ptyrecon.data.source import ScanSource
from ptyrecon.design.changes import with_stages
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.stages import Stage
from ptyrecon.design.units import Quantity, format_length
from ptyrecon.io.progress import report_progress, silenced_progress
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import RunWarning
from ptyrecon.plan.inputs import Inputs
from ptyrecon.selection.geometry.direct_estimate import Axes, Candidate, GeometrySearchSpace, Search
from ptyrecon.selection.patches import noise_of, telling_frames
from ptyrecon.selection.trials import run_trial, with_model, with_shifts
from ptyrecon.train.residuals import gather_residuals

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
RUNNER_UP_SHARE = 0.7
TWO_FOCI_SHARE = 0.85
CLEARER_RATIO = 1.2  # by which a later estimate must be more significant, to replace an earlier one
# An estimate that is less significant, and whose trial leaves more unexplained, has failed.
SURE_SIGNIFICANCE = 1.8
MAX_UNEXPLAINED = 0.15
# Then so many other candidates get a glance at fewer frames, and the best few of those a trial.
MAX_GLANCES = 56
GLANCE_SHARE = 1 / 4
GLANCE_EPOCHS = 2
FINALISTS = 3
MIN_SURE_EXPLAINED = 0.5  # by a trial, to make up for a weak estimate


@dataclass(frozen=True)
class Tried:
    candidate: Candidate
    losses: Losses
    explained: float  # the share of the mean frame's loss
    unexplained: float  # the share of the signal
    # What it explains of held-out and of fitted pixels. Geometries have equally many unknowns, so the
    # second is fair too, and with few frames it is the surer.
    merit: float
    result: Reconstruction


@dataclass(frozen=True)
class Estimate:
    search: Search
    candidates: list[Candidate]  # best first
    significance: float  # from 1 on, it is believed
    wanders: bool  # whether it needed the beam's wander taken out


def search_space_of(design: DesignValues, source: ScanSource) -> GeometrySearchSpace:
    autos = design.autos()
    defocus_m = None if "defocus_m" in autos else design.model.probe.defocus_m
    # A simulation's positions are right as they are.
    axes: Axes | None = ("y", "x")
    rotation_rad: float | None = 0.0
    if source.recorded:
        axes = None if "position_axes" in autos else source.recorded.axes
        rotation_rad = None if "scan_rotation_deg" in autos else float(source.geometry.scan_rotation_rad)
    has_two_foci = "defocus_m" in autos and rotation_rad is not None and source.optics.radiation != "electron"
    return GeometrySearchSpace(axes, rotation_rad, defocus_m, has_two_foci)


def stated_candidate(design: DesignValues, source: ScanSource) -> Candidate:
    y_m, x_m = design.model.probe.defocus_yx_m
    focused = Candidate(("y", "x"), 0.0, (y_m + x_m) / 2, astigmatism_m=(y_m - x_m) / 2)
    if source.recorded is None:
        return focused
    return replace(focused, axes=source.recorded.axes, rotation_rad=float(source.geometry.scan_rotation_rad))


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


def describe(candidate: Candidate) -> str:
    rotation = f"{math.degrees(candidate.rotation_rad):.1f} deg"
    foci = " and ".join(dict.fromkeys(map(format_length, candidate.defocus_yx_m)))
    return f"axes [{', '.join(candidate.axes)}], rotation {rotation}, defocus {foci}"


def _tie_warning(evidence: float) -> RunWarning:
    return RunWarning(
        "geometry_tie",
        "The frames fit as well with the scan turned by 180°, the opposite defocus and the opposite phase, "
        f"and the image hardly tells which is physical (evidence {abs(evidence):.2f}, of 1 needed). "
        "State model.probe.defocus with its sign.",
    )


def _best_first(trials: list[Tried]) -> list[Tried]:
    return sorted(trials, key=lambda trial: -trial.merit)


class GeometryFinder:
    """Finds what the design leaves to `auto`. One rank does this alone."""

    def __init__(self, inputs: Inputs, stop: StopRequest) -> None:
        self._inputs = inputs
        self._design = inputs.loaded.design
        self._stop = stop
        self.search_space = search_space_of(self._design, inputs.source)
        self._source = inputs.source.only(telling_frames(inputs.source, MAX_FRAMES))
        self._scan = load_alone(self._source)
        self._noise = noise_of(self._source, self._scan)
        self._is_far = inputs.source.optics.near_distance_m is None

    def _design_with(self, epochs: int, wanders: bool) -> DesignValues:
        refine = ("object", "probe", "beam_shift") if wanders else ("object", "probe")
        return with_stages(self._design, [Stage(epochs=epochs, refine=refine)])

    def _estimated(self, scan: Scan, reach_share: float, wanders: bool) -> Estimate:
        search = search_of(self._source, scan, self.search_space, reach_share)
        found = search.candidates()
        candidates = [each for each in found if each.score >= RUNNER_UP_SHARE * found[0].score] or found
        if self.search_space.has_two_foci:
            # Foci on both sides of the specimen give the parallax of a mirrored scan. Only a fit can tell.
            candidates += [
                each
                for each in search.with_two_foci(found[0])
                if each.score > TWO_FOCI_SHARE * found[0].score
            ]
        candidates.sort(key=lambda candidate: -candidate.score)
        significance = search.significance(candidates[0])
        scores = "; ".join(f"{describe(each)}: {each.score:.3g}" for each in candidates)
        log.debug("Direct estimates, of significance %.2f: %s", significance, scores)
        return Estimate(search, candidates, significance, wanders)

    @cached_property
    def estimate(self) -> Estimate:
        """In the far field."""
        best = None
        for wanders in sorted({self._design.refines("beam_shift"), True}):
            scan = with_shifts(self._scan, self._design_with(1, wanders), self._source)
            for reach_share in REACH_SHARES:
                estimate = self._estimated(scan, reach_share, wanders)
                if best is None or estimate.significance > CLEARER_RATIO * best.significance:
                    best = estimate
                if best.significance >= SURE_SIGNIFICANCE:
                    return best
        assert best is not None
        return best

    def _patch(self, share: float) -> tuple[ScanSource, Scan]:
        events_per_frame = self._scan.counts_per_frame / self._noise.gain
        frames = round(share * min(MAX_FRAMES, max(TRIAL_FRAMES, TRIAL_COUNTS / events_per_frame)))
        patch = self._source.only(telling_frames(self._source, frames))
        return patch, load_alone(patch)

    def _try(self, candidate: Candidate, design: DesignValues, patch: ScanSource, scan: Scan) -> Tried:
        specimen = design.model.object
        if "defocus_m" in design.autos():
            # The direct estimate is from the middle of the slices.
            middle_m = specimen.slice_spacing_m * (specimen.slices - 1) / 2
            candidate = replace(candidate, defocus_m=candidate.defocus_m + middle_m)
            design = with_model(design, "probe", defocus=tuple(map(Quantity, candidate.defocus_yx_m)))
        if specimen.slices == 1:  # only a complex object treats both signs of the phase alike
            design = with_model(design, "object", kind="complex")
        patch = replace(patch, input_positions_m=recorded_m(patch) @ candidate.turn.T)
        inputs = replace(self._inputs, loaded=replace(self._inputs.loaded, design=design), source=patch)
        trial = run_trial(inputs, scan, self._noise, self._stop)
        explained = gain_of(trial.losses, trial.blank_losses)
        residuals = gather_residuals(trial.fitted.problem).with_noise(self._noise)
        log.debug("Trial of %s: explains %s, at a χ² of %.3g", describe(candidate), explained, residuals.chi2)
        return Tried(
            candidate=candidate,
            losses=trial.losses,
            explained=explained.value,
            unexplained=residuals.unexplained,
            merit=explained.value + 1 - residuals.unmodelled if trial.losses else -math.inf,
            result=trial.fitted.result(),
        )

    def _try_all(self, candidates: list[Candidate], epochs: int, share: float = 1.0) -> list[Tried]:
        """In the order of the candidates."""
        design = self._design_with(epochs, self._is_far and self.estimate.wanders)
        patch, scan = self._patch(share)
        scan = with_shifts(scan, design, patch)
        tried = []
        for candidate in candidates:
            with silenced_progress():
                tried.append(self._try(candidate, design, patch, scan))
            report_progress("trying geometries", len(tried), len(candidates))
        return tried

    @property
    def _is_symmetric(self) -> bool:
        """Then a twin fits exactly as well, and needs no trial."""
        is_flat = self._design.model.object.slices == 1 and self._source.optics.incidence_rad is None
        return self._is_far and is_flat and self._source.probe is None

    def _with_twins_tried(self, candidates: list[Candidate]) -> list[Tried]:
        if self._is_far and not self._is_symmetric:
            candidates = [*candidates, *filter(None, map(self.search_space.twin, candidates))]
        epochs = TRIAL_EPOCHS if self._design.model.object.slices == 1 else SLICED_TRIAL_EPOCHS
        return self._try_all(candidates, epochs)

    def _is_like(self, first: Tried, second: Tried) -> bool:
        twin = self.search_space.twin(second.candidate)
        return any(first.candidate.is_like(each) for each in (second.candidate, twin) if each)

    def _finalists(self) -> list[Candidate]:
        rungs = self.estimate.search.ladder()
        if "defocus_m" not in self._design.autos():  # the trials would not use it
            rungs = list({(each.axes, each.rotation_rad): each for each in rungs}.values())
        rungs = rungs[:MAX_GLANCES]
        glances = self._try_all(rungs, GLANCE_EPOCHS, GLANCE_SHARE)
        order = np.argsort([-glance.merit for glance in glances], kind="stable")
        return [rungs[index] for index in order[:FINALISTS]]

    def _trials(self, widens: bool) -> list[Tried]:
        if not self._is_far:
            return _best_first(self._with_twins_tried(self.search_space.orientations()))
        estimate = self.estimate
        trials = _best_first(self._with_twins_tried(estimate.candidates))
        fits_badly = trials[0].unexplained > MAX_UNEXPLAINED
        is_weak = estimate.significance < (SURE_SIGNIFICANCE if fits_badly else 1)
        if widens and is_weak:
            rungs = self._with_twins_tried(self._finalists())
            least = least_gain(trials[0].explained)
            # A rung is coarser than an estimate, so it must do clearly better than one that is like it.
            trials += [
                rung
                for rung in rungs
                if gain_of(rung.losses, trials[0].losses).exceeds(least) or not self._is_like(rung, trials[0])
            ]
        return _best_first(trials)

    def find(self, widens: bool = True) -> tuple[Candidate, list[RunWarning]]:
        """`widens` lets trials search on where the direct estimate fails."""
        best, *others = self._trials(widens)
        lead = least_gain(best.explained)
        close = [each for each in others if not gain_of(best.losses, each.losses).exceeds(lead)]
        twin = self.search_space.twin(best.candidate)
        close_twins = [trial for trial in close if twin and trial.candidate.is_like(twin)]
        alternatives = [trial for trial in close if not self._is_like(trial, best)]

        warnings = []
        is_conjugate = False
        if twin and (self._is_symmetric or close_twins):
            evidence = sign_evidence(best.result)
            if abs(evidence) < 1:
                warnings.append(_tie_warning(evidence))
            if evidence < 0 and close_twins:
                best = close_twins[0]
            is_conjugate = evidence < 0 and not close_twins
        chosen = best.candidate
        if "defocus_m" in self._design.autos() and not chosen.astigmatism_m:
            chosen = replace(chosen, defocus_m=probe_defocus_m(best.result) or 0.0)
        if is_conjugate:
            chosen = self.search_space.twin(chosen) or chosen
        if alternatives:
            message = (
                f"The frames fit {describe(chosen)} hardly better than {describe(alternatives[0].candidate)} "
                f"(by {gain_of(best.losses, alternatives[0].losses)}). State what you know."
            )
            warnings.append(RunWarning("geometry_weak", message))
        elif self._is_far and self.estimate.significance < 1 and best.explained < MIN_SURE_EXPLAINED:
            message = (
                f"The bright field says little of the geometry (evidence {self.estimate.significance:.2f}, "
                "of 1 needed), and no trial fits well. Check the image, or state what you know."
            )
            warnings.append(RunWarning("geometry_weak", message))
        return chosen, warnings
