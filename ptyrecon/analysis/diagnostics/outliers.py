"""The frames and the detector pixels that a fit explains far worse than the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage

from ptyrecon.analysis.diagnostics.of_fit import MAX_CHI2, MAX_UNEXPLAINED
from ptyrecon.analysis.diagnostics.residuals import Residuals
from ptyrecon.messages import RunWarning

OUTLIER_PIXEL_RATIO = 6.0
OUTLIER_FRAME_RATIO = 3.0
# An outlying frame must also miss this share of the signal, or it is only a very high dose that shows it.
MIN_OUTLIER_UNEXPLAINED = 0.05
# Where the whole fit is poor, outlying frames are a symptom unless they are this much more extreme.
POOR_FIT_LENIENCY = 4.0
MIN_FRAMES_FOR_OUTLIERS = 20
# Where a sound model is dark, a frame holds about its own χ² in counts, hardly ever this many times it.
MAX_DARK_COUNTS_PER_CHI2 = 10
# More are a fault of the model, as at the rim of a disc, and are needed to find it.
MOST_FRAME_SHARE = 0.05
MOST_PIXELS = 8


@dataclass(frozen=True)
class Outliers:
    """The worst come first. A ratio is that of the worst one's χ² over that of its peers."""

    frames: list[int] = field(default_factory=list)  # as the input counts them
    frame_ratio: float = 0.0
    pixels: list[list[int]] = field(default_factory=list)  # each [y, x] in the cleaned frames
    pixel_ratio: float = 0.0
    are_few: bool = False  # but not none


def _largest_chance_term(pixel_excesses: np.ndarray, frame_sums: np.ndarray, frame_chi2: float) -> float:
    """The most that one pixel of one frame can have added to the sums of squares, with neither at fault.

    A χ² divides by the model. At a high dose, a speckle's null that the model puts a little aside
    therefore outweighs thousands of other terms. Such a term shows in both a pixel's sum and a frame's,
    whereas a bad pixel spreads over the frames, and a bad frame over the pixels.
    """
    frame_excess = np.nanmax(frame_sums) - np.nanmin(frame_sums)
    at_a_null = (MAX_DARK_COUNTS_PER_CHI2 * frame_chi2) ** 2
    return max(0.0, min(pixel_excesses.max(), frame_excess, at_a_null))


def find_outliers(residuals: Residuals) -> Outliers:
    frame_count = np.isfinite(residuals.by_frame).sum()
    if frame_count < MIN_FRAMES_FOR_OUTLIERS or not residuals.chi2 > 0:
        return Outliers()
    is_very_poor = residuals.over_noise > MAX_CHI2 and residuals.unexplained > 3 * MAX_UNEXPLAINED
    leniency = POOR_FIT_LENIENCY if is_very_poor else 1
    least = max(OUTLIER_FRAME_RATIO * min(1, residuals.chi2), MIN_OUTLIER_UNEXPLAINED * residuals.blank_chi2)
    by_frame = residuals.by_frame
    by_pixel = np.nan_to_num(residuals.by_pixel)
    of_most_frames = np.nanpercentile(by_frame, 90)
    of_neighbours = np.maximum(ndimage.percentile_filter(by_pixel, 70, size=5), min(1, residuals.chi2))
    lit_pixel_count = by_pixel.sum() / residuals.chi2
    pixel_excesses = (by_pixel - of_neighbours) * frame_count
    frame_sums = by_frame * lit_pixel_count

    chance = _largest_chance_term(pixel_excesses, frame_sums, of_most_frames)
    pixel_limits = np.maximum(OUTLIER_PIXEL_RATIO * of_neighbours, least)
    is_outlier = by_pixel - chance / frame_count > pixel_limits

    # A bad pixel's excess is accounted for, so it excuses no frame.
    chance = _largest_chance_term(pixel_excesses[~is_outlier], frame_sums, of_most_frames)
    frame_limit = max(leniency * OUTLIER_FRAME_RATIO * of_most_frames, least)
    frames = np.flatnonzero(by_frame - chance / lit_pixel_count > frame_limit)
    ratios = (by_pixel / of_neighbours)[is_outlier]
    are_few = len(frames) < MOST_FRAME_SHARE * frame_count and len(ratios) <= MOST_PIXELS
    return Outliers(
        frames=frames[np.argsort(-by_frame[frames])].tolist(),
        frame_ratio=float(by_frame[frames].max(initial=0) / of_most_frames),
        pixels=np.argwhere(is_outlier)[np.argsort(-ratios)].tolist(),
        pixel_ratio=float(ratios.max(initial=0)),
        are_few=bool(are_few and len(frames) + len(ratios)),
    )


def _listed(items: Sequence[object]) -> str:
    return ", ".join(map(str, items[:6])) + (", ..." if len(items) > 6 else "")


def diagnose_outliers(outliers: Outliers, unrefined: Sequence[str]) -> Iterator[RunWarning]:
    """`unrefined` names the per-frame corrections that could still be added."""
    if frames := outliers.frames:
        yield RunWarning(
            "outlying_frames",
            f"These frames, {len(frames)} in all, fit up to {outliers.frame_ratio:.3g} times worse than "
            f"the rest: {_listed(frames)}. Leave them out with data.skip"
            + (f", or add {' or '.join(unrefined)} to train_conf.refine." if unrefined else "."),
            outliers.frame_ratio,
        )
    if pixels := outliers.pixels:
        yield RunWarning(
            "outlying_pixels",
            f"{len(pixels)} detector pixels fit up to {outliers.pixel_ratio:.3g} times worse than their "
            f"neighbours; in the cleaned frames they are at {_listed(pixels)}. Mark them in data.mask.",
            outliers.pixel_ratio,
        )
