"""From a run's residuals and warnings to one word, and its likeliest cause."""

from dataclasses import dataclass

from ptyrecon.analysis.diagnostics.of_fit import MAX_CHI2, MOSTLY_UNEXPLAINED, is_poor
from ptyrecon.analysis.diagnostics.residuals import Residuals
from ptyrecon.io.summary import Grade

WRONG_UNEXPLAINED = 0.2
PATCHED_UNEXPLAINED = 0.02

# Warnings that cast doubt on the image, the most telling first. The others tell of what was dealt with.
DOUBTS = (
    "beam_hidden",
    "like_amplitudes",
    "beam_drift",
    "geometry_weak",
    "poor_fit",
    "too_few_modes",
    "phase_unseen",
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


@dataclass(frozen=True)
class Case:
    """All that a grade rests on."""

    residuals: Residuals
    codes: frozenset[str]  # of the run's warnings
    is_electron: bool
    fault: str | None  # that a trial has shown, but that the run was not free to cure
    is_ruinous: bool  # whether no image survives that fault
    is_checked: bool  # whether trials have looked into the fit, or it gave no reason for any
    is_short: bool  # whether it had too few epochs to converge
    unexplained_at_first: float  # of the signal, before cures added unknowns


def grade_of(case: Case) -> tuple[Grade, str | None]:
    # A thick specimen wraps the phase of light, and no harm is done.
    codes = case.codes if case.is_electron else case.codes - {"phase_wraps"}
    cause = case.fault or next((code for code in DOUBTS if code in codes), None)
    poor = is_poor(case.residuals)
    was_cut_short = "not_converged" in codes and not case.fault
    misses_much = case.residuals.unexplained > (MOSTLY_UNEXPLAINED if was_cut_short else WRONG_UNEXPLAINED)
    # Enough unknowns soak up most of any misfit. If some is left, they only stood in for its cause.
    is_left = case.residuals.over_noise > MAX_CHI2 and case.residuals.unexplained > PATCHED_UNEXPLAINED
    is_patched = case.unexplained_at_first > MOSTLY_UNEXPLAINED and (poor or is_left)
    if case.is_ruinous or is_patched or (poor and misses_much and not case.is_short):
        return "wrong", cause or "poor_fit"
    if cause or (poor and misses_much):
        return "doubtful", cause or "poor_fit"
    return ("sound", None) if case.is_checked else ("doubtful", "unchecked")
