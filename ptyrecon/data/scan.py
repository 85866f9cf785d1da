"""A rank's share of the frames, and the few facts about all of them that every rank needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ptyrecon.data.counts import Counts
from ptyrecon.data.held_out import HeldOutPixels
from ptyrecon.data.screening.choice import Choice
from ptyrecon.messages import RunWarning

BLOCK_PIXELS = 2**20
# Shot noise gives a count's root a variance of about twice its mean, and of a good quarter at most.
DARK_NOISE, BRIGHT_NOISE = 2.0, 0.28


@dataclass(frozen=True)
class Scan:
    """In the far field, frames have their zero frequency at [0, 0]."""

    frames: np.ndarray  # this rank's, ascending; a frame's place here is its row in `counts`
    counts: Counts
    good: Tensor  # (y, x) bool, on the host
    mean_frame: Tensor  # (y, x) float64, on the host: of all training frames, zero at bad pixels
    variance: Tensor  # the same, of each pixel from frame to frame
    totals: np.ndarray  # (all frames,) counts in the good pixels
    left_out: np.ndarray  # the frames that are empty or hold a burst
    checksum: int  # of all frames
    choice: Choice  # as screening made it, before any outliers were listed
    numbers: dict[str, int]  # of the pixels and frames that were left out, by their keys in the summary
    lost_px: np.ndarray  # (all frames,) how many of the good pixels each frame lacks
    is_marked: np.ndarray  # by row: whether it holds `lost_value`, which then stands for no count
    lost_value: float
    warnings: tuple[RunWarning, ...] = ()
    # (all frames, 2) shifts of the beam that the model is to start from: its steady drift, and the rest.
    descan_px: np.ndarray | None = None
    wander_px: np.ndarray | None = None
    held_out_pixels: HeldOutPixels | None = None  # only in trials
    floor_counts: float = 0.0  # that cleaning has added to each pixel, for its read noise
    darkest: tuple[Tensor, Tensor] | None = None  # of a microscope's darkest images: their mean and variance
    dim_counts: np.ndarray | None = None  # (all frames,): what each of its images has in its dimmest pixels

    @cached_property
    def light_frame(self) -> Tensor:
        """The mean frame without that floor."""
        return (self.mean_frame - self.floor_counts).clamp(min=0)

    @cached_property
    def variance_over_mean(self) -> float:
        """Shot noise alone gives 1."""
        return float(self.variance.sum()) / self.counts_per_frame

    @property
    def is_counts(self) -> bool:
        """False for frames that were scaled down, which vary by less than their shot noise would."""
        return self.variance_over_mean > 0.8

    @property
    def auto_noise(self) -> str:
        """What `noise: auto` means for these frames."""
        return "poisson" if self.is_counts else "amplitude"

    @property
    def count_size(self) -> float:
        """What one photon or electron adds to a frame; for frames that were scaled down, a bound on it."""
        return 1.0 if self.is_counts else max(1e-30, self.variance_over_mean / 4)

    @cached_property
    def counts_per_frame(self) -> float:
        return float(self.mean_frame.sum())

    @cached_property
    def shot_noise_misfit(self) -> float:
        """About a perfect model's misfit."""
        return float((DARK_NOISE * self.mean_frame).clamp(max=BRIGHT_NOISE).sum()) / self.counts_per_frame

    def blocks_of(self, frames: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Those of the frames that this rank holds, a few at a time, with their counts on the host."""
        own = np.intersect1d(frames, self.frames)
        size = max(1, BLOCK_PIXELS // self.good.numel())
        for start in range(0, len(own), size):
            block = own[start : start + size]
            yield block, self.on_host(block)

    def good_px(self, frames: np.ndarray) -> int:
        """How many pixels these frames have between them."""
        return len(frames) * int(self.good.sum()) - int(self.lost_px[frames].sum())

    @cached_property
    def _has_marks(self) -> bool:
        return bool(self.is_marked.any())

    def select(self, rows: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
        """The (frames, y, x) counts of some rows; and unless all are to be fitted, `Batch.is_recorded`."""
        counts, is_recorded = self.recorded(rows, dtype)
        if self.held_out_pixels is None:
            return counts, is_recorded
        is_fitted = self.held_out_pixels.is_fitted(rows).to(dtype)
        return counts, is_fitted if is_recorded is None else is_fitted.mul_(is_recorded)

    def recorded(self, rows: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
        """Like `select`, but with the held-out pixels."""
        counts = self.counts.select(rows)
        # Asking a GPU for its rows would make the host wait.
        if not self._has_marks or (rows.is_cpu and not self.is_marked[rows.numpy()].any()):
            return counts, None
        counts = counts.to(dtype)
        is_lost = counts >= self.lost_value
        return counts.masked_fill_(is_lost, 0), is_lost.logical_not_().to(dtype)

    def on_host(self, frames: np.ndarray) -> np.ndarray:
        """For a look at some of this rank's frames. The mean frame stands in for what they have lost."""
        rows = self.rows_of(frames)
        counts = self.counts.on_host(rows)
        return (
            np.where(counts >= self.lost_value, self.mean_frame.numpy(), counts)
            if self.is_marked[rows].any()
            else counts
        )

    def rows_of(self, frames: np.ndarray) -> np.ndarray:
        """The rows of this rank's frames in a table that is padded with -1."""
        return np.searchsorted(self.frames, frames[frames >= 0])
