"""What the history and the residuals say is wrong. docs/diagnoses.md lists the warnings."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import ndimage

from ptyrecon.analysis.residuals import Residuals
from ptyrecon.design.stages import Stage
from ptyrecon.messages import RunWarning

MAX_CHI2 = 1.5
MAX_UNEXPLAINED = 0.06
# At a low dose χ² stays near 1 however wrong the model, so missing most of the signal counts too.
MIN_TELLING_CHI2 = 1.05
MOSTLY_UNEXPLAINED = 0.5
# Above both, richer models are tried.
WORTH_TRYING_CHI2 = 1.25
WORTH_TRYING_UNEXPLAINED = 0.005
HELPFUL_MISFIT_RATIO = 0.88
MAX_WHITE_CORRELATION = 0.06
MAX_NOISE_CORRELATION = 0.3
MAX_NOISE_SPREAD = 1.4
COUNTS_CHI2 = (0.4, 2.0)
MIN_LIT_COUNTS = 5
MAX_LOSS_FALL = 0.03
# While the misfit falls this fast, it is too early to blame anything else for it.
EARLY_LOSS_FALL = 0.15
SETTLED_UNEXPLAINED = 0.01
MAX_VAL_LOSS_RISE = 0.01
OUTLIER_PIXEL_RATIO = 6.0
OUTLIER_FRAME_RATIO = 3.0
# An outlying frame must also miss this share of the signal, or it is only a very high dose that shows it.
MIN_OUTLIER_UNEXPLAINED = 0.05
# Where the whole fit is poor, outliers are a symptom unless they are this much more extreme.
POOR_FIT_LENIENCY = 4.0
MIN_FRAMES_FOR_OUTLIERS = 20
# Where a sound model is dark, a frame holds about its own χ² in counts, hardly ever this many times it.
MAX_DARK_COUNTS_PER_CHI2 = 10


def has_other_unit(residuals: Residuals) -> bool:
    """Whether the residuals are noise, but not of the size that counts have."""
    if residuals.chi2 < COUNTS_CHI2[0]:
        return (
            residuals.blank_chi2 < COUNTS_CHI2[0] or residuals.neighbour_correlation < MAX_NOISE_CORRELATION
        )
    # At a very high dose the steps leave white residuals too, but not equally in all frames.
    low, high = np.nanpercentile(residuals.by_frame, [25, 75])
    # And a unit scales the noise of dim and bright pixels alike, unlike a model's errors.
    lit = residuals.by_pixel[residuals.modelled > MIN_LIT_COUNTS]
    is_even = high < MAX_NOISE_SPREAD * low and len(lit) > 0 and np.percentile(lit, 25) > residuals.chi2 / 2
    return (
        residuals.chi2 > COUNTS_CHI2[1]
        and residuals.neighbour_correlation < MAX_WHITE_CORRELATION
        and is_even
    )


def is_worth_trying_more(residuals: Residuals) -> bool:
    is_loose = residuals.chi2 > WORTH_TRYING_CHI2 and residuals.unexplained > WORTH_TRYING_UNEXPLAINED
    return is_loose and not has_other_unit(residuals)


def diagnose_fit(
    residuals: Residuals, gains: Mapping[str, float], modes: int, gain: float, stage: Stage
) -> Iterator[RunWarning]:
    """`gains` are the misfits of richer models over that of the present one. `stage` is the last that ran."""
    chi2 = residuals.chi2
    unexplained = residuals.unexplained
    if has_other_unit(residuals):
        yield RunWarning(
            "not_counts",
            f"The frames' noise has {chi2:.3g} times the variance of counts, "
            "so they seem to be in another unit. "
            f"Set data.gain: {gain * chi2:.3g}, or the detector's true signal for one count.",
            chi2,
        )
        return
    best = min(gains, key=gains.__getitem__, default=None)
    helpful = best if best and gains[best] < HELPFUL_MISFIT_RATIO else None
    if helpful == "modes" and unexplained < MOSTLY_UNEXPLAINED:
        yield RunWarning(
            "too_few_modes",
            f"In a short trial, two more probe modes lowered the misfit by {1 - gains['modes']:.0%}. "
            f"Set model.probe.modes: {modes + 2}.",
            1 - gains["modes"],
        )
        return
    is_poor = (chi2 > MAX_CHI2 and unexplained > MAX_UNEXPLAINED) or (
        chi2 > MIN_TELLING_CHI2 and unexplained > MOSTLY_UNEXPLAINED
    )
    is_correctable = helpful not in (None, "modes")
    if is_poor or is_correctable:
        cause = "the geometry or the model is wrong"
        cure = (
            "Set data.position_axes and model.probe.defocus to auto, and for electrons "
            "geometry.scan_rotation; check energy, distance and steps; for a thick specimen add slices."
        )
        if residuals.blank_chi2 < 2 * chi2 and residuals.neighbour_correlation < MAX_NOISE_CORRELATION:
            cause += ", or the frames are noisier than counts"
            cure += (
                f" If the image is right and the residuals are featureless, set data.gain: {gain * chi2:.2g}."
            )
        if helpful and is_correctable:
            cure = (
                f"A short trial lowered the misfit by {1 - gains[helpful]:.0%} this way: "
                f"add {helpful} to train_conf.refine. If that is not enough: {cure}"
            )
        if stage.engine == "dm":
            cure = (
                f"The difference map alone seldom reaches the noise, so first add an ml stage. Then: {cure}"
            )
        yield RunWarning(
            "poor_fit",
            f"The residuals are {chi2:.3g} times the shot noise, and {min(unexplained, 1):.0%} of the "
            f"signal is unexplained, so {cause}. {cure}",
            chi2,
        )


def diagnose_history(
    history: Sequence[Mapping[str, Any]], final: Mapping[str, Any], stage: Stage, residuals: Residuals
) -> Iterator[RunWarning]:
    """`stage` is the last one that ran."""
    best = min(
        (entry for entry in history if "val_loss" in entry), key=lambda entry: entry["val_loss"], default=None
    )
    if best and (rise := final["val_loss"] / best["val_loss"] - 1) > MAX_VAL_LOSS_RISE:
        yield RunWarning(
            "overfitting",
            f"The held-out frames' loss is {rise:.1%} above its best, at epoch {best['epoch']}, so the run "
            "is fitting noise. End with a neural stage, or add train_conf.regularize: {tv: true}.",
            rise,
        )
        return
    # Shrinking steps lower the loss whether or not it has settled, so those epochs say nothing.
    shrinking = (
        stage.epochs - min(stage.epochs, max(2, stage.full_step_epochs))
        if stage.engine in ("gradient", "neural")
        else 0
    )
    steady = history[: len(history) - shrinking]
    fall = (
        1 - steady[-1]["misfit"] / (steady[-2]["misfit"] or 1)
        if len(steady) > 1
        else 1 - final["misfit"] / (steady[0]["misfit"] or 1)
    )
    is_at_noise = (
        residuals.unexplained < SETTLED_UNEXPLAINED and not has_other_unit(residuals) and len(history) > 3
    )
    if fall > MAX_LOSS_FALL and not is_at_noise:
        yield RunWarning(
            "not_converged",
            f"The misfit was still falling by {fall:.0%} an epoch. "
            f"Go on with --resume --epochs {max(2 * stage.epochs, 10)}.",
            fall,
        )


def _listed(items: np.ndarray) -> str:
    return ", ".join(map(str, items[:6].tolist())) + (", ..." if len(items) > 6 else "")


def _largest_chance_term(pixel_excesses: np.ndarray, frame_sums: np.ndarray, frame_chi2: float) -> float:
    """The most that one pixel of one frame can have added to the sums of squares, with neither at fault.

    A χ² divides by the model. At a high dose, a speckle's null that the model puts a little aside
    therefore outweighs thousands of other terms. Such a term shows in both a pixel's sum and a frame's,
    whereas a bad pixel spreads over the frames, and a bad frame over the pixels.
    """
    frame_excess = np.nanmax(frame_sums) - np.nanmin(frame_sums)
    at_a_null = (MAX_DARK_COUNTS_PER_CHI2 * frame_chi2) ** 2
    return max(0.0, min(pixel_excesses.max(), frame_excess, at_a_null))


def diagnose_outliers(residuals: Residuals, unrefined: Sequence[str]) -> Iterator[RunWarning]:
    """`unrefined` names the per-frame corrections that could still be added."""
    frame_count = np.isfinite(residuals.by_frame).sum()
    if frame_count < MIN_FRAMES_FOR_OUTLIERS or not residuals.chi2 > 0:
        return
    leniency = (
        POOR_FIT_LENIENCY if residuals.chi2 > MAX_CHI2 and residuals.unexplained > 3 * MAX_UNEXPLAINED else 1
    )
    least = max(OUTLIER_FRAME_RATIO * min(1, residuals.chi2), MIN_OUTLIER_UNEXPLAINED * residuals.blank_chi2)
    by_frame = residuals.by_frame
    by_pixel = np.nan_to_num(residuals.by_pixel)
    of_most_frames = np.nanpercentile(by_frame, 90)
    of_neighbours = np.maximum(ndimage.percentile_filter(by_pixel, 70, size=5), min(1, residuals.chi2))
    lit_pixel_count = by_pixel.sum() / residuals.chi2
    pixel_excesses = (by_pixel - of_neighbours) * frame_count
    frame_sums = by_frame * lit_pixel_count

    chance = _largest_chance_term(pixel_excesses, frame_sums, of_most_frames)
    pixel_limits = np.maximum(leniency * OUTLIER_PIXEL_RATIO * of_neighbours, least)
    is_outlier = by_pixel - chance / frame_count > pixel_limits

    # A bad pixel's excess is accounted for, so it excuses no frame.
    chance = _largest_chance_term(pixel_excesses[~is_outlier], frame_sums, of_most_frames)
    frame_limit = max(leniency * OUTLIER_FRAME_RATIO * of_most_frames, least)
    frames = np.flatnonzero(by_frame - chance / lit_pixel_count > frame_limit)
    if len(frames):
        frames = frames[np.argsort(-by_frame[frames])]
        worst = by_frame[frames[0]] / of_most_frames
        yield RunWarning(
            "outlying_frames",
            f"These frames, {len(frames)} in all, fit up to {worst:.3g} times worse than the rest: "
            f"{_listed(frames)}. Leave them out with data.skip"
            + (f", or add {' or '.join(unrefined)} to train_conf.refine." if unrefined else "."),
            worst,
        )
    if is_outlier.any():
        ratios = (by_pixel / of_neighbours)[is_outlier]
        pixels = np.argwhere(is_outlier)[np.argsort(-ratios)]
        yield RunWarning(
            "outlying_pixels",
            f"{len(pixels)} detector pixels fit up to {ratios.max():.3g} times worse than their neighbours; "
            f"in the cleaned frames they are at {_listed(pixels)}. Mark them in data.mask.",
            ratios.max(),
        )
