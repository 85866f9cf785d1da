"""Which detector pixels to believe."""

import logging

import numpy as np

from ptyrecon.io.formats import StoredArray, read_whole
from ptyrecon.messages import InputError

log = logging.getLogger(__name__)

MAX_INFERRED_BAD_FRACTION = 0.3
UINT32_MAX = 2**32 - 1  # still a marker after the frames were converted to another type


def read_good_pixels(stored: StoredArray, marks: str, frame_shape: tuple[int, int]) -> np.ndarray:
    """(y, x) bool, laid out like the frames. `marks` says whether non-zero means bad or good."""
    if tuple(size for size in stored.shape if size != 1) != frame_shape:
        raise InputError(
            f"{stored.label} has shape {stored.shape}, but a frame is {frame_shape}.", "data.mask"
        )
    marked = read_whole(stored, "data.mask").reshape(frame_shape) != 0
    if marks == "auto":
        # Both conventions are common, but a detector is mostly good.
        if MAX_INFERRED_BAD_FRACTION < marked.mean() < 1 - MAX_INFERRED_BAD_FRACTION:
            raise InputError(
                f"{marked.mean():.0%} of {stored.label} is non-zero, so it is unclear whether that marks "
                "bad or good pixels. Set data.mask_marks to bad or good.",
                "data.mask",
            )
        marks = "good" if marked.mean() > 0.5 else "bad"
    log.info("The mask's %d non-zero pixels are taken as %s.", marked.sum(), marks)
    return marked if marks == "good" else ~marked


def holds_no_count(frames: np.ndarray) -> np.ndarray:
    """Where frames hold one of the markers that detectors write for gaps, dead pixels and overflows."""
    if frames.dtype.kind == "f":
        return ~np.isfinite(frames) | (frames == np.float32(UINT32_MAX)) | (frames == np.float64(UINT32_MAX))
    if frames.dtype.itemsize == 1:
        return np.zeros(frames.shape, bool)
    return frames == min(np.iinfo(frames.dtype).max, UINT32_MAX)
