"""The verdict in Fourier ptychography. Its model holds all that it could refine, so there are no trials."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ptyrecon.analysis.diagnostics import of_image
from ptyrecon.analysis.diagnostics.grading import DOUBTS
from ptyrecon.analysis.diagnostics.twin import sign_evidence
from ptyrecon.data.scan import BRIGHT_NOISE, DARK_NOISE
from ptyrecon.data.source import ScanSource
from ptyrecon.design.changes import advice_for
from ptyrecon.design.loading import as_keys
from ptyrecon.design.units import format_length
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import RunWarning
from ptyrecon.model.microscopy import image_weights
from ptyrecon.model.problem import Problem
from ptyrecon.plan.inputs import Inputs
from ptyrecon.selection.geometry.alternatives import twin_geometry
from ptyrecon.selection.history import Entry, Searched
from ptyrecon.selection.trial_runner import TrialRunner
from ptyrecon.selection.verdict import MIN_EPOCHS_FOR_TRIALS, Verdict
from ptyrecon.train.evaluation import evaluate
from ptyrecon.train.fit import Fit

log = logging.getLogger(__name__)

TWIN_REASON = "Matter is known to give the phase the other sign"
DOUBTFUL_UNEXPLAINED = 0.07
WRONG_UNEXPLAINED = 0.25
NOISE_ALLOWANCE = 1.5  # near one count, the root is noisier than this file's estimate
MODEL_MISFIT = 2e-4  # which the pupil's hard edge leaves on a finite grid
# A blank slide leaves nothing to explain, so this much always counts as signal.
LEAST_SIGNAL = 0.005
LEAST_SIGNAL_OVER_NOISE = 2.0
# In the pupil's radius.
MAX_FROM_EDGE = 0.25
MAX_STEP = 1.1  # between LEDs, at which their pupils share a third of their area


def _sums_over(problem: Problem, is_chosen: np.ndarray) -> np.ndarray:
    """Of some images: their counts, and the squared errors of the model, of flat images and of shot noise."""
    lanes = problem.partition.fitted_lanes
    lanes = np.where(is_chosen[lanes], lanes, -1)
    good = problem.scan.good.numpy()
    sums = np.zeros(3)
    for _, block in problem.scan.blocks_of(lanes[lanes >= 0]):
        counts = block[:, good].astype(float)
        noises = np.minimum(DARK_NOISE * counts.mean(1), BRIGHT_NOISE)
        sums += counts.mean(1).sum(), np.sqrt(counts).var(1).sum(), noises.sum()
    total, *others = problem.ranks.summed(sums)
    return np.array([total, total and total * evaluate(problem, lanes).misfit, *others])


def _unexplained(problem: Problem) -> float:
    """On all ranks together: the share of the images' contrast, beyond shot noise, that the model misses."""
    weights = image_weights(problem.experiment.source)[:, 1]  # as for the pupil
    sums = sum(
        (weight * _sums_over(problem, weights == weight) for weight in np.unique(weights[weights > 0])),
        np.zeros(4),
    )
    misfit, of_flat_images, noise = sums[1:] / (sums[0] or 1)
    excess = misfit - NOISE_ALLOWANCE * noise - MODEL_MISFIT
    return float(max(0, excess) / max(of_flat_images - noise, LEAST_SIGNAL_OVER_NOISE * noise, LEAST_SIGNAL))


def _diagnose_leds(source: ScanSource) -> Iterator[RunWarning]:
    microscope = source.optics.microscope
    assert microscope
    if (nearest := float(abs(microscope.edge_distances(source.positions_m)).min())) > MAX_FROM_EDGE:
        finest = format_length(1 / (nearest * microscope.cutoff_per_m), 2)
        message = (
            f"No LED lies near the aperture's edge, so a phase with a period above {finest} hardly shows. "
            "Move the LEDs nearer, or use more of them."
        )
        yield RunWarning("phase_unseen", message, nearest)
    places = source.positions_m / microscope.cutoff_per_m
    middle = places[np.linalg.norm(places, axis=1).argmin()]  # where a flat board's angles are coarsest
    step = float(np.sort(np.linalg.norm(places - middle, axis=1))[1])
    if step > MAX_STEP:
        message = (
            f"Neighbouring LEDs lie {step:.2g} of the aperture apart, so their images share too little. "
            "Move the LEDs further from the specimen."
        )
        yield RunWarning("low_overlap", message, step)


def _poor_fit(unexplained: float, where: str = "") -> RunWarning:
    message = (
        f"{where}{min(unexplained, 1):.0%} of the images' contrast is unexplained. Check the LEDs' order, "
        "signs and unit, the wavelength, the aperture, the pixel, data.exposures and data.stored_as. "
        "A thick or moving specimen fits poorly too."
    )
    return RunWarning("poor_fit", message, unexplained)


@dataclass
class MicroscopeVerdict(Verdict):
    _is_sign_clear: bool = False  # whether the phase plainly has the sign of matter

    def measure(self, fitted: Fit) -> None:
        self.measure_residuals(fitted)
        self.final["unexplained"] = _unexplained(fitted.problem)

    def examine(self, fitted: Fit, result: Reconstruction, runner: TrialRunner) -> None:
        unexplained = self.final["unexplained"]
        epochs = fitted.trainer.progress.epochs_done
        self.warnings += _diagnose_leds(fitted.spec.source)
        if epochs < MIN_EPOCHS_FOR_TRIALS:
            message = (
                f"So few epochs do not settle. Go on with --resume --epochs {2 * MIN_EPOCHS_FOR_TRIALS}."
            )
            self.warnings.append(RunWarning("not_converged", message))
            return
        if unexplained > DOUBTFUL_UNEXPLAINED:
            self.warnings.append(_poor_fit(unexplained))
        if unexplained <= WRONG_UNEXPLAINED:
            self.warnings += of_image.diagnose_twin(result)
            self._is_sign_clear = sign_evidence(result) > -of_image.CLEAR_TWIN_EVIDENCE

    def with_twin_cured(self, searched: Searched, inputs: Inputs, fitted: Fit) -> Searched:
        """After `examine`. LEDs whose signs are both mistaken give the opposite phase, so they are turned."""
        is_twin = any(each.code == "like_twin" for each in self.warnings)
        change = twin_geometry(inputs)
        if not (is_twin and change and inputs.loaded.may_change("twin")) or searched.tried:
            return searched
        if shift_m := inputs.source.geometry.led_shift_m:
            change |= as_keys({"led_shift_m": [-float(each) for each in shift_m]})
        epochs = fitted.trainer.progress.epochs_done
        entry = Entry(change, 0.0, 0.0, kept=True, name="twin", after_epoch=epochs, reason=TWIN_REASON)
        log.info("%s, so the run starts again and will %s.", TWIN_REASON, advice_for(change))
        return Searched(change, [entry], rounds=2, starts_anew=True)

    def add_tiles(self, field: Reconstruction) -> None:
        """The figures and the doubts of all tiles take the place of the pilot's."""
        by_tile = field.corrections["tile_unexplained"]
        self.final["tiles"] = by_tile.size
        self.final["misfit"] = float(np.nanmean(field.corrections["tile_misfit"]))
        self.final["unexplained"] = float(np.nanmedian(by_tile))
        self.warnings = [each for each in self.warnings if each.code != "poor_fit"]
        poor = np.argwhere(by_tile > DOUBTFUL_UNEXPLAINED)
        if len(poor) and not any(each.code == "not_converged" for each in self.warnings):
            where = (
                f"In {len(poor)} of {by_tile.size} tiles, first at row and column {poor[0].tolist()}, up to "
            )
            self.warnings.append(_poor_fit(float(np.nanmax(by_tile)), where))
        if dark := int(np.isnan(by_tile).sum()):
            self.warnings.append(
                RunWarning("dark_tiles", f"{dark} tiles had no light to fit, and are left dark.")
            )

    def conclude(
        self, fitted: Fit, found: frozenset[str], searched: Searched, earlier: Sequence[RunWarning]
    ) -> None:
        codes = {each.code for each in (*self.warnings, *earlier)}
        codes -= {"geometry_tie"} if self._is_sign_clear else set()
        self.cause = next((code for code in DOUBTS if code in codes), None)
        is_wrong = "poor_fit" in codes and self.final["unexplained"] > WRONG_UNEXPLAINED
        self.grade = "wrong" if is_wrong else "doubtful" if self.cause else "sound"
        self.withhold_resolution()
