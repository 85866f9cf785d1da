"""Virtual images, the centre of mass, DPC and parallax, from one pass over the frames."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import ndimage, sparse

from ptyrecon.analysis.diagnostics.twin import sign_evidence
from ptyrecon.data.beam import beam_pixels, with_gaps_filled
from ptyrecon.data.drift.planes import linear_part
from ptyrecon.data.loading import read_share
from ptyrecon.data.mask import lost_value
from ptyrecon.data.scan import Scan
from ptyrecon.data.screening.screen import load_alone
from ptyrecon.data.source import ScanSource
from ptyrecon.design.schema import AUTO_KEYS
from ptyrecon.inspection import direct_images
from ptyrecon.inspection.direct_images import Gridding, ScanGrid
from ptyrecon.inspection.parallax_shifts import ParallaxShifts
from ptyrecon.inspection.stand_ins import Viewed
from ptyrecon.io.progress import report_progress, silenced_progress
from ptyrecon.io.result import Reconstruction
from ptyrecon.plan.descan import wants_descan
from ptyrecon.selection.calibration import geometry_values
from ptyrecon.selection.geometry.direct_estimate import (
    ROTATION_STEPS,
    Candidate,
    GeometrySearchSpace,
    best_steps,
)
from ptyrecon.selection.geometry.finder import MAX_FRAMES, recorded_m, search_space_of, stated_candidate
from ptyrecon.selection.patches import telling_frames

BLOCK_PIXELS = 2**23
DARK_MARGIN_PX = 2  # beyond the bright field
SEGMENTS_ACROSS = 24  # the bright field, for parallax
MAX_PARALLAX_FACTOR = 4  # by which its pixels are finer than the scan's step


@dataclass(frozen=True)
class Look:
    values: np.ndarray  # (y, x); the centre of mass is (y, x, 2)
    unit: str
    pixel: np.ndarray  # (2,), in metres if the scan's step is known


@dataclass
class QuickLooks:
    looks: dict[str, Look]
    scanned: np.ndarray  # (y, x) bool
    knows_step: bool
    found: dict[str, Any] = field(default_factory=dict)  # by their keys in a summary's calibration


class _VirtualDetectors:
    """Weights on the detector's pixels, laid out as in memory."""

    def __init__(self, source: ScanSource, sample: Scan) -> None:
        good = source.as_centred(sample.good.numpy())
        mean_frame = source.as_centred(with_gaps_filled(sample.mean_frame, sample.good).numpy())
        is_bright = beam_pixels(mean_frame)
        offsets_px = np.indices(good.shape) - np.array(ndimage.center_of_mass(is_bright))[:, None, None]
        is_dark = ~ndimage.binary_dilation(ndimage.binary_fill_holes(is_bright), iterations=DARK_MARGIN_PX)
        whole = np.array([is_bright, is_dark, np.ones_like(good), *offsets_px]) * good
        self._whole = source.as_in_memory(whole).reshape(len(whole), -1).T.astype(np.float32)
        self._mean_frame = sample.mean_frame.numpy().astype(np.float32).ravel()

        pixels = np.flatnonzero(source.as_in_memory(is_bright & good))
        places_px = source.as_in_memory(offsets_px).reshape(2, -1).T[pixels]
        self.segment_side_px = math.ceil((np.ptp(places_px, axis=0).max() + 1) / SEGMENTS_ACROSS)
        cells = (places_px // self.segment_side_px).astype(int)
        self.cells, segments = np.unique(cells, axis=0, return_inverse=True)
        segments = segments.ravel()
        self._segments = sparse.csr_array((np.ones(len(pixels), np.float32), (segments, pixels)))
        self._segments.resize(self._segments.shape[0], good.size)
        sums_px = np.column_stack([np.bincount(segments, along) for along in places_px.T])
        self.segment_places_px = sums_px / np.bincount(segments)[:, None]  # (segments, 2)
        self.usual_segments = self._segments @ self._mean_frame

    def read(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(frames, 5): bright, dark, all counts and their two moments; and (frames, segments)."""
        flat = counts.reshape(len(counts), -1)
        flat = np.where(flat == lost_value(flat.dtype), self._mean_frame, flat).astype(np.float32)
        return flat @ self._whole, (self._segments @ flat.T).T

    def contrasts(self, counts: np.ndarray) -> np.ndarray:
        """(frames, segments): each one's share of the frame less its mean, over its shot noise."""
        segments = self.read(counts)[1]
        shares = segments / segments.sum(1, keepdims=True).clip(min=1e-30)
        return (shares - shares.mean(0)) / np.sqrt(shares.mean(0).clip(min=1e-30))


def _blocks(source: ScanSource) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    total = source.frames.num_frames
    size = max(1, BLOCK_PIXELS // math.prod(source.optics.frame_shape))
    for start in range(0, total, size):
        frames = np.arange(start, min(start + size, total))
        with silenced_progress():
            share = read_share(source, frames)
        assert share is not None
        yield frames, share.counts[np.arange(len(frames))]
        report_progress("reading frames", frames[-1] + 1, total)


def _best_parallax(shifts: ParallaxShifts, space: GeometrySearchSpace) -> tuple[Candidate, float]:
    """The orientation, and the shift on the specimen from one segment to the next."""
    orientations = space.orientations()
    rates = shifts.rates * (1 if (space.defocus_m or 0) < 0 else -1)
    if not (space.defocus_m or space.twin(orientations[0])):
        rates = np.concatenate([rates, -rates])
    powers = shifts.rough_powers(np.array([each.turn for each in orientations]), rates)
    best, rate = np.unravel_index(powers.argmax(), powers.shape)
    rough = orientations[best]
    is_turning = space.rotation_rad is None

    def moved(steps: np.ndarray) -> tuple[Candidate, float]:
        turned_rad = steps[1] * 2 * math.pi / ROTATION_STEPS if is_turning else 0.0
        return replace(rough, rotation_rad=rough.rotation_rad + turned_rad), rates[rate] * (1 + steps[0] / 20)

    def power(steps: np.ndarray) -> float:
        candidate, rate = moved(steps)
        return shifts.power(candidate.turn, rate) / (powers.max() + 1e-300)

    return moved(best_steps(power, 1 + is_turning))


def _is_conjugate(phases: list[Look], amplitude: np.ndarray, viewed: Viewed) -> bool:
    """By whichever image says it more clearly."""
    evidence = []
    for look in phases:
        shape = look.values.shape
        image = Reconstruction(
            transmission=ndimage.zoom(amplitude, np.divide(shape, amplitude.shape), order=1)[None] + 0j,
            phase_rad=look.values[None],
            is_unwrapped=True,
            probe=np.ones((1, 1, 1)),
            positions_m=np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * np.subtract(shape, 1),
            pixel_m=(1, 1),
            origin_m=(0, 0),
            radiation=viewed.source.optics.radiation,
            wavelength_m=viewed.source.optics.known_wavelength_m,
        )
        evidence.append(sign_evidence(image))
    return max(evidence, key=abs) < 0


class _Looking:
    """A raster is shown as it was recorded, and any other scan as the reconstruction would show it."""

    def __init__(self, viewed: Viewed) -> None:
        self._viewed = viewed
        source = viewed.source
        assert source.recorded
        patch = source.only(telling_frames(source, MAX_FRAMES))
        sample = load_alone(patch)
        self._detectors = _VirtualDetectors(source, sample)
        self._is_far = source.optics.near_distance_m is None
        recorded = recorded_m(source)
        stated = stated_candidate(viewed.design, source)
        self._candidate = stated
        rate = 0.0
        if self._is_far:
            kept = np.setdiff1d(sample.frames, sample.left_out)
            contrasts = self._detectors.contrasts(sample.on_host(kept))
            shifts = ParallaxShifts(contrasts, self._detectors.cells, recorded[patch.input_indices(kept)])
            self._candidate, rate = _best_parallax(shifts, search_space_of(viewed.design, source))

        self._places = recorded[source.input_indices(np.arange(source.frames.num_frames))]
        to_grid = self._candidate.turn  # (2, 2), on a row vector along the detector's axes
        if source.recorded.raster_shape and source.recorded.is_plain_raster and source.chosen is None:
            self._grid = ScanGrid.of_raster(self._places, source.recorded.raster_shape)
        else:
            self._places = self._places @ stated.turn.T
            to_grid = to_grid @ stated.turn.T
            self._grid = ScanGrid.over(self._places)
        window_m = source.optics.unpadded_pixel_m * source.optics.frame_shape
        self._frequencies = to_grid / window_m[:, None]  # of a detector pixel, along the grid's axes
        shift_per_px = rate / self._detectors.segment_side_px
        self._spread = -shift_per_px * window_m.mean()  # λ·defocus
        # The defocused ray to each segment meets the specimen this far from the probe's centre.
        self._rays = shift_per_px * self._detectors.segment_places_px @ to_grid
        reach = abs(self._rays).max() / self._grid.step.min()
        self._fine_grid = self._grid.finer(int(np.clip(reach, 1, MAX_PARALLAX_FACTOR)))

    def _read(self) -> tuple[np.ndarray, np.ndarray]:
        """(frames, 5) as the detectors give it, and the (y, x) contrast of the specimen's shadow."""
        readings = np.zeros((len(self._places), 5))
        shadow = Gridding(self._fine_grid, images=2)
        usual = self._detectors.usual_segments
        for frames, counts in _blocks(self._viewed.source):
            readings[frames], segments = self._detectors.read(counts)
            expected = segments.sum(1, keepdims=True) * usual / usual.sum()
            places = (self._places[frames, None] + self._rays).reshape(-1, 2)
            shadow.add(places, np.array([segments.ravel(), expected.ravel()]))
        (seen, expected), _ = shadow.means()
        return readings, (seen - expected) / expected.clip(min=1e-30)

    def _centres_px(self, readings: np.ndarray) -> np.ndarray:
        """(frames, 2), from their mean; for electrons, from the plane that is the descan."""
        totals = readings[:, 2:3]
        mean_px = readings[:, 3:].sum(0) / totals.sum()
        centres_px = np.where(totals > 0, readings[:, 3:] / totals.clip(min=1e-30) - mean_px, 0)
        if wants_descan(self._viewed.design, self._viewed.source):
            centres_px -= linear_part(centres_px, self._places, np.arange(len(centres_px)))
        return centres_px

    def _parallax(self, contrast: np.ndarray) -> Look:
        """Without the scale the defocus cannot be divided out, and the shadow only gets the phase's sign."""
        step = self._fine_grid.step
        if self._viewed.is_calibrated:
            return Look(direct_images.phase_from_shadow(contrast, step, self._spread), "rad", step)
        return Look(-np.sign(self._spread) * contrast, "contrast", step)

    def looks(self) -> QuickLooks:
        viewed = self._viewed
        step = self._grid.step
        readings, contrast = self._read()
        gridding = Gridding(self._grid, images=5)
        gridding.add(self._places, np.hstack([readings[:, :3], self._centres_px(readings)]).T)
        (bright, dark, total, *along), scanned = gridding.means()
        centres_px = np.stack(along, -1)
        looks = {
            "bright_field": Look(bright, "counts", step),
            "dark_field": Look(dark, "counts", step),
            "center_of_mass": Look(centres_px, "detector pixels", step),
        }
        if not self._is_far:
            return QuickLooks(looks, scanned, viewed.knows_step)

        slopes = 2 * np.pi * np.moveaxis(centres_px @ self._frequencies, -1, 0)
        unit = "rad" if viewed.is_calibrated else "arbitrary"
        phases = {
            "curl": Look(direct_images.curl(slopes, step) * step.prod(), unit, step),
            "dpc_phase": Look(direct_images.integrated(slopes, step), unit, step),
            "parallax": self._parallax(contrast),
        }
        wavelength_m = viewed.source.optics.known_wavelength_m or 1.0
        candidate = replace(self._candidate, defocus_m=self._spread / wavelength_m)
        twin = search_space_of(viewed.design, viewed.source).twin(candidate)
        if twin and _is_conjugate([phases["dpc_phase"], phases["parallax"]], np.sqrt(total), viewed):
            candidate = twin
            phases = {name: replace(look, values=-look.values) for name, look in phases.items()}
        found = geometry_values(candidate, AUTO_KEYS)
        if not viewed.is_calibrated:
            del found["defocus_m"]
        return QuickLooks(looks | phases, scanned, viewed.knows_step, found)


def quick_looks(viewed: Viewed) -> QuickLooks:
    return _Looking(viewed).looks()
