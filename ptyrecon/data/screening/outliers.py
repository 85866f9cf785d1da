"""Hides from the fit the frames and pixels that `data.outliers` lists. They keep their place in the scan."""

from dataclasses import replace

import numpy as np
import torch

from ptyrecon.data.scan import Scan
from ptyrecon.data.source import ScanSource
from ptyrecon.design.data_keys import Data
from ptyrecon.messages import InputError


def _is_listed(source: ScanSource, pixels: tuple[tuple[int, int], ...]) -> np.ndarray:
    """(y, x), as the frames are held."""
    cleaning = source.cleaning
    as_stored = np.zeros(cleaning.recorded_shape, bool)
    for pixel in pixels:
        if not np.less(pixel, as_stored.shape).all():
            raise InputError(
                f"{list(pixel)} is beyond a frame of {list(as_stored.shape)}.", "data.outliers.pixels"
            )
        as_stored[pixel] = True
    return source.as_in_memory(cleaning.blocks(cleaning.cropped(as_stored)).sum((1, 3)) > 0)


def without_outliers(scan: Scan, source: ScanSource, data: Data | None) -> Scan:
    if not (data and data.outliers):
        return scan
    stated = len(source.input_positions_m)
    if max(data.outliers.frames, default=0) >= stated:
        raise InputError(f"the frames count from 0 to {stated - 1}.", "data.outliers.frames")
    input_indices = source.input_indices(np.arange(source.frames.num_frames))
    good = scan.good & ~torch.from_numpy(_is_listed(source, data.outliers.pixels).copy())
    left_out = np.union1d(scan.left_out, np.flatnonzero(np.isin(input_indices, data.outliers.frames)))
    if len(left_out) == len(input_indices) or not (scan.mean_frame * good).any():
        raise InputError("that leaves no counts to fit. List fewer.", "data.outliers")
    return replace(
        scan, good=good, mean_frame=scan.mean_frame * good, variance=scan.variance * good, left_out=left_out
    )
