"""Measures how the beam moves over the detector as a far-field scan goes, before anything is fitted.

These run on all ranks together. Shifts are (all frames, 2), in pixels of the cleaned frames.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import fft

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.data.drift.edges import BeamEdges, centroids_px
from ptyrecon.data.drift.planes import (
    LEAST_SCATTER_PX,
    robust_plane,
    scan_coordinates,
    span_px,
    tapered_plane,
)
from ptyrecon.data.scan import Scan
from ptyrecon.partition.lanes import bisected, even_bounds

MIN_TILES = 12
MAX_TILES = 49
FRAMES_PER_TILE = 8
# The typical error of a drift from the edges, from edge to edge. A sharp edge falls between the pixels.
EDGE_ERROR_PX = 0.06
MAX_DISAGREEMENT_SIGMAS = 4.0


@dataclass(frozen=True)
class Drift:
    shifts_px: np.ndarray  # linear in the position, with a mean of zero
    chance: float  # that the scatter about it would give as much by itself


def measure_drift(
    scan: Scan, positions_m: np.ndarray, training: np.ndarray, ranks: Ranks, explained_px: np.ndarray
) -> Drift:
    """The steady drift beyond `explained_px`.

    It is a plane through the shifts of compact tiles of the scan, whose mean frames serve at any dose.
    """
    coordinates = scan_coordinates(positions_m, training)
    if len(training) < MIN_TILES or not coordinates.size:
        return Drift(np.zeros_like(positions_m), chance=1.0)
    count = int(np.clip(len(training) // FRAMES_PER_TILE, MIN_TILES, MAX_TILES))
    tiles = bisected(training, positions_m, np.diff(even_bounds(len(training), count)))
    edges = BeamEdges(scan)
    sums = np.zeros((count, *edges.cut_out(scan.mean_frame.numpy()).shape))
    for total, frames in zip(sums, tiles, strict=True):
        for _, block in scan.blocks_of(frames):
            total += edges.cut_out(block.sum(0, dtype=float), len(block))
    shifts_px = edges.shifts_px(ranks.summed(sums))
    shifts_px -= [explained_px[frames].mean(0) for frames in tiles]
    centres = np.array([coordinates[frames].mean(0) for frames in tiles])
    slopes, chance = robust_plane(centres, shifts_px)
    return Drift(coordinates @ slopes, chance)


def _missed_share(scan: Scan) -> float:
    """About how much of a shift the centre of mass fails to show, because of a background or of gaps."""
    mean_frame = scan.mean_frame.numpy()
    moved = np.stack([np.roll(fft.fftshift(mean_frame), step, (0, 1)) for step in (-1, 1)])
    shown = float(np.diff(centroids_px(moved), axis=0).min() / 2)
    return 1 - shown + BeamEdges(scan).hidden_share(mean_frame)


def refined_by_mass(
    drift_px: np.ndarray,
    scan: Scan,
    positions_m: np.ndarray,
    training: np.ndarray,
    ranks: Ranks,
    explained_px: np.ndarray,
) -> np.ndarray:
    """The drift, weighed against a plane through the centres of mass, which suits a weak specimen."""
    own_px = np.zeros_like(positions_m)
    for frames, block in scan.blocks_of(training):
        own_px[frames] = centroids_px(fft.fftshift(block * scan.good.numpy(), (1, 2)))
    centres_px = ranks.summed(own_px) - explained_px
    coordinates = scan_coordinates(positions_m, training)
    slopes, specimen_error_px = tapered_plane(coordinates[training], centres_px[training])
    mass_error_px = math.hypot(specimen_error_px, span_px(drift_px) * _missed_share(scan))
    difference_px = coordinates @ slopes - drift_px
    joint_error_px = math.hypot(EDGE_ERROR_PX, mass_error_px)
    if span_px(difference_px) > MAX_DISAGREEMENT_SIGMAS * joint_error_px:
        return drift_px
    return drift_px + difference_px * (EDGE_ERROR_PX / joint_error_px) ** 2


def measure_wander(scan: Scan, training: np.ndarray, ranks: Ranks, explained_px: np.ndarray) -> np.ndarray:
    """Each frame's own shift beyond `explained_px`, roughly, so that a fit starts from a sharp beam."""
    edges = BeamEdges(scan)

    def against(reference: Scan, measure: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        beam = edges.cut_out(reference.mean_frame.numpy())
        own_px = np.zeros((len(scan.totals), 2))
        for frames, block in scan.blocks_of(np.setdiff1d(scan.frames, scan.left_out)):
            own_px[frames] = measure(edges.cut_out(block), beam)
        shifts_px = ranks.summed(own_px)
        shifts_px -= shifts_px[training].mean(0)
        shifts_px[scan.left_out] = 0
        return shifts_px

    # The mean frame is blurred by the very shifts that are sought, so rough ones sharpen it first.
    rough_px = against(scan, edges.rough_shifts_px)
    shifts_px = against(steadied(scan, rough_px, training, ranks), edges.shifts_px)
    # The two measures agree on true shifts. Where they do not, it is mostly the specimen that they see.
    disagreement = (rough_px - shifts_px)[training].var()
    wander_px = shifts_px - explained_px
    variance = wander_px[training].var()
    return wander_px * variance / (variance + disagreement + LEAST_SCATTER_PX**2)


def steadied(scan: Scan, shifts_px: np.ndarray, training: np.ndarray, ranks: Ranks) -> Scan:
    """With the mean frame and the variance that a steady beam would have given. The frames stay as they are.

    Otherwise the first probe would be blurred, and the beam's flickering edge would pass for signal.
    Frames are moved by whole pixels, which keeps their shot noise.
    """
    good = scan.good.numpy()
    moves, move_of_frame = np.unique(np.rint(-shifts_px[training]).astype(int), axis=0, return_inverse=True)
    moments = np.zeros((3, *good.shape))  # how often each pixel was seen, its sum, and its sum of squares
    for index, move in enumerate(moves.tolist()):
        for _, block in scan.blocks_of(training[move_of_frame.ravel() == index]):
            squares = np.einsum("fyx,fyx->yx", block, block, dtype=float)
            own = np.stack([np.full(good.shape, len(block)), block.sum(0, dtype=float), squares])
            moments += np.roll(own * good, move, (1, 2))
    seen, sums, squares = torch.from_numpy(ranks.summed(moments))
    mean_frame = sums / seen.clamp(min=1) * scan.good
    variance = squares / seen.clamp(min=1) * scan.good - mean_frame**2
    return replace(scan, mean_frame=mean_frame, variance=variance)
