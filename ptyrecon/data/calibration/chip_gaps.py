"""Finds where frames were stored without the gap between two chips.

A chip's edge pixels reach into the gap, and so count more. Their excess is the gap's width.
"""

from dataclasses import replace

import numpy as np

from ptyrecon.data.cleaning import SUMS
from ptyrecon.data.loading import read_tallies
from ptyrecon.data.screening.bad_pixels import find_bad_pixels
from ptyrecon.data.screening.seams import gains_of_seam
from ptyrecon.data.source import FrameSource
from ptyrecon.design.data_keys import ChipGaps


def _widths_px(counts: np.ndarray, seam_rows: list[int]) -> dict[int, float]:
    """By the row after each gap."""
    rows = set(seam_rows)
    seconds = [row for row in seam_rows if rows & {row - 2, row - 1, row + 1} == {row - 1}]
    widths_px = {row: float(np.sum(gains_of_seam(counts, row - 1, 2) - 1)) for row in seconds}
    return {row: width_px for row, width_px in widths_px.items() if round(width_px) > 0}


def find_chip_gaps(source: FrameSource) -> ChipGaps | None:
    """From all of a few frames."""
    if source.cleaning.chip_gaps:
        return None
    source = replace(source, cleaning=source.cleaning.uncut())
    frames = source.frames.num_frames
    tallies, _ = read_tallies(source, np.arange(frames))
    pixels = find_bad_pixels(source, tallies, frames)
    counts = tallies[SUMS] / pixels.count_size
    rows = _widths_px(counts, pixels.seams[0])
    columns = _widths_px(counts.T, pixels.seams[1])
    if not (rows or columns):
        return None
    width = round(float(np.median([*rows.values(), *columns.values()])))
    return ChipGaps(rows=tuple(rows), columns=tuple(columns), width=width)
