"""Finds what is wrong with single frames: bursts, patches that were not recorded, and stray positions."""

import numpy as np
import scipy
from scipy import ndimage

from ptyrecon.data.beam import beam_pixels

NEIGHBOURS = 8
# Frames that overlap cannot differ this much, unless their counts are as few as the second number.
BURST_FACTOR = 4.0
MIN_BURST_COUNTS = 50

# Each row of the beam's inner part is cut into so many segments.
SEGMENTS = 4
BEAM_RIM_PX = 2
# A segment is blank if it has none of so many expected counts, and that happens in few enough frames.
MIN_BLANK_COUNTS = 25
MAX_BLANK_SHARE = 0.9

# Frames are strays if they lie this share of a window apart from a group that has this share of all.
STRAY_GAP = 0.5
MIN_MAIN_SHARE = 0.9


def find_bursts(totals: np.ndarray, positions_m: np.ndarray) -> np.ndarray:
    """(frames,) bool, from each frame's counts. A weaker burst is left to the residuals of the fit."""
    is_burst = np.zeros(len(totals), bool)
    suspects = np.flatnonzero(totals > np.maximum(np.median(totals), BURST_FACTOR * totals.min()))
    if not len(suspects) or len(totals) <= NEIGHBOURS:
        return is_burst
    around = scipy.spatial.KDTree(positions_m).query(positions_m[suspects], NEIGHBOURS + 1)[1]
    # The frame itself is among them, and those before and after it may belong to the same burst.
    third_brightest = np.sort(totals[around], axis=1)[:, -4]
    is_burst[suspects] = totals[suspects] > BURST_FACTOR * third_brightest + MIN_BURST_COUNTS
    return is_burst


class BeamSegments:
    """Short pieces of rows well inside the beam. A frame that was recorded has counts in all of them."""

    def __init__(self, mean_frame: np.ndarray, in_memory: np.ndarray) -> None:
        """`mean_frame` is centred and in counts. `in_memory` is its pixels' flat indices in a held frame."""
        beam = beam_pixels(mean_frame)
        inner = ndimage.binary_erosion(ndimage.binary_closing(beam), iterations=BEAM_RIM_PX) & beam
        self._rows, self._columns = np.nonzero(inner)
        self._pixels = in_memory[inner]
        from_left = self._columns - self._columns.min(initial=len(beam.T))
        segments = self._rows * SEGMENTS + from_left * SEGMENTS // (from_left.max(initial=0) + 1)
        self._starts = np.flatnonzero(np.diff(segments, prepend=-1))
        self._expected = np.add.reduceat(mean_frame[inner], self._starts)
        self._mean_total = mean_frame.sum() or 1.0

    def __len__(self) -> int:
        return len(self._starts)

    def blanks(self, frames: np.ndarray, totals: np.ndarray, is_lost: np.ndarray | None) -> np.ndarray:
        """(frames, segments) bool, of frames as they are held. `totals` are in counts."""
        is_there = frames.reshape(len(frames), -1)[:, self._pixels] > 0
        if is_lost is not None:
            is_there |= is_lost.reshape(len(frames), -1)[:, self._pixels]
        expected = self._expected * (totals[:, None] / self._mean_total).clip(max=1)
        return ~np.logical_or.reduceat(is_there, self._starts, axis=1) & (expected > MIN_BLANK_COUNTS)

    def patches(self, is_blank: np.ndarray, segments: np.ndarray) -> np.ndarray:
        """(y, x) bool: the blank rectangles of a centred frame around these segments.

        A lost packet or module reaches the detector's edges. The shadow of an opaque specimen need not.
        """
        found = np.zeros_like(is_blank)
        for start in self._starts[segments]:
            y = self._rows[start]
            x = self._columns[start]
            if found[y, x]:
                continue
            rows, columns = _largest_rectangle(is_blank, y, x)
            edges = (
                rows.start == 0,
                columns.start == 0,
                rows.stop == len(found),
                columns.stop == len(found.T),
            )
            found[rows, columns] |= sum(edges) >= 2
        return found


def _run_around(is_true: np.ndarray, index: int) -> slice:
    ends = np.flatnonzero(~np.pad(is_true, 1)) - 1
    return slice(ends[ends < index].max() + 1, ends[ends > index].min())


def _largest_rectangle(is_blank: np.ndarray, y: int, x: int) -> tuple[slice, slice]:
    """Among the blank ones that hold a pixel."""
    rectangles = []
    along_column = _run_around(is_blank[:, x], y)
    for top in range(along_column.start, y + 1):
        for bottom in {y + 1, along_column.stop}:
            columns = _run_around(np.asarray(is_blank[top:bottom].all(0)), x)
            rectangles.append((_run_around(np.asarray(is_blank[:, columns].all(1)), y), columns))
    return max(rectangles, key=lambda rectangle: is_blank[rectangle].size)


def find_strays(positions_px: np.ndarray, window: tuple[int, int]) -> np.ndarray:
    """(frames,) bool: the few that lie too far from the rest to overlap with them."""
    is_stray = np.zeros(len(positions_px), bool)
    for places_px, side_px in zip(positions_px.T, window, strict=True):
        ordered_px = np.sort(places_px)
        group_starts_px = ordered_px[1:][np.diff(ordered_px) > STRAY_GAP * side_px]
        groups = np.searchsorted(group_starts_px, places_px, "right")
        is_stray |= groups != np.bincount(groups).argmax()
    return is_stray & (is_stray.mean() <= 1 - MIN_MAIN_SHARE)
