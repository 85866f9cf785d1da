"""One pass of all ranks over the frames that they hold."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.data.counts import in_blocks
from ptyrecon.data.loading import Share
from ptyrecon.data.mask import lost_value
from ptyrecon.data.screening.bad_frames import MAX_BLANK_SHARE, BeamSegments
from ptyrecon.data.source import ScanSource

# A frame is empty below this share of the mean counts, unless so few come by chance.
EMPTY_SHARE = 1e-3
MIN_COUNTS_NEVER_EMPTY = 30
EMPTY_SIGMAS = 5  # of its read noise, which it may hold besides
# So is one that has lost the pixels with all but this share of the light.
MIN_SEEN_SHARE = 0.05


@dataclass(frozen=True)
class FrameStatistics:
    """Images are laid out as in memory. A frame's counts are scaled up for the pixels that it has lost."""

    totals: np.ndarray  # (all frames,) counts in the good pixels
    lost_px: np.ndarray  # (all frames,) the good pixels that each lacks
    is_empty: np.ndarray  # (all frames,)
    mean_frame: np.ndarray  # (y, x), of the frames that are fitted; zero at bad pixels
    variance: np.ndarray  # (y, x)
    segments: BeamSegments
    blanks: dict[int, np.ndarray]  # by this rank's rows: the segments that are blank, though they seldom are


def held_blocks(
    share: Share, is_marked: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
    """Rows, their frames with zero at lost pixels, and where those are. `is_marked` is by row."""
    for rows, block in in_blocks(share.counts):
        is_lost = None
        if is_marked[rows].any():
            is_lost = block == lost_value(block.dtype)
            block[is_lost] = 0
        yield rows, block, is_lost


def gather_statistics(
    source: ScanSource,
    share: Share,
    ranks: Ranks,
    *,
    is_marked: np.ndarray,
    good: np.ndarray,
    rough_mean: np.ndarray,
    count_size: float,
    unfitted: np.ndarray,
) -> FrameStatistics:
    """`good` and `rough_mean` are (y, x) and centred. The mean leaves out `unfitted` and empty frames."""
    flat_indices = source.as_centred(np.arange(good.size).reshape(good.shape))
    segments = BeamSegments(rough_mean / count_size, flat_indices)
    good = source.as_in_memory(good)
    rough_mean = source.as_in_memory(rough_mean)
    mean_counts = rough_mean.sum()
    is_telling = mean_counts > MIN_COUNTS_NEVER_EMPTY or share.counts.dtype.kind == "f"
    floor_counts = source.cleaning.binned_floor_counts * good.sum()
    noise_counts = EMPTY_SIGMAS * math.sqrt(floor_counts)
    is_telling &= mean_counts - floor_counts >= 4 * noise_counts
    is_telling &= source.optics.microscope is None  # whose darkest images carry the finest detail
    empty_counts = floor_counts + EMPTY_SHARE * (mean_counts - floor_counts) + noise_counts
    is_fitted = ~np.isin(share.frames, unfitted)

    by_frame = np.zeros((3, source.frames.num_frames))
    moments = np.zeros((3, *good.shape))  # how often each pixel was seen, its sum, and its sum of squares
    blanks = {}
    for rows, block, is_lost in held_blocks(share, is_marked):
        totals = np.einsum("fyx,yx->f", block, good, dtype=np.float64)
        for row, is_blank in zip(
            rows.tolist(), segments.blanks(block, totals / count_size, is_lost), strict=True
        ):
            if is_blank.any():
                blanks[row] = is_blank
        lost_px = np.zeros(len(rows))
        seen_share = np.ones(len(rows))
        if is_lost is not None:
            lost_px = (is_lost & good).sum((1, 2))
            missing = np.einsum("fyx,yx->f", is_lost, rough_mean)
            seen_share -= missing / (mean_counts or 1)
            scales = totals / (mean_counts * seen_share).clip(min=1e-300)
            totals += scales * missing
        is_empty = ((totals <= empty_counts) & is_telling) | (seen_share < MIN_SEEN_SHARE)
        by_frame[:, share.frames[rows]] = (
            totals * ~is_empty,
            lost_px * ~is_empty,
            is_empty,
        )
        is_counted = is_fitted[rows] & ~is_empty
        counted = block[is_counted]
        moments[0] += len(counted) - (0 if is_lost is None else is_lost[is_counted].sum(0))
        moments[1] += counted.sum(0, dtype=np.float64)
        moments[2] += np.einsum("fyx,fyx->yx", counted, counted, dtype=np.float64)

    totals, lost_px, is_empty = ranks.summed(by_frame)
    seen, *sums = ranks.summed(moments)
    mean_frame, mean_square = (each * good / seen.clip(min=1) for each in sums)
    blank_frames = (
        ranks.summed(sum(blanks.values(), np.zeros(len(segments)))) if len(segments) else np.zeros(0)
    )
    is_seldom = blank_frames <= max(1, MAX_BLANK_SHARE * len(totals))
    return FrameStatistics(
        totals=totals,
        lost_px=lost_px.astype(int),
        is_empty=is_empty > 0,
        mean_frame=mean_frame,
        variance=mean_square - mean_frame**2,
        segments=segments,
        blanks={
            row: np.flatnonzero(each & is_seldom) for row, each in blanks.items() if (each & is_seldom).any()
        },
    )
