"""What a run does after its last epoch to find out whether its image can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ptyrecon.analysis import fit_diagnoses, image_diagnoses
from ptyrecon.analysis.grading import grade_of
from ptyrecon.analysis.outliers import Outliers, diagnose_outliers, find_outliers
from ptyrecon.analysis.residuals import Residuals
from ptyrecon.analysis.resolution import RingCorrelation, ring_correlation
from ptyrecon.analysis.settings import Settings
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.noise_level import NoiseLevel
from ptyrecon.design.changes import advice_for
from ptyrecon.design.stages import Stage
from ptyrecon.io.files import FailedWrites
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.summary import Grade
from ptyrecon.messages import RunWarning
from ptyrecon.model.corrections.slice_lean import total_lean_px
from ptyrecon.train.fit import Fit
from ptyrecon.train.guard import Diverged
from ptyrecon.workflows.halves import reconstruct_halves
from ptyrecon.workflows.residuals import figures_beside, gather_residuals
from ptyrecon.workflows.search.bench import Bench
from ptyrecon.workflows.search.clues import gather_clues
from ptyrecon.workflows.search.cures import ARRANGEMENTS, FAULTS, LEAST_SHARE
from ptyrecon.workflows.search.evidence import evidence_of
from ptyrecon.workflows.search.rounds import Findings
from ptyrecon.workflows.search.searched import Entry, Searched

MIN_FRAMES_TO_HALVE = 8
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


def _settings(fitted: Fit, found: frozenset[str]) -> Settings:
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
        is_searched=design.search is not False,
        has_stride=bool(design.data and design.data.stride > 1),
        is_binned=fitted.spec.source.cleaning.binning > 1,
        is_poisson=noise == "poisson",
        is_regularized=stage.regularize.is_used,
        holds_probe=not design.refines("probe"),
        gain=fitted.spec.source.cleaning.gain,
    )


def _last_stage(fitted: Fit) -> Stage:
    return [stage for stage in fitted.spec.design.train_conf.stages if stage.epochs][-1]


def _held_warning(held: Entry, residuals: Residuals) -> RunWarning:
    message = (
        f"Most likely {FAULTS[held.name]}, but the design does not leave that to the run. "
        f"To cure it, {advice_for(held.change)}. {held.reason}. {fit_diagnoses.describe_fit(residuals)}"
    )
    if held.name == "modes":
        return RunWarning("too_few_modes", message, held.gain)
    return RunWarning("poor_fit", message, residuals.over_noise)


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
    precedent: Precedent | None = None
    findings: Findings | None = None

    def measure(self, fitted: Fit) -> None:
        """On all ranks together."""
        self.residuals = gather_residuals(fitted.problem)
        self.final = figures_beside(self.residuals, fitted.problem)
        is_long = fitted.trainer.progress.epochs_done >= MIN_EPOCHS_FOR_TRIALS
        has_trials = is_long and fitted.spec.design.search is not False
        if has_trials or self.precedent:
            self.clues = gather_clues(fitted.problem)
        if has_trials:
            self.lean = total_lean_px(fitted.problem)

    def as_precedent(self) -> Precedent:
        return Precedent(self.final["chi2"], self.clues, self.grade, self.cause)

    @property
    def followed(self) -> Precedent | None:
        """The precedent, if it takes the place of trials."""
        is_alike = self.precedent and self.precedent.answers_for(self.final["chi2"], self.clues)
        return self.precedent if is_alike else None

    def examine(self, fitted: Fit, result: Reconstruction, bench: Bench) -> Findings | None:
        """On rank 0 alone, after `measure`. None if there has been no epoch."""
        assert self.residuals
        self.residuals = residuals = replace(self.residuals, measure_noise=lambda: bench.noise)
        history = fitted.trainer.progress.history
        if not history:
            return None
        symptoms = list(fit_diagnoses.diagnose_history(history, self.final, _last_stage(fitted), residuals))
        is_early = any(
            each.code == "not_converged" and (each.evidence or 0) > fit_diagnoses.EARLY_LOSS_FALL
            for each in symptoms
        )
        is_short = len(history) < MIN_EPOCHS_FOR_TRIALS
        if is_early and is_short and residuals.has_size_of_shot_noise:
            # What structure they have is that of an unfinished fit, and no reason to measure the noise.
            self.residuals = residuals = residuals.with_noise(NoiseLevel())
        if not fit_diagnoses.is_poor(residuals):  # or it would only be a symptom
            symptoms += image_diagnoses.diagnose_twin(result)
        outliers = Outliers() if is_early else find_outliers(residuals)
        unrefined = [name for name in ("positions", "flux") if not fitted.spec.design.refines(name)]
        symptoms += diagnose_outliers(outliers, unrefined)
        evidence = evidence_of(fitted.problem, result, residuals, self.clues, self.lean)
        misfits = [entry["misfit"] for entry in history]
        self.findings = Findings(result, evidence, symptoms, outliers, is_early, is_short, misfits)
        return self.findings

    def conclude(
        self, fitted: Fit, found: frozenset[str], searched: Searched, earlier: Sequence[RunWarning]
    ) -> None:
        """On rank 0 alone, after `examine`. `earlier` are the run's warnings so far."""
        assert self.residuals
        findings = self.findings
        held = searched.held
        if findings:
            self._diagnose(fitted, findings, self.residuals, _settings(fitted, found), held)
        self.warnings = [each for each in self.warnings if each.code not in {told.code for told in earlier}]
        followed = self.followed
        fault = held.name if held else followed.cause if followed and followed.cause in FAULTS else None
        is_electron = fitted.spec.source.optics.radiation == "electron"
        self.grade, self.cause = grade_of(self.residuals, [*self.warnings, *earlier], fault, is_electron)
        is_checked = followed.cause != "unchecked" if followed else searched.concluded_at_epoch is not None
        is_plain = findings and not (findings.evidence.is_loose or findings.evidence.is_faint)
        if self.grade == "sound" and not (is_checked or is_plain):
            self.grade, self.cause = "doubtful", "unchecked"
        if self.grade == "wrong" and not (findings and not findings.is_short):
            self.grade = "doubtful"  # it is too early to say
        # Enough unknowns soak up most of any misfit. If some is left, they only stood in for its cause.
        is_patched = searched.unexplained_at_first > fit_diagnoses.MOSTLY_UNEXPLAINED
        if is_patched and fit_diagnoses.is_poor(self.residuals):
            self.grade = "wrong"
        if fault in ("geometry", *ARRANGEMENTS) or (fault and followed and followed.grade == "wrong"):
            self.grade = "wrong"
        if self.grade == "wrong" and self.correlation:
            del self.final["resolution_m"], self.final["resolution_limit"]
            self.warnings.append(NO_RESOLUTION)

    def _diagnose(
        self, fitted: Fit, findings: Findings, residuals: Residuals, settings: Settings, held: Entry | None
    ) -> None:
        """Adds the warnings, the likeliest cause first."""
        result = findings.result
        is_poor = fit_diagnoses.is_poor(residuals)
        if held:
            self.warnings.append(_held_warning(held, residuals))
        elif is_poor and not findings.is_early:
            self.warnings.insert(0, fit_diagnoses.poor_fit(residuals, settings, _last_stage(fitted)))
        self.warnings += [each for each in findings.symptoms if not (held and each.code == "like_twin")]
        if not findings.is_early:
            self.warnings += fit_diagnoses.diagnose_unit(residuals, settings)
        if fitted.problem.model.probe_is_hidden:
            self.warnings.append(BEAM_HIDDEN)
        self.warnings += image_diagnoses.diagnose_probe(result, residuals.counts_ratio, settings)
        fits_well = not (held or is_poor)
        self.warnings += image_diagnoses.diagnose_moves(result, fits_well)
        if fits_well or settings.has_stride:
            self.warnings += image_diagnoses.diagnose_overlap(result, settings)
        if fits_well:  # or it would only be a symptom
            self.warnings += image_diagnoses.diagnose_scale(result)
        self.warnings += image_diagnoses.diagnose_object(result, settings)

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
