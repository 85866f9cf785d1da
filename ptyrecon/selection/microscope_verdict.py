"""The verdict in Fourier ptychography. Its model holds all that it could refine, so there are no trials."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ptyrecon.analysis.diagnostics import of_image
from ptyrecon.analysis.diagnostics.grading import DOUBTS
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import RunWarning
from ptyrecon.model.problem import Problem
from ptyrecon.selection.history import Searched
from ptyrecon.selection.trial_runner import TrialRunner
from ptyrecon.selection.verdict import MIN_EPOCHS_FOR_TRIALS, Verdict
from ptyrecon.train.fit import Fit

DOUBTFUL_UNEXPLAINED = 0.1
WRONG_UNEXPLAINED = 0.25
NOISE_ALLOWANCE = 1.5  # near one count, the root is noisier than this file's estimate
MODEL_MISFIT = 2e-4  # which the pupil's hard edge leaves on a finite grid
# A blank slide leaves nothing to explain, so so many times the noise always counts as signal.
LEAST_SIGNAL_OVER_NOISE = 2.0
DARK_NOISE, BRIGHT_NOISE = 2.0, 0.28  # the variance of a count's root: times its mean, and at most


def _plain_misfits(problem: Problem) -> tuple[float, float]:
    """That of flat images, each of the right brightness; and about that of shot noise."""
    good = problem.scan.good.numpy()
    sums = np.zeros(3)
    for _, block in problem.scan.blocks_of(problem.partition.training):
        counts = block[:, good].astype(float)
        noise = np.minimum(DARK_NOISE * counts.mean(1), BRIGHT_NOISE)
        sums += np.sqrt(counts).var(1).sum(), noise.sum(), counts.mean(1).sum()
    flat, noise, total = problem.ranks.summed(sums)
    return flat / total, noise / total


def _poor_fit(unexplained: float, where: str = "") -> RunWarning:
    message = (
        f"{where}{min(unexplained, 1):.0%} of the images' contrast is unexplained. Check the LEDs' order, "
        "signs and unit, the wavelength, the aperture, the pixel, data.exposures and data.stored_as. "
        "A thick or moving specimen fits poorly too."
    )
    return RunWarning("poor_fit", message, unexplained)


@dataclass
class MicroscopeVerdict(Verdict):
    def measure(self, fitted: Fit) -> None:
        self.measure_residuals(fitted)
        flat, noise = _plain_misfits(fitted.problem)
        signal = max(flat - noise, LEAST_SIGNAL_OVER_NOISE * noise)
        self.final["unexplained"] = float(
            max(0, self.final["misfit"] - NOISE_ALLOWANCE * noise - MODEL_MISFIT) / signal
        )

    def examine(self, fitted: Fit, result: Reconstruction, runner: TrialRunner) -> None:
        unexplained = self.final["unexplained"]
        epochs = fitted.trainer.progress.epochs_done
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

    def add_tiles(self, field: Reconstruction) -> None:
        """The figures and the doubts of all tiles take the place of the pilot's."""
        by_tile = field.corrections["tile_unexplained"]
        self.final["tiles"] = by_tile.size
        self.final["misfit"] = float(np.nanmean(field.corrections["tile_misfit"]))
        self.final["unexplained"] = float(np.nanmedian(by_tile))
        self.warnings = [each for each in self.warnings if each.code != "poor_fit"]
        poor = np.argwhere(by_tile > DOUBTFUL_UNEXPLAINED)
        if len(poor):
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
        self.cause = next((code for code in DOUBTS if code in codes), None)
        is_wrong = "poor_fit" in codes and self.final["unexplained"] > WRONG_UNEXPLAINED
        self.grade = "wrong" if is_wrong else "doubtful" if self.cause else "sound"
        self.withhold_resolution()
