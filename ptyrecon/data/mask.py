"""Which detector pixels to believe."""

import logging

import numpy as np
from scipy import ndimage

from ptyrecon.io.formats import read_whole, reading
from ptyrecon.io.formats.base import StoredArray
from ptyrecon.io.formats.views import UINT32_MAX, FrameMasks, marker_of
from ptyrecon.messages import InputError

log = logging.getLogger(__name__)

KEY = "data.mask"
MAX_INFERRED_BAD_FRACTION = 0.3
SAMPLED_MASKS = 16
NEGATIVE_PATCH_PX = (3, 5)


def _marks_good(marked: np.ndarray, marks: str, label: str) -> bool:
    if marks == "auto":
        # Both conventions are common, but a detector is mostly good.
        if MAX_INFERRED_BAD_FRACTION < marked.mean() < 1 - MAX_INFERRED_BAD_FRACTION:
            raise InputError(
                f"{marked.mean():.0%} of {label} is non-zero, so it is unclear whether that marks "
                "bad or good pixels. Set data.mask_marks to bad or good.",
                KEY,
            )
        marks = "good" if marked.mean() > 0.5 else "bad"
    log.info("The mask's non-zero pixels, %.3g%% of all, are taken as %s.", 100 * marked.mean(), marks)
    return marks == "good"


def read_mask(stored: StoredArray, marks: str, frames: StoredArray) -> np.ndarray | FrameMasks:
    """The (y, x) good pixels, or those of each frame. `marks` says whether non-zero means bad or good."""
    if tuple(size for size in stored.shape if size != 1) == frames.frame_shape:
        marked = read_whole(stored, KEY).reshape(frames.frame_shape) != 0
        return marked == _marks_good(marked, marks, stored.label)
    if stored.shape[-2:] != frames.frame_shape or stored.num_frames != frames.num_frames:
        raise InputError(
            f"{stored.label} has shape {stored.shape}, but a frame is {frames.frame_shape}. "
            f"Give one mask, or one for each of the {frames.num_frames} frames.",
            KEY,
        )
    sampled = np.unique(np.linspace(0, stored.num_frames - 1, SAMPLED_MASKS).astype(int))
    with reading(stored.label, KEY):
        marks_good = _marks_good(stored.read_frames(sampled) != 0, marks, stored.label)
    return FrameMasks(stored, lambda values: (values != 0) == marks_good)


def holds_no_count(frames: np.ndarray) -> np.ndarray:
    """Where (frames, y, x) hold a marker that detectors write for gaps, dead pixels and overflows."""
    if frames.dtype.kind == "f":
        # The largest uint32 is still a marker after the frames were converted.
        return ~np.isfinite(frames) | (frames == np.float32(UINT32_MAX)) | (frames == np.float64(UINT32_MAX))
    if frames.dtype.itemsize == 1:
        return np.zeros(frames.shape, bool)
    return frames == marker_of(frames.dtype)


def negative_patches(frames: np.ndarray) -> np.ndarray:
    """Where (frames, y, x) hold one negative number over a patch, as a lost module does and noise cannot."""
    size = (1, *NEGATIVE_PATCH_PX)
    is_even = ndimage.minimum_filter(frames, size) == ndimage.maximum_filter(frames, size)
    return ndimage.maximum_filter(is_even & (frames < 0), size)


def lost_value(dtype: np.dtype) -> np.number:
    """What a cleaned frame holds in a pixel that it alone has lost."""
    return dtype.type(np.inf if dtype.kind == "f" else np.iinfo(dtype).max)
