"""What a run does after its last epoch to find out whether its image can be trusted."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ptyrecon.analysis import fit_diagnoses, image_diagnoses
from ptyrecon.analysis.grading import grade_of
from ptyrecon.analysis.residuals import Residuals
from ptyrecon.analysis.resolution import RingCorrelation, ring_correlation
from ptyrecon.analysis.settings import Settings
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.data.noise_level import NoiseLevel
from ptyrecon.io.files import FailedWrites
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.summary import Grade
from ptyrecon.messages import InputError, RunWarning
from ptyrecon.model.corrections.slice_lean import total_lean_px
from ptyrecon.train.fit import Fit
from ptyrecon.train.guard import Diverged
from ptyrecon.workflows.causes import cause_warning, find_cause
from ptyrecon.workflows.halves import reconstruct_halves
from ptyrecon.workflows.residuals import figures_beside, gather_residuals
from ptyrecon.workflows.search.bench import Bench
from ptyrecon.workflows.search.clues import gather_clues
from ptyrecon.workflows.search.contest import Entry
from ptyrecon.workflows.search.evidence import evidence_of
from ptyrecon.workflows.search.remedies import FAULTS, LEAST_SHARE

log = logging.getLogger(__name__)

MIN_FRAMES_TO_HALVE = 8
# Trials take so many pixels, within these numbers of frames.
TRIAL_PIXELS = 200 * 64**2
TRIAL_FRAMES = (100, 200)
OTHER_IMAGE_SHARE = 0.3  # of what the better geometry explains
# No trials follow so short a run: they would take far longer than it did.
MIN_EPOCHS_FOR_TRIALS = 6
MAX_ALIKE_CHI2_RATIO = 1.15
MAX_ALIKE_CLUE_RATIO = 2.0
BEAM_HIDDEN = RunWarning(
    "beam_hidden",
    "The mask hides the whole bright field, so the probe was held as given. Such frames show edges, but not "
    "the coarse phase, nor how it divides from absorption. Do not read numbers off this image.",
)
NO_RESOLUTION = RunWarning(
    "no_resolution", "--frc gives no resolution for an image judged wrong, as both halves share its faults."
)


def trial_frames(frame_shape: tuple[int, int]) -> int:
    return int(np.clip(TRIAL_PIXELS // math.prod(frame_shape), *TRIAL_FRAMES))


def _settings(fitted: Fit, found: frozenset[str], is_searched: bool) -> Settings:
    design = fitted.spec.design
    optics = fitted.spec.source.optics
    stage = fitted.problem.stage
    is_given = bool(design.model.start_from)
    is_near = optics.near_distance_m is not None
    noise = fitted.problem.scan.auto_noise if stage.noise == "auto" else stage.noise
    return Settings(
        finds_defocus="defocus_m" in found or is_given or is_near,
        finds_axes="position_axes" in found or is_given or not design.data,
        finds_rotation="scan_rotation_deg" in found
        or is_given
        or not design.data
        or optics.radiation != "electron",
        finds_gain="gain" in found or not design.data,
        is_searched=is_searched,
        has_stride=bool(design.data and design.data.stride > 1),
        is_binned=fitted.spec.source.cleaning.binning > 1,
        is_poisson=noise == "poisson",
        is_regularized=stage.regularize.is_used,
        holds_probe=not design.refines("probe"),
        gain=fitted.spec.source.cleaning.gain,
    )


def _is_other_image(geometry: Entry) -> bool:
    """Whether the better geometry gains so much that the run cannot have found the specimen."""
    return geometry.gain.value > OTHER_IMAGE_SHARE * geometry.outcome.explained


@dataclass(frozen=True)
class Precedent:
    """The verdict on the scan that a series was settled on. Its trials answer for scans that fit alike."""

    chi2: float
    clues: dict[str, float]
    grade: Grade | None
    cause: str | None

    def answers_for(self, chi2: float, clues: dict[str, float]) -> bool:
        is_as_close = max(chi2, self.chi2) < MAX_ALIKE_CHI2_RATIO * min(chi2, self.chi2)
        return is_as_close and all(
            clue < MAX_ALIKE_CLUE_RATIO * max(self.clues.get(name, 0.0), LEAST_SHARE)
            for name, clue in clues.items()
        )


@dataclass
class Verdict:
    """Filled in step by step, so that a stop keeps what is known by then. Only rank 0's is complete."""

    final: dict[str, Any] = field(default_factory=dict)
    residuals: Residuals | None = None
    clues: dict[str, float] = field(default_factory=dict)
    lean: tuple[float, float] = (0.0, 0.0)  # as `total_lean_px` gives it
    correlation: RingCorrelation | None = None
    warnings: list[RunWarning] = field(default_factory=list)
    grade: Grade | None = None
    cause: str | None = None
    is_checked: bool = True  # false if the fit needed trials, and had none
    precedent: Precedent | None = None
    followed: Precedent | None = None  # the same, if it took the place of the trials

    def measure(self, fitted: Fit) -> None:
        self.residuals = gather_residuals(fitted.problem)
        self.final = figures_beside(self.residuals, fitted.problem)
        has_trials = fitted.trainer.progress.epochs_done >= MIN_EPOCHS_FOR_TRIALS
        if has_trials or self.precedent:
            self.clues = gather_clues(fitted.problem)
        if has_trials:
            self.lean = total_lean_px(fitted.problem)

    def as_precedent(self) -> Precedent:
        return Precedent(self.final["chi2"], self.clues, self.grade, self.cause)

    def _try_causes(
        self, fitted: Fit, result: Reconstruction, residuals: Residuals, bench: Bench
    ) -> Entry | None:
        evidence = evidence_of(fitted.problem, result, residuals, self.clues, self.lean)
        log.debug("%s", evidence)
        if self.precedent and self.precedent.answers_for(self.final["chi2"], self.clues):
            self.followed = self.precedent
            self.is_checked = self.precedent.cause != "unchecked"
            return None
        if len(fitted.trainer.progress.history) >= MIN_EPOCHS_FOR_TRIALS:
            try:
                return find_cause(bench, evidence)
            except (Stopped, InputError) as cause:  # the result is whole without them
                log.debug("The trials ended early: %r", cause)
        if evidence.is_loose or evidence.is_faint:
            self.is_checked = False
        return None

    def diagnose(
        self,
        fitted: Fit,
        result: Reconstruction,
        bench: Bench,
        earlier: Sequence[RunWarning],
        is_searched: bool,
    ) -> None:
        """On rank 0 alone. `earlier` are the run's warnings so far."""
        if self.residuals is None:
            return
        self.residuals = replace(self.residuals, measure_noise=lambda: bench.noise)
        has_epochs = bool(fitted.trainer.progress.history)
        cause = self._diagnose(fitted, result, self.residuals, bench, is_searched) if has_epochs else None
        fault = cause.remedy.name if cause else None
        if self.followed and self.followed.cause in FAULTS:
            fault = self.followed.cause
        is_electron = fitted.spec.source.optics.radiation == "electron"
        self.grade, self.cause = grade_of(self.residuals, [*self.warnings, *earlier], fault, is_electron)
        if self.grade == "sound" and not (self.is_checked and fitted.trainer.progress.history):
            self.grade, self.cause = "doubtful", "unchecked"
        if self.grade == "wrong" and len(fitted.trainer.progress.history) < MIN_EPOCHS_FOR_TRIALS:
            self.grade = "doubtful"  # it is too early to say
        if cause and fault == "geometry" and _is_other_image(cause):
            self.grade = "wrong"
        if self.followed and fault and self.followed.grade == "wrong":
            self.grade = "wrong"
        if self.grade == "wrong" and self.correlation:
            del self.final["resolution_m"], self.final["resolution_limit"]
            self.warnings.append(NO_RESOLUTION)

    def _diagnose(
        self, fitted: Fit, result: Reconstruction, residuals: Residuals, bench: Bench, is_searched: bool
    ) -> Entry | None:
        """Adds the warnings, the likeliest cause first."""
        design = fitted.spec.design
        settings = _settings(fitted, bench.found, is_searched)
        last_stage = [stage for stage in design.train_conf.stages if stage.epochs][-1]
        history = fitted.trainer.progress.history
        of_history = list(fit_diagnoses.diagnose_history(history, self.final, last_stage, residuals))
        is_early = any(
            each.code == "not_converged" and (each.evidence or 0) > fit_diagnoses.EARLY_LOSS_FALL
            for each in of_history
        )
        if is_early and len(history) < MIN_EPOCHS_FOR_TRIALS and residuals.has_size_of_shot_noise:
            # What structure they have is that of an unfinished fit, and no reason to measure the noise.
            self.residuals = residuals = residuals.with_noise(NoiseLevel())
        is_poor = fit_diagnoses.is_poor(residuals)
        cause = None if is_early else self._try_causes(fitted, result, residuals, bench)
        if cause:
            self.warnings.append(cause_warning(cause, residuals, is_searched))
        elif is_poor and not is_early:
            self.warnings.insert(0, fit_diagnoses.poor_fit(residuals, settings, last_stage))
        self.warnings += of_history
        if not is_early:
            self.warnings += fit_diagnoses.diagnose_unit(residuals, settings)
        if fitted.problem.model.probe_is_hidden:
            self.warnings.append(BEAM_HIDDEN)
        self.warnings += image_diagnoses.diagnose_probe(result, residuals.counts_ratio, settings)
        fits_well = not (cause or is_poor)
        self.warnings += image_diagnoses.diagnose_moves(result, fits_well)
        if fits_well or settings.has_stride:
            self.warnings += image_diagnoses.diagnose_overlap(result, settings)
        if fits_well:  # or these would only be symptoms
            self.warnings += image_diagnoses.diagnose_scale(result)
            self.warnings += image_diagnoses.diagnose_twin(result)
        self.warnings += image_diagnoses.diagnose_object(result, settings)
        if not is_early:
            unrefined = [name for name in ("positions", "flux") if not design.refines(name)]
            self.warnings += fit_diagnoses.diagnose_outliers(residuals, unrefined)
        return cause

    def find_resolution(self, fitted: Fit, run: Path, stop: StopRequest, failed: FailedWrites) -> None:
        spec = fitted.spec
        if len(spec.partition.training) < MIN_FRAMES_TO_HALVE or not spec.design.refines("object"):
            cause = f"it needs an object that is refined, on {MIN_FRAMES_TO_HALVE} frames or more"
            self.warnings.append(RunWarning("no_resolution", f"--frc gave no resolution: {cause}."))
            return
        fitted.trainer.save()  # the halves take as long again
        try:
            first, second = reconstruct_halves(fitted, run, stop, failed)
        except Diverged:
            self.warnings.append(RunWarning("no_resolution", "--frc gave no resolution: a half diverged."))
            return
        if fitted.problem.ranks.is_first:
            self.correlation = ring_correlation(first, second)
            self.final["resolution_m"] = self.correlation.resolution_m
            self.final["resolution_limit"] = "pixel" if self.correlation.is_pixel_limited else "noise"
