"""What every kind of alignment gives, and the resampling that puts it into effect."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import ndimage

from ptyrecon.analysis.planes import smoothed_within
from ptyrecon.analysis.series.registration import displacement
from ptyrecon.io.projection import Projection
from ptyrecon.io.stack import Grid
from ptyrecon.messages import RunWarning

SPLINE_ORDER = 5
SAME_PIXEL = 1e-6
SMOOTHING_PX = 0.7  # of a coarse copy, in its own pixels

# Reads one scan's projection, cropped to what was scanned.
Loader = Callable[[], Projection]


@dataclass(frozen=True)
class Alignment:
    grid: Grid
    shifts_px: np.ndarray  # (scans, 2): how far each scan's specimen lay from where it is on the grid
    doubts: dict[int, str] = field(default_factory=dict)  # by scan
    warnings: list[RunWarning] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)  # for the summary
    tilt_rad: float = 0.0  # of a tomogram's axis, whose top leans to the right in every scan
    # (rows,): how far from that axis the specimen can reach. None unless the scans make a volume.
    radii_px: np.ndarray | None = None

    def placed(self, projection: Projection, index: int) -> Projection:
        """That of one of the scans, on the grid."""
        return resampled(projection, self.grid, self.shifts_px[index], self.tilt_rad)

    def coarse_copy(self, projection: Projection, index: int, factor: float) -> Projection:
        """The same on a coarser grid. Only its phase is smoothed for that."""
        phase_rad = smoothed_within(projection.phase_rad, projection.scanned, SMOOTHING_PX * factor)
        thinned = replace(projection, phase_rad=phase_rad).cropped(stride=max(1, int(factor / 2)))
        return resampled(thinned, self.grid.coarser(factor), self.shifts_px[index] / factor, self.tilt_rad)

    def moved(self, moves_px: np.ndarray, turn_rad: float) -> "Alignment":
        """By further (scans, 2) shifts and a further tilt, which were found on the grid."""
        moves_m = moves_px @ _steps_m(self.grid, self.tilt_rad).T
        shifts_px = self.shifts_px + moves_m / self.grid.pixel_m
        return replace(self, shifts_px=shifts_px, tilt_rad=self.tilt_rad + turn_rad)


def _steps_m(grid: Grid, tilt_rad: float) -> np.ndarray:
    """(2, 2): its columns lead a pixel down the tilted grid, and a pixel across it."""
    cos, sin = math.cos(tilt_rad), math.sin(tilt_rad)
    return np.array([[cos, sin], [-sin, cos]]) * grid.pixel_m


def _filled(image: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    return image[tuple(nearest)].astype(float)


def resampled(projection: Projection, grid: Grid, shift_px: np.ndarray, tilt_rad: float = 0.0) -> Projection:
    """On the whole of a grid. It undoes a shift of the specimen, and its tilt about the grid's middle."""
    steps_m = _steps_m(grid, tilt_rad)
    first_m = grid.middle_m + shift_px * grid.pixel_m - steps_m @ (np.array(grid.shape) // 2)
    first_px = (first_m - projection.origin_m) / projection.pixel_m
    steps_px = steps_m / np.reshape(projection.pixel_m, (2, 1))

    def moved(image: np.ndarray, order: int, mode: str) -> np.ndarray:
        return ndimage.affine_transform(image, steps_px, first_px, grid.shape, order=order, mode=mode)

    scanned, empty = (
        moved(mask.astype(float), 1, "grid-constant") > 0.5 for mask in (projection.scanned, projection.empty)
    )
    # The nearest scanned value stands in beyond the edge, where a step would make the splines ring.
    nearest = ndimage.distance_transform_edt(~projection.scanned, return_distances=False, return_indices=True)
    phase_rad, amplitude = (
        moved(_filled(image, nearest), SPLINE_ORDER, "nearest")
        for image in (projection.phase_rad, projection.amplitude)
    )
    return replace(
        projection,
        phase_rad=np.where(scanned, phase_rad, 0),
        amplitude=np.where(scanned, amplitude, 1),
        scanned=scanned,
        empty=empty & scanned,
        pixel_m=grid.pixel_m,
        origin_m=grid.origin_m,
    )


def grid_over(corners_m: np.ndarray, pixel_m: tuple[float, float], through_m: Sequence[float]) -> Grid:
    """The one that spans some (..., 2) positions, and has a pixel at `through_m`."""
    places_px = (corners_m.reshape(-1, 2) - through_m) / pixel_m
    first = np.rint(places_px.min(0))
    height, width = (np.rint(places_px.max(0)) - first + 1).astype(int).tolist()
    top_m, left_m = (through_m + first * pixel_m).tolist()
    return Grid((height, width), pixel_m, (top_m, left_m))


def with_pixel(projection: Projection, pixel_m: tuple[float, float]) -> Projection:
    if np.allclose(projection.pixel_m, pixel_m, rtol=SAME_PIXEL, atol=0):
        return projection
    return resampled(projection, grid_over(projection.corners_m, pixel_m, projection.origin_m), np.zeros(2))


def aligned_in_turn(scans: Sequence[Loader], order: Sequence[int], pixel_m: tuple[float, float]) -> Alignment:
    """Each scan is matched to the last one before it in `order` that found a match."""
    shifts_px = np.zeros((len(scans), 2))
    corners_m = np.zeros((len(scans), 2, 2))
    doubts = {}
    last = order[0]
    fixed = with_pixel(scans[last](), pixel_m)
    corners_m[last] = fixed.corners_m
    for index in order[1:]:
        moving = with_pixel(scans[index](), pixel_m)
        corners_m[index] = moving.corners_m
        match = displacement(fixed, moving)
        shifts_px[index] = shifts_px[last]
        if match.is_sure:
            shifts_px[index] += match.shift_px
            last = index
            fixed = moving
        else:
            doubts[index] = "not aligned: it does not resemble its neighbour"
    shifts_px -= shifts_px[0]
    grid = grid_over(corners_m - (shifts_px * pixel_m)[:, None], pixel_m, corners_m[0, 0])
    return Alignment(grid, shifts_px, doubts, figures={"method": "neighbours"})
