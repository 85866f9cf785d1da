"""What a run does after its last epoch to find out whether its image can be trusted."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ptyrecon.analysis import fit_diagnoses, image_diagnoses
from ptyrecon.analysis.residuals import Residuals
from ptyrecon.analysis.resolution import RingCorrelation, ring_correlation
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.io.files import FailedWrites
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import InputError, RunWarning
from ptyrecon.model.corrections import CORRECTIONS
from ptyrecon.model.unknown import Scope
from ptyrecon.train.evaluation import final_figures
from ptyrecon.train.fit import Fit
from ptyrecon.train.guard import Diverged
from ptyrecon.train.spec import FitSpec
from ptyrecon.workflows.halves import reconstruct_halves
from ptyrecon.workflows.residuals import gather_residuals
from ptyrecon.workflows.trials import unused_corrections, what_if

log = logging.getLogger(__name__)

MIN_FRAMES_TO_HALVE = 8
# Richer models are not tried after so short a run: they would take longer than it did.
MIN_EPOCHS_TO_TRY_MORE = 6
BEAM_HIDDEN = RunWarning(
    "beam_hidden",
    "The mask hides the whole bright field, so the probe was held as given. Such frames show edges, but not "
    "the coarse phase, nor how it divides from absorption. Do not read numbers off this image.",
)


def _gains(spec: FitSpec, result: Reconstruction, stop: StopRequest) -> dict[str, float]:
    log.info("The fit is above the noise, so richer models get a short trial.")
    try:
        gains = what_if(spec, result, stop)
    except (Stopped, InputError) as cause:  # the result is whole without them
        log.debug("The trials ended early: %r", cause)
        return {}
    log.debug("Misfits of richer models over that of this one: %s", gains)
    return gains


@dataclass
class Verdict:
    """Filled in step by step, so that a stop keeps what is known by then. Only rank 0's is complete."""

    final: dict[str, Any] = field(default_factory=dict)
    residuals: Residuals | None = None
    correlation: RingCorrelation | None = None
    warnings: list[RunWarning] = field(default_factory=list)

    def measure(self, fitted: Fit) -> None:
        self.final = final_figures(fitted.problem)
        self.residuals = gather_residuals(fitted.problem)
        self.final["chi2"] = self.residuals.chi2

    def diagnose(self, fitted: Fit, stop: StopRequest) -> None:
        """On rank 0 alone."""
        residuals = self.residuals
        history = fitted.trainer.progress.history
        if residuals is None or not history:
            return
        spec = fitted.spec
        result = fitted.result()
        last_stage = [stage for stage in spec.design.train_conf.stages if stage.epochs][-1]
        of_history = list(fit_diagnoses.diagnose_history(history, self.final, last_stage, residuals))
        is_early = any(
            each.code == "not_converged" and (each.evidence or 0) > fit_diagnoses.EARLY_LOSS_FALL
            for each in of_history
        )
        if not is_early:
            tries_more = (
                fit_diagnoses.is_worth_trying_more(residuals) and len(history) >= MIN_EPOCHS_TO_TRY_MORE
            )
            gains = _gains(spec, result, stop) if tries_more else {}
            self.warnings += fit_diagnoses.diagnose_fit(
                residuals, gains, modes=spec.modes, gain=spec.source.cleaning.gain, stage=last_stage
            )
        self.warnings += of_history
        if fitted.problem.model.probe_is_hidden:
            self.warnings.append(BEAM_HIDDEN)
        self.warnings += image_diagnoses.diagnose_probe(result, residuals.counts_ratio)
        self.warnings += image_diagnoses.diagnose_object(result)
        if not is_early:
            unrefined = [name for name in unused_corrections(spec) if CORRECTIONS[name].scope is Scope.FRAME]
            self.warnings += fit_diagnoses.diagnose_outliers(residuals, unrefined)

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
