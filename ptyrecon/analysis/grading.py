"""From a run's residuals and warnings to one word."""

from collections.abc import Sequence

from ptyrecon.analysis.fit_diagnoses import MOSTLY_UNEXPLAINED, is_poor
from ptyrecon.analysis.residuals import Residuals
from ptyrecon.io.summary import Grade
from ptyrecon.messages import RunWarning

WRONG_UNEXPLAINED = 0.2  # a run that was merely cut short may leave more
# Warnings that cast doubt on the image, the most telling first. The others tell of what was dealt with.
DOUBTS = (
    "beam_hidden",
    "like_amplitudes",
    "beam_drift",
    "geometry_weak",
    "poor_fit",
    "too_few_modes",
    "like_twin",
    "geometry_tie",
    "not_converged",
    "probe_faded",
    "probe_overflows",
    "probe_drifted",
    "low_overlap",
    "scan_grid",
    "phase_wraps",
    "unwrapping_unsure",
    "positions_moved_far",
    "scale_in_doubt",
    "outlying_frames",
    "outlying_pixels",
)


def grade_of(
    residuals: Residuals, warnings: Sequence[RunWarning], fault: str | None, is_electron: bool
) -> tuple[Grade, str | None]:
    """With the likeliest cause: the `fault` that a trial has shown, or else a warning's code."""
    codes = {warning.code for warning in warnings}
    if not is_electron:  # a thick specimen wraps the phase of light, and no harm is done
        codes.discard("phase_wraps")
    doubts = [code for code in DOUBTS if code in codes]
    cause = fault or next(iter(doubts), None)
    limit = WRONG_UNEXPLAINED if fault or "not_converged" not in codes else MOSTLY_UNEXPLAINED
    if is_poor(residuals) and residuals.unexplained > limit:
        return "wrong", cause or "poor_fit"
    return ("doubtful" if cause else "sound"), cause
