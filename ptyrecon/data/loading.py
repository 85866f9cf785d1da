"""Reads and cleans a rank's share of the frames."""

import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.counts import Held, room_for
from ptyrecon.data.mask import lost_value
from ptyrecon.data.source import FrameSource, ScanSource
from ptyrecon.io.formats import reading
from ptyrecon.io.progress import report_progress


@dataclass(frozen=True)
class Share:
    """One rank's frames as read. In the far field they have their zero frequency at [0, 0]."""

    frames: np.ndarray  # ascending indices into the scan
    counts: Held  # (frames, y, x), with `lost_value` where a frame held a marker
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
    counts = room_for(shape, dtype, scratch)
    tallies = cleaning.new_tallies()
    checksum = 0
    done = 0
    blocks = stored.read_blocks(frames)
    while done < len(frames):
        if stop:
            return None
        with reading(stored.label, "data.frames"):
            found, block = next(blocks)
            block, is_marked = cleaning.clean(block, tallies)
        block = np.ascontiguousarray(source.as_in_memory(block))
        for index, frame in zip(found.tolist(), block, strict=True):
            checksum += zlib.crc32(frame, zlib.crc32(b"%d" % index))
        if is_marked is not None:
            block = np.where(source.as_in_memory(is_marked), lost_value(dtype), block)
        counts[np.searchsorted(frames, found)] = block
        done += len(found)
        report_progress("reading frames", done, len(frames))
    return Share(frames, counts, tallies, checksum)


def read_tallies(source: FrameSource, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The tallies of a few frames, and each one's counts."""
    tallies = source.cleaning.new_tallies()
    totals = np.zeros(len(frames))
    with reading(source.frames.label, "data.frames"):
        for found, block in source.frames.read_blocks(frames) if len(frames) else ():
            cleaned, _ = source.cleaning.clean(block, tallies)
            totals[np.searchsorted(frames, found)] = cleaned.sum((1, 2), dtype=float)
    return tallies, totals
