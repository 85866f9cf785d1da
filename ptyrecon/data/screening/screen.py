"""All ranks agree on which pixels and frames to believe. A sound scan takes one pass over its frames."""

import math

import numpy as np
import torch

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.data.beam import beam_pixels
from ptyrecon.data.cleaning import MARKERS, SUMS
from ptyrecon.data.counts import in_blocks, served_to
from ptyrecon.data.loading import Share, read_share, read_tallies
from ptyrecon.data.mask import lost_value
from ptyrecon.data.scan import Scan
from ptyrecon.data.screening.bad_frames import find_bursts
from ptyrecon.data.screening.bad_pixels import MIN_FRAMES, find_bad_pixels
from ptyrecon.data.screening.choice import Choice
from ptyrecon.data.screening.findings import check_propagation, frame_warnings, pixel_warnings
from ptyrecon.data.screening.frame_statistics import FrameStatistics, gather_statistics, held_blocks
from ptyrecon.data.screening.peaks import Peak, are_real
from ptyrecon.data.source import ScanSource
from ptyrecon.io.formats import reading
from ptyrecon.messages import InputError

# So many hot pixels, the nearest to the beam's middle, are tried as true peaks.
MAX_PEAKS = 16
# The beam's middle reaches this share of its radius, and so many pixels more.
CENTRAL_SHARE = 0.15
CENTRAL_PX = 1.5
DARKEST_SHARE = 0.1  # of a microscope's images
DIM_SHARE = 0.02  # of an image's pixels


class _Screening:
    """Its methods run on all ranks together."""

    def __init__(self, source: ScanSource, share: Share, held_out: np.ndarray, ranks: Ranks) -> None:
        self._source = source
        self._share = share
        self._held_out = held_out
        self._ranks = ranks
        self._tallies = ranks.summed(share.tallies)
        self._lost_value = lost_value(share.counts.dtype)
        self.bursts = np.arange(0)
        self._kept_good: np.ndarray | None = None
        self.pixels = find_bad_pixels(source, self._tallies, self._num_frames)
        self.is_marked = np.zeros(len(share.frames), bool)  # by row: whether it holds `lost_value`
        if self._tallies[MARKERS].any():
            self._clear_gaps()
        self.statistics = self._count()

    @property
    def _num_frames(self) -> int:
        return self._source.frames.num_frames - len(self.bursts)

    def _in_all_of_a_bin(self, holds: np.ndarray) -> np.ndarray:
        return np.asarray(self._source.cleaning.blocks(holds).all((1, 3)))

    @property
    def good(self) -> np.ndarray:
        """(y, x), binned and centred."""
        return self._in_all_of_a_bin(self.pixels.good) if self._kept_good is None else self._kept_good

    def _rough_mean(self) -> np.ndarray:
        seen = (self._num_frames - self._tallies[MARKERS]).clip(min=1)
        is_struck = False if self.pixels.strike_levels is None else np.isfinite(self.pixels.strike_levels)
        means = np.where(is_struck, 0, self._tallies[SUMS].clip(min=0) / seen)
        return self._source.cleaning.blocks(means).sum((1, 3)) * self.good

    def _count(self, unwanted: np.ndarray | None = None) -> FrameStatistics:
        return gather_statistics(
            self._source,
            self._share,
            self._ranks,
            is_marked=self.is_marked,
            good=self.good,
            rough_mean=self._rough_mean(),
            count_size=self.pixels.count_size,
            unfitted=np.union1d(self._held_out, self.bursts if unwanted is None else unwanted),
        )

    def of_darkest(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean and the variance of the frames that hold the least light."""
        fitted = np.setdiff1d(np.arange(len(self.statistics.totals)), self._held_out)
        ascending = fitted[self.statistics.totals[fitted].argsort(kind="stable")]
        darkest = self._count(unwanted=ascending[math.ceil(DARKEST_SHARE * len(ascending)) :])
        return torch.from_numpy(darkest.mean_frame), torch.from_numpy(darkest.variance)

    def dim_counts(self) -> np.ndarray:
        """(all frames,)."""
        good = self._source.as_in_memory(self.good)
        counts = np.zeros(self._source.frames.num_frames)
        for rows, block in in_blocks(self._share.counts):
            counts[self._share.frames[rows]] = np.quantile(block[:, good], DIM_SHARE, axis=1, method="lower")
        return self._ranks.summed(counts)

    def _clear_gaps(self) -> None:
        """Pixels that no frame has need no mask by frame."""
        is_there = self._in_all_of_a_bin(~(self.pixels.bad["masked"] | self.pixels.bad["marked"]))
        is_gap = self._source.as_in_memory(~is_there)
        for rows, block in in_blocks(self._share.counts):
            is_lost = block == self._lost_value
            block[is_lost & is_gap] = 0
            self._share.counts[rows] = block
            self.is_marked[rows] = (is_lost & ~is_gap).any((1, 2))

    def leave_out_bursts(self) -> None:
        frames = np.flatnonzero(~self.statistics.is_empty)
        if not len(frames):
            return
        totals = self.statistics.totals[frames] / self.pixels.count_size
        self.bursts = frames[find_bursts(totals, self._source.positions_m[frames])]
        if not len(self.bursts):
            return
        with self._ranks.refusing_together():
            tallies, _ = read_tallies(self._source, np.intersect1d(self.bursts, self._share.frames))
        # What rounding leaves of a sum must not pass for light.
        rest = self._tallies - self._ranks.summed(tallies)
        self._tallies = np.where(rest > 1e-12 * self._tallies, rest, 0)
        self.pixels = find_bad_pixels(self._source, self._tallies, self._num_frames)
        self.statistics = self._count()

    def _patch_series(self, places: np.ndarray) -> np.ndarray:
        """(all frames, places, 9): the counts of the 3 x 3 held pixels about each of the (places, 2)."""
        offsets = np.indices((3, 3)).reshape(2, -1) - 1
        shape = self.good.shape
        flat = self._source.as_centred(np.arange(math.prod(shape)).reshape(shape))
        rows, columns = ((places[:, [axis]] + offsets[axis]).clip(0, shape[axis] - 1) for axis in (0, 1))
        series = np.zeros((self._source.frames.num_frames, *rows.shape), np.float32)
        for own, block, _ in held_blocks(self._share, self.is_marked):
            series[self._share.frames[own]] = block.reshape(len(block), -1)[:, flat[rows, columns]]
        return self._ranks.summed(series)

    def keep_true_peaks(self) -> None:
        hot = np.argwhere(self.pixels.bad["hot"])
        beam = np.argwhere(beam_pixels(self._rough_mean()))
        frames = np.setdiff1d(np.flatnonzero(~self.statistics.is_empty), self.bursts)
        if not (len(hot) and len(beam)) or len(frames) < MIN_FRAMES:
            return
        binning = self._source.cleaning.binning
        distances_px = np.hypot(*(hot // binning - beam.mean(0)).T)
        tried = np.argsort(distances_px, kind="stable")[:MAX_PEAKS]
        central_px = CENTRAL_PX + CENTRAL_SHARE * math.sqrt(2 * beam.var(0).sum())
        peaks = []
        for patch, distance_px in zip(
            self._patch_series(hot[tried] // binning)[frames].transpose(1, 2, 0),
            distances_px[tried],
            strict=True,
        ):
            around = np.delete(patch, 4, axis=0).astype(float)
            peaks.append(
                Peak(
                    patch[4].astype(float),
                    around.mean(0),
                    np.median(around.var(1)),
                    distance_px <= central_px,
                )
            )
        real = hot[tried[are_real(peaks, self.statistics.totals[frames], self._source.positions_m[frames])]]
        if len(real):
            self.pixels.bad["hot"][tuple(real.T)] = False
            self.statistics = self._count()

    def mark_lost_pixels(self) -> None:
        """Blank patches, and pixels that were struck in a frame."""
        source = self._source
        statistics = self.statistics
        strikes = self.pixels.strike_levels
        if strikes is None and not self._ranks.those_where(bool(statistics.blanks)):
            return
        good = self.good
        levels = np.full(good.shape, np.inf)
        if strikes is not None:
            levels = source.cleaning.blocks(strikes).min((1, 3)) + 2 * self._rough_mean()
        for rows, block in in_blocks(self._share.counts):
            if block.dtype.itemsize == 1 and source.cleaning.ceiling is None:  # to make room for `lost_value`
                block = block.clip(max=self._lost_value - 1)
            centred = source.as_centred(block)
            is_lost = centred > levels
            for index in np.flatnonzero(np.isin(rows, list(statistics.blanks))):
                is_blank = (centred[index] == 0) | (centred[index] == self._lost_value) | ~good
                is_lost[index] |= statistics.segments.patches(is_blank, statistics.blanks[rows[index]])
            is_lost &= good
            self._share.counts[rows] = np.where(source.as_in_memory(is_lost), self._lost_value, block)
            self.is_marked[rows] |= is_lost.any((1, 2))
        self.statistics = self._count()

    def keep(self, choice: Choice) -> None:
        """That of an earlier job, in the place of what was found."""
        good = choice.good(self.good.shape)
        if good is None or (np.array_equal(good, self.good) and choice.bursts == tuple(self.bursts.tolist())):
            return
        self._kept_good = good
        self.bursts = np.array(choice.bursts, int)
        self.statistics = self._count()

    def beyond_given_masks(self, lost_px: np.ndarray) -> np.ndarray:
        """(all frames,): how many of each frame's lost pixels its own mask does not account for."""
        source = self._source
        masks = source.frame_masks
        if masks is None:
            return lost_px
        frames = self._share.frames[lost_px[self._share.frames] > 0]
        inputs = source.input_indices(frames)
        given_px = np.zeros(len(lost_px))
        with self._ranks.refusing_together(), reading(masks.stored.label, "data.mask"):
            for found, values in masks.stored.read_blocks(inputs) if len(inputs) else ():
                is_bad = source.cleaning.blocks(source.cleaning.cropped(~masks.is_good(values))).any((2, 4))
                given_px[frames[np.searchsorted(inputs, found)]] = (is_bad & self.good).sum((1, 2))
        return (lost_px - self._ranks.summed(given_px)).clip(min=0).astype(int)


def screen_shares(
    source: ScanSource,
    share: Share,
    held_out: np.ndarray,
    ranks: Ranks,
    is_streamed: bool = False,
    kept: Choice | None = None,
) -> Scan:
    screening = _Screening(source, share, held_out, ranks)
    if "hot" in screening.pixels.bad:
        screening.leave_out_bursts()
        screening.mark_lost_pixels()
        screening.keep_true_peaks()
    if kept:
        screening.keep(kept)
    statistics = screening.statistics
    good = source.as_in_memory(screening.good)
    if not statistics.mean_frame.sum() > 0:
        raise InputError(
            f"{source.frames.label} has no counts in its {int(good.sum())} good pixels. Check the array, "
            "data.mask, data.dark and data.center.",
            "data.frames",
        )
    check_propagation(source, statistics.mean_frame, good)
    empty = np.flatnonzero(statistics.is_empty)
    left_out = np.union1d(empty, screening.bursts)
    lost_px = np.where(np.isin(np.arange(len(statistics.lost_px)), left_out), 0, statistics.lost_px)
    numbers = {f"{kind}_pixels": int(mask.sum()) for kind, mask in screening.pixels.bad.items()}
    numbers |= {
        "empty_frames": len(empty),
        "burst_frames": len(screening.bursts),
        "stray_frames": len(source.strays),
        "masked_frames": int(np.count_nonzero(lost_px)),
    }
    warnings = [
        *pixel_warnings(source, screening.pixels),
        *frame_warnings(source, empty, screening.bursts, screening.beyond_given_masks(lost_px)),
    ]
    held = share.counts
    return Scan(
        frames=share.frames,
        counts=served_to(ranks.device, held, is_streamed),
        good=torch.from_numpy(good.copy()),
        mean_frame=torch.from_numpy(statistics.mean_frame),
        variance=torch.from_numpy(statistics.variance + source.cleaning.quiet_counts * good),
        totals=statistics.totals,
        left_out=left_out,
        checksum=int(ranks.summed(np.array([share.checksum]))[0]),
        choice=Choice.of(source.strays, screening.bursts, screening.good),
        numbers=numbers,
        lost_px=lost_px,
        is_marked=screening.is_marked,
        lost_value=float(lost_value(held.dtype)),
        warnings=tuple(warnings),
        floor_counts=source.cleaning.binned_floor_counts,
        darkest=screening.of_darkest() if source.optics.microscope else None,
        dim_counts=screening.dim_counts() if source.optics.microscope else None,
    )


def load_alone(source: ScanSource) -> Scan:
    """All of a small scan, on the host, without the other ranks."""
    share = read_share(source, np.arange(source.frames.num_frames))
    assert share is not None
    return screen_shares(source, share, np.arange(0), Ranks(torch.device("cpu")))
