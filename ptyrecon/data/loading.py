"""Reads and cleans a rank's share of the frames, and agrees with the other ranks on what they show."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.bad_pixels import find_bad_pixels
from ptyrecon.data.cleaning import SUMS
from ptyrecon.data.counts import Held, OnDisk, Resident, Streamed, in_blocks
from ptyrecon.data.scan import Scan
from ptyrecon.data.source import FrameSource, ScanSource
from ptyrecon.io.formats import reading
from ptyrecon.messages import InputError, RunWarning

# A frame is empty below this share of the mean counts, unless so few come by chance.
EMPTY_SHARE = 1e-3
MIN_COUNTS_NEVER_EMPTY = 30
_WARNINGS = {
    "marked": ("pixels_masked", "hold a marker (NaN, negative or saturated) and are masked."),
    "hot": ("hot_pixels", "are hot or stuck, and are masked. data.find_bad_pixels: false would keep them."),
    "dead": ("dead_pixels", "never count though their neighbours do, and are masked."),
}


@dataclass(frozen=True)
class Share:
    """One rank's frames as read. In the far field they have their zero frequency at [0, 0]."""

    frames: np.ndarray  # ascending indices into the scan
    counts: Held  # (frames, y, x)
    tallies: np.ndarray  # of `Cleaning`
    checksum: int  # adds up over the ranks, and changes if frames swap places


def read_share(
    source: ScanSource, frames: np.ndarray, stop: StopRequest | bool = False, scratch: Path | None = None
) -> Share | None:
    """None if a stop was requested meanwhile. With `scratch`, the frames go to a file in that folder."""
    stored = source.frames
    cleaning = source.cleaning
    shape = (len(frames), *cleaning.frame_shape)
    dtype = cleaning.dtype(stored.dtype)
    counts: Held = np.empty(shape, dtype) if scratch is None else OnDisk(shape, dtype, scratch)
    tallies = cleaning.new_tallies()
    checksum = 0
    start = 0
    blocks = stored.read_frames(frames)
    while start < len(frames):
        if stop:
            return None
        with reading(stored.label, "data.frames"):
            block = np.ascontiguousarray(source.as_in_memory(cleaning.clean(next(blocks), tallies)))
        rows = slice(start, start + len(block))
        start = rows.stop
        counts[rows] = block
        for index, frame in zip(frames[rows].tolist(), block, strict=True):
            checksum += zlib.crc32(frame, zlib.crc32(b"%d" % index))
    return Share(frames, counts, tallies, checksum)


def good_pixels(source: FrameSource, tallies: np.ndarray, frames: int) -> tuple[np.ndarray, dict[str, int]]:
    """(y, x) bool before binning, and the number of bad pixels of each kind."""
    cleaning = source.cleaning
    stated = np.ones(cleaning.recorded_shape, bool) if source.good is None else source.good
    good = cleaning.cropped(stated)
    bad = find_bad_pixels(tallies, frames, good, source.finds_bad_pixels)
    numbers = {"masked": int(cleaning.cropped(~stated).sum())} | {
        kind: int(mask.sum()) for kind, mask in bad.items()
    }
    return good & ~np.any(list(bad.values()), axis=0), numbers


def combine_shares(
    source: ScanSource, share: Share, held_out: np.ndarray, ranks: Ranks, is_streamed: bool = False
) -> Scan:
    cleaning = source.cleaning
    all_frames = source.frames.num_frames
    tallies = ranks.summed(share.tallies)
    unbinned, bad = good_pixels(source, tallies, all_frames)
    binned = np.asarray(cleaning.blocks(unbinned).all((1, 3)))
    mean_counts = (cleaning.blocks(tallies[SUMS]).sum((1, 3)) * binned).sum() / all_frames
    good = source.as_in_memory(binned)
    least = EMPTY_SHARE * mean_counts
    moments = np.zeros((2, *good.shape))
    totals = np.zeros(all_frames)
    is_held_out = np.isin(share.frames, held_out)
    is_telling = mean_counts > MIN_COUNTS_NEVER_EMPTY or share.counts.dtype.kind == "f"
    for rows, block in in_blocks(share.counts):
        totals[share.frames[rows]] = own = np.einsum("fyx,yx->f", block, good, dtype=np.float64)
        training = block[~is_held_out[rows] & ((own > least) | (not is_telling))]
        moments += (
            training.sum(0, dtype=np.float64),
            np.einsum("fyx,fyx->yx", training, training, dtype=np.float64),
        )
    totals = ranks.summed(totals)
    empty = np.flatnonzero((totals <= least) & is_telling)
    mean_frame, mean_square = (
        ranks.summed(moments) * good / max(1, all_frames - len(np.union1d(empty, held_out)))
    )
    if not mean_frame.sum() > 0:
        raise InputError(
            f"{source.frames.label} has no counts in its {int(good.sum())} good pixels. Check the array, "
            "data.mask, data.dark and data.center; a NaN or a marker in any one frame "
            "masks its pixel in all.",
            "data.frames",
        )
    warnings = [
        RunWarning(code, f"{bad[kind]} detector pixels {text}")
        for kind, (code, text) in _WARNINGS.items()
        if bad.get(kind)
    ]
    if len(empty):
        named = ", ".join(map(str, source.input_indices(empty[:8]))) + (", ..." if len(empty) > 8 else "")
        warnings.append(
            RunWarning(
                "empty_frames", f"{len(empty)} frames hold next to no counts, and are left out: {named}."
            )
        )
    held = share.counts
    return Scan(
        share.frames,
        Streamed(held, ranks.device)
        if is_streamed or isinstance(held, OnDisk)
        else Resident(torch.from_numpy(held).to(ranks.device)),
        torch.from_numpy(good.copy()),
        torch.from_numpy(mean_frame),
        torch.from_numpy(mean_square - mean_frame**2),
        totals,
        empty,
        int(ranks.summed(np.array([share.checksum]))[0]),
        {f"{kind}_pixels": number for kind, number in bad.items()},
        tuple(warnings),
    )


def load_alone(source: ScanSource) -> Scan:
    """All of a small scan, on the host, without the other ranks."""
    share = read_share(source, np.arange(source.frames.num_frames))
    assert share is not None
    return combine_shares(source, share, np.arange(0), Ranks(torch.device("cpu")))
