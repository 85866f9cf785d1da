"""What a run does after its last epoch to find out whether its image can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ptyrecon.analysis.diagnostics import of_fit, of_image
from ptyrecon.analysis.diagnostics.grading import Case, grade_of
from ptyrecon.analysis.diagnostics.outliers import Outliers, diagnose_outliers, find_outliers
from ptyrecon.analysis.diagnostics.residuals import COUNTED_CHI2, Residuals
from ptyrecon.analysis.diagnostics.settings import Settings
from ptyrecon.analysis.resolution import RingCorrelation
from ptyrecon.data.calibration.noise_level import NoiseLevel
from ptyrecon.design.changes import advice_for
from ptyrecon.design.stages import Stage
from ptyrecon.engines.slow_modes.slice_lean import total_lean_px
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.summary import Grade
from ptyrecon.messages import RunWarning
from ptyrecon.selection.candidates import ARRANGEMENTS, FAULTS, LEAST_SHARE
from ptyrecon.selection.evidence import evidence_of
from ptyrecon.selection.history import Entry, Searched
from ptyrecon.selection.rounds import Findings
from ptyrecon.selection.score_tests import score_tests
from ptyrecon.selection.trial_runner import TrialRunner
from ptyrecon.train.convergence import MIN_EPOCHS_FOR_TRIALS, shortened_after_live
from ptyrecon.train.fit import Fit
from ptyrecon.train.residuals import figures_beside, gather_residuals

MAX_UNFINISHED_CHI2 = 2.0
MAX_ALIKE_CHI2_RATIO = 1.15
MAX_ALIKE_SCORE_RATIO = 2.0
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
    stage = [stage for stage in fitted.spec.design.train_conf.stages if stage.epochs][-1]
    progress = fitted.trainer.progress
    return shortened_after_live(stage) if progress.finishes_live_fit and progress.skipped_epochs else stage


def _held_warning(held: Entry, residuals: Residuals) -> RunWarning:
    message = (
        f"Most likely {FAULTS[held.name]}, but the design does not leave that to the run. "
        f"To cure it, {advice_for(held.change)}. {held.reason}. {of_fit.describe_fit(residuals)}"
    )
    if held.name == "modes":
        return RunWarning("too_few_modes", message, held.gain)
    return RunWarning("poor_fit", message, residuals.over_noise)


@dataclass(frozen=True)
class Precedent:
    """The verdict on the scan that a series was settled on. Its trials answer for scans that fit alike."""

    chi2: float
    clues: dict[str, float]  # its `score_tests`, under the name that shared.h5 has for them
    grade: Grade | None
    cause: str | None

    def answers_for(self, chi2: float, scores: dict[str, float]) -> bool:
        is_as_close = max(chi2, self.chi2) < MAX_ALIKE_CHI2_RATIO * min(chi2, self.chi2)
        return is_as_close and all(
            score < MAX_ALIKE_SCORE_RATIO * max(self.clues.get(name, 0.0), LEAST_SHARE)
            for name, score in scores.items()
        )


@dataclass
class Verdict:
    """Filled in step by step, so that a stop keeps what is known by then. Only rank 0's is complete."""

    final: dict[str, Any] = field(default_factory=dict)
    residuals: Residuals | None = None
    scores: dict[str, float] = field(default_factory=dict)
    lean: tuple[float, float] = (0.0, 0.0)  # as `total_lean_px` gives it
    correlation: RingCorrelation | None = None
    warnings: list[RunWarning] = field(default_factory=list)
    grade: Grade | None = None
    cause: str | None = None
    precedent: Precedent | None = None
    findings: Findings | None = None

    def measure_residuals(self, fitted: Fit) -> None:
        self.residuals = gather_residuals(fitted.problem)
        self.final = figures_beside(self.residuals, fitted.problem)

    def measure(self, fitted: Fit) -> None:
        """On all ranks together."""
        self.measure_residuals(fitted)
        is_long = fitted.trainer.progress.epochs_done >= MIN_EPOCHS_FOR_TRIALS
        has_trials = is_long and fitted.spec.design.search is not False
        if has_trials or self.precedent:
            self.scores = score_tests(fitted.problem)
        if has_trials:
            self.lean = total_lean_px(fitted.problem)

    def as_precedent(self) -> Precedent:
        return Precedent(self.final["chi2"], self.scores, self.grade, self.cause)

    @property
    def followed(self) -> Precedent | None:
        """The precedent, if it takes the place of trials."""
        is_alike = self.precedent and self.precedent.answers_for(self.final["chi2"], self.scores)
        return self.precedent if is_alike else None

    def examine(self, fitted: Fit, result: Reconstruction, runner: TrialRunner) -> Findings | None:
        """On rank 0 alone, after `measure`. None if there has been no epoch."""
        assert self.residuals
        self.residuals = residuals = replace(self.residuals, measure_noise=lambda: runner.noise)
        history = fitted.trainer.progress.history
        if not history:
            return None
        symptoms = list(of_fit.diagnose_history(history, self.final, _last_stage(fitted), residuals))
        falls = [each.evidence or 0 for each in symptoms if each.code == "not_converged"]
        is_short = len(history) < MIN_EPOCHS_FOR_TRIALS
        is_early = any(is_short or fall > of_fit.EARLY_LOSS_FALL for fall in falls)
        if is_early and is_short and COUNTED_CHI2[0] < residuals.chi2 < MAX_UNFINISHED_CHI2:
            # What exceeds shot noise is that of an unfinished fit, and no reason to measure the noise.
            self.residuals = residuals = residuals.with_noise(NoiseLevel())
        if not of_fit.is_poor(residuals):  # or it would only be a symptom
            symptoms += of_image.diagnose_twin(result)
        outliers = Outliers() if is_early else find_outliers(residuals)
        unrefined = [name for name in ("positions", "flux") if not fitted.spec.design.refines(name)]
        symptoms += diagnose_outliers(outliers, unrefined)
        evidence = evidence_of(fitted.problem, result, residuals, self.scores, self.lean)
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
        is_checked = followed.cause != "unchecked" if followed else searched.concluded_at_epoch is not None
        is_plain = findings and not (findings.evidence.is_loose or findings.evidence.is_faint)
        case = Case(
            residuals=self.residuals,
            codes=frozenset(each.code for each in (*self.warnings, *earlier)),
            is_electron=fitted.spec.source.optics.radiation == "electron",
            fault=fault,
            is_ruinous=fault in ("geometry", *ARRANGEMENTS)
            or bool(fault and followed and followed.grade == "wrong"),
            is_checked=bool(is_checked or is_plain),
            is_short=not findings or findings.is_short,
            unexplained_at_first=searched.unexplained_at_first,
        )
        self.grade, self.cause = grade_of(case)
        self.withhold_resolution()

    def withhold_resolution(self) -> None:
        if self.grade == "wrong" and self.correlation:
            del self.final["resolution_m"], self.final["resolution_limit"]
            self.warnings.append(NO_RESOLUTION)

    def _diagnose(
        self, fitted: Fit, findings: Findings, residuals: Residuals, settings: Settings, held: Entry | None
    ) -> None:
        """Adds the warnings, the likeliest cause first."""
        result = findings.result
        is_poor = of_fit.is_poor(residuals)
        if held:
            self.warnings.append(_held_warning(held, residuals))
        elif is_poor and not findings.is_early:
            self.warnings.insert(0, of_fit.poor_fit(residuals, settings, _last_stage(fitted)))
        self.warnings += [each for each in findings.symptoms if not (held and each.code == "like_twin")]
        if not findings.is_early:
            self.warnings += of_fit.diagnose_unit(residuals, settings)
        if fitted.problem.model.probe_is_hidden:
            self.warnings.append(BEAM_HIDDEN)
        self.warnings += of_image.diagnose_probe(result, residuals.counts_ratio, settings)
        fits_well = not (held or is_poor)
        self.warnings += of_image.diagnose_moves(result, fits_well)
        if fits_well or settings.has_stride:
            self.warnings += of_image.diagnose_overlap(result, settings)
        if fits_well:  # or it would only be a symptom
            self.warnings += of_image.diagnose_scale(result)
        self.warnings += of_image.diagnose_object(result, settings)
