"""The part of a scan that trials are run on."""

import math
from dataclasses import replace

import numpy as np
import scipy

from ptyrecon.data.calibration.noise_level import NoiseLevel, measure_noise, neighbour_pairs
from ptyrecon.data.loading import read_share
from ptyrecon.data.mask import lost_value
from ptyrecon.data.scan import Scan
from ptyrecon.data.source import ScanSource
from ptyrecon.io.result import Reconstruction
from ptyrecon.physics.canvas import canvas_for
from ptyrecon.plan.earlier import with_earlier_positions

MIN_FRAMES = 16
MAX_PIXELS = 2**25
ROOM_PX = 4  # about the windows, in an earlier result
# Only a scan of so many patches is searched for the best one.
MIN_PATCHES = 2.5
SAMPLED_PAIRS = 128
MIN_PAIRS_A_PATCH = 5
BINS_A_SIDE = 12  # of a frame: large ones, in which the specimen outweighs the noise
# The middle of the scan is taken if it has this share of the best contrast.
MIDDLE_SHARE = 0.7


def _nearest(positions_m: np.ndarray, centre_m: np.ndarray, count: int) -> np.ndarray:
    return np.sort(np.argsort(np.hypot(*(positions_m - centre_m).T), kind="stable")[:count])


def _size(source: ScanSource, frames: int) -> int:
    return max(MIN_FRAMES, min(frames, MAX_PIXELS // math.prod(source.optics.frame_shape)))


def middle_of(source: ScanSource, frames: int) -> ScanSource:
    positions_m = source.positions_m
    return source.only(_nearest(positions_m, np.median(positions_m, axis=0), _size(source, frames)))


def nearest_frames(positions_m: np.ndarray, frame: int, count: int) -> np.ndarray:
    return _nearest(positions_m, positions_m[frame], count)


def coarse_amplitudes(
    source: ScanSource, frames: np.ndarray, bins_a_side: int, screened: Scan | None = None
) -> np.ndarray:
    """(frames, bins, bins): the roots of binned counts. `screened` fills in bad and lost pixels."""
    share = read_share(source, frames)
    assert share is not None
    counts = share.counts[np.arange(len(frames))]
    if screened:
        is_lost = counts == lost_value(counts.dtype)
        counts = np.where(is_lost | ~screened.good.numpy(), screened.mean_frame.numpy(), counts)
    binned = source.as_centred(counts).astype(np.float32)
    for axis in (1, 2):
        starts = np.unique(np.arange(bins_a_side) * binned.shape[axis] // bins_a_side)
        binned = np.add.reduceat(binned, starts, axis, dtype=np.float64)
    return np.sqrt(binned)


def _contrasts(source: ScanSource, firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """(pairs,): by how much the two frames of each differ."""
    frames = np.union1d(firsts, seconds)
    amplitudes = coarse_amplitudes(source, frames, BINS_A_SIDE)
    differences = amplitudes[np.searchsorted(frames, firsts)] - amplitudes[np.searchsorted(frames, seconds)]
    return np.square(differences).sum((1, 2))


def telling_frames(source: ScanSource, frames: int) -> np.ndarray:
    """About so many neighbouring frames, from where the specimen shows most."""
    positions_m = source.positions_m
    size = _size(source, frames)
    centre_m = np.median(positions_m, axis=0)
    if len(positions_m) > MIN_PATCHES * size:
        firsts, seconds = neighbour_pairs(positions_m, _size(source, 2 * SAMPLED_PAIRS) // 2)
        contrasts = _contrasts(source, firsts, seconds)
        centres_m = np.vstack([centre_m, positions_m[firsts]])
        pairs = min(len(firsts), max(MIN_PAIRS_A_PATCH, len(firsts) * size // len(positions_m)))
        _, near = scipy.spatial.cKDTree(positions_m[firsts]).query(centres_m, k=pairs)
        typical = np.median(contrasts[near], axis=1)  # which a bad frame does not sway
        if typical[0] < MIDDLE_SHARE * typical.max():
            centre_m = positions_m[firsts[near[typical.argmax()]]].mean(0)
    return _nearest(positions_m, centre_m, size)


def noise_of(patch: ScanSource, scan: Scan) -> NoiseLevel:
    kept = np.setdiff1d(scan.frames, scan.left_out)
    frames = patch.as_centred(scan.on_host(kept))
    return measure_noise(frames, patch.positions_m[kept], patch.as_centred(scan.good.numpy()))


def _cut_to(result: Reconstruction, positions_m: np.ndarray) -> Reconstruction:
    """The part of the object that these positions see."""
    centres_px = (positions_m - result.origin_m) / result.pixel_m
    reach_px = np.array(result.probe.shape[1:]) // 2 + ROOM_PX
    starts = np.maximum(0, centres_px.min(0) - reach_px).astype(int)
    stops = (centres_px.max(0) + reach_px + 2).astype(int)
    box = np.s_[:, starts[0] : stops[0], starts[1] : stops[1]]
    top_m, left_m = (result.origin_m + starts * result.pixel_m).tolist()
    corrections = dict(result.corrections)
    if "object_modes" in corrections:
        corrections["object_modes"] = corrections["object_modes"][(slice(None), *box)]
    return replace(
        result,
        corrections=corrections,
        transmission=result.transmission[box],
        phase_rad=result.phase_rad[box],
        origin_m=(top_m, left_m),
    )


def on_own_canvas(
    patch: ScanSource, slices: int, start: Reconstruction | None = None
) -> tuple[ScanSource, Reconstruction | None]:
    """The patch and any earlier result, with only as much of the object as the patch sees."""
    if start is None:
        return replace(patch, canvas=canvas_for(patch.positions_m, patch.optics, slices, "data")), None
    start = _cut_to(start, replace(patch, input_positions_m=start.positions_m).positions_m)
    return with_earlier_positions(patch, start)[0], start
