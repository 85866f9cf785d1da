"""What every kind of alignment gives, and the resampling that puts it into effect."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import ndimage

from ptyrecon.analysis.series.registration import displacement
from ptyrecon.io.projection import Projection
from ptyrecon.io.stack import Grid
from ptyrecon.messages import RunWarning

SPLINE_ORDER = 5
SAME_PIXEL = 1e-6

# Reads one scan's projection, cropped to what was scanned.
Loader = Callable[[], Projection]


@dataclass(frozen=True)
class Alignment:
    grid: Grid
    shifts_px: np.ndarray  # (scans, 2): how far each scan's specimen lay from where it is on the grid
    doubts: dict[int, str] = field(default_factory=dict)  # by scan
    warnings: list[RunWarning] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)  # for the summary


def _filled(image: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    return image[tuple(nearest)].astype(float)


def resampled(projection: Projection, grid: Grid, shift_px: np.ndarray) -> Projection:
    """On the whole of a grid, with a shift of the specimen undone."""
    first_px = (grid.origin_m + shift_px * grid.pixel_m - projection.origin_m) / projection.pixel_m
    scale = np.divide(grid.pixel_m, projection.pixel_m)

    def moved(image: np.ndarray, order: int, mode: str) -> np.ndarray:
        return ndimage.affine_transform(image, np.diag(scale), first_px, grid.shape, order=order, mode=mode)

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
