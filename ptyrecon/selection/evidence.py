"""What one fit says of the faults that its model may lack."""

from dataclasses import dataclass, field

import numpy as np

from ptyrecon.analysis.diagnostics.of_fit import is_poor
from ptyrecon.analysis.diagnostics.of_image import rim_power
from ptyrecon.analysis.diagnostics.residuals import Residuals
from ptyrecon.analysis.gain import SIGNIFICANCE
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.problem import Problem

# A fit is loose if its residuals are this much larger than noise or this much smoother, and miss some signal.
LOOSE_CHI2 = 1.12
LOOSE_STRUCTURE = 0.04
LOOSE_UNEXPLAINED = 0.006
HARMLESS_SHARE = 5e-4  # of the signal, for a fault's pattern in a fit that is not loose
LEAST_LEAN_PX = 0.3
EDGE_SHARE = 1 / 16  # of a frame's side


@dataclass(frozen=True)
class Evidence:
    chi2: float = 1.0  # over the detector's own noise
    unexplained: float = 0.0
    is_loose: bool = False
    is_poor: bool = False
    is_faint: bool = False
    # By fault. Those of `score_tests` are shares of the residuals, and the others have their own units.
    scores: dict[str, float] = field(default_factory=dict)
    lean_px: float = 0.0  # of the last slice against the first
    lean_error_px: float = 0.0

    def score(self, name: str) -> float:
        return self.scores.get(name, 0.0)

    @property
    def excess(self) -> float:
        """The misfit beyond noise."""
        return max(0.0, self.chi2 - 1)

    @property
    def leans(self) -> bool:
        return self.lean_px > max(LEAST_LEAN_PX, SIGNIFICANCE * self.lean_error_px)


def beyond_noise(chi2: float) -> float:
    """The share of a fit's loss that is not noise. `chi2` is over the detector's own noise."""
    return 1 - 1 / max(1, chi2)


def _edge_share(problem: Problem) -> float:
    """Of the counts, at the detector's edge."""
    frame = problem.experiment.source.as_centred(problem.scan.light_frame.numpy())
    y, x = np.ceil(np.multiply(frame.shape, EDGE_SHARE)).astype(int)
    return 1 - float(frame[y:-y, x:-x].sum() / frame.sum())


def evidence_of(
    problem: Problem,
    result: Reconstruction,
    residuals: Residuals,
    scores: dict[str, float],
    lean: tuple[float, float] = (0.0, 0.0),
) -> Evidence:
    """On one rank. All ranks have gathered the `scores`, and found the slices' `lean` and its error."""
    lean_px, lean_error_px = lean
    is_large = residuals.over_noise > LOOSE_CHI2 and residuals.unexplained > LOOSE_UNEXPLAINED
    # Structure can hide in a χ² near 1, which a fit lowers by fitting noise.
    structured = residuals.structure * residuals.unmodelled
    is_structured = residuals.structure > LOOSE_STRUCTURE and structured > LOOSE_UNEXPLAINED / 2
    is_loose = bool(is_large or is_structured)
    scores = {
        name: score
        for name, score in scores.items()
        if is_loose or score * residuals.unmodelled > HARMLESS_SHARE
    }
    if result.propagation == "far":
        scores["oversample"] = rim_power(result)
        scores["pad"] = _edge_share(problem)
    return Evidence(
        chi2=residuals.over_noise,
        unexplained=residuals.unexplained,
        is_loose=is_loose,
        is_poor=is_poor(residuals),
        is_faint=residuals.is_faint,
        scores=scores,
        lean_px=lean_px,
        lean_error_px=lean_error_px,
    )
