"""Unwraps a phase image of any size, a tile at a time."""

from collections import deque

import numpy as np
from scipy import ndimage

from ptyrecon.io.large_images import bands, tiles

OVERLAP_PX = 16


def _mean_ramp_rad(wave: np.ndarray, scanned: np.ndarray) -> np.ndarray:
    along_y = (wave[1:] * wave[:-1].conj())[scanned[1:]].sum()
    along_x = (wave[:, 1:] * wave[:, :-1].conj())[scanned[:, 1:]].sum()
    return np.angle(along_y) * np.arange(len(wave))[:, None] + np.angle(along_x) * np.arange(wave.shape[1])


def unwrapped(phase_rad: np.ndarray, scanned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The phase less a plane, and that plane."""
    wave = np.exp(1j * phase_rad)
    plane_rad = _mean_ramp_rad(wave, scanned)
    wave *= np.exp(-1j * plane_rad)
    mean = wave[scanned].sum()
    level_rad = np.angle(wave * mean.conj())
    plane_rad += np.angle(mean)
    if abs(level_rad[scanned]).max() < np.pi / 2 or min(scanned.shape) < 2:  # then it has no jump
        return level_rad, plane_rad
    from skimage.restoration import unwrap_phase  # which is slow to import

    return np.ma.filled(unwrap_phase(np.ma.array(level_rad, mask=~scanned), rng=0), 0.0), plane_rad


def _joined(phase_rad: np.ndarray, scanned: np.ndarray, known_rad: np.ndarray) -> np.ndarray:
    """Each connected piece gets the whole turns that make it agree with what is known, which is not NaN."""
    pieces, count = ndimage.label(scanned)
    turns = np.round((known_rad - phase_rad) / (2 * np.pi))
    by_piece = np.zeros(count + 1)
    is_known = scanned & ~np.isnan(turns)
    if len(met := np.unique(pieces[is_known])):
        by_piece[met] = np.round(ndimage.median(turns[is_known], pieces[is_known], met))
    return phase_rad + 2 * np.pi * by_piece[pieces]


def unwrap_by_tiles_(slices_rad: np.ndarray, scanned: np.ndarray, summed_rad: np.ndarray) -> None:
    """Fill (y, x) `summed_rad` from the (slices, y, x) phase. The tiles spread along what was scanned."""
    for rows in bands(scanned.shape):
        summed_rad[rows, :] = np.nan
    left = tiles(scanned.shape)
    waiting: deque[tuple[int, int]] = deque()
    while left:
        place = waiting.popleft() if waiting else next(iter(left))
        if place not in left:
            continue
        rows, columns = tile = left.pop(place)
        wider = tuple(slice(max(0, side.start - OVERLAP_PX), side.stop + OVERLAP_PX) for side in tile)
        inner = tuple(
            slice(side.start - of.start, side.stop - of.start) for side, of in zip(tile, wider, strict=True)
        )
        inside = scanned[wider]
        if not inside[inner].any():
            continue
        level_rad, plane_rad = unwrapped(slices_rad[:, wider[0], wider[1]].sum(0, dtype=float), inside)
        joined_rad = _joined(level_rad + plane_rad, inside, summed_rad[wider])
        summed_rad[rows, columns] = np.where(inside, joined_rad, np.nan)[inner]
        own = inside[inner]
        edges = {(-1, 0): own[0], (1, 0): own[-1], (0, -1): own[:, 0], (0, 1): own[:, -1]}
        waiting += [
            (place[0] + down, place[1] + across) for (down, across), edge in edges.items() if edge.any()
        ]
