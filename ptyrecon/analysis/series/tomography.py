"""Aligns projections: first by what a rotation leaves unchanged, and then against their own volume.

The phase summed along each row is the same at every angle, which gives the vertical shifts. The centre of
mass turns with the specimen, so putting it on the middle column of every projection puts the axis through it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ptyrecon.analysis.series.alignment import Alignment, Loader, aligned_in_turn, grid_over, with_pixel
from ptyrecon.analysis.series.flanks import MAX_FLANK_SHARE, faint_rad, whole_rows
from ptyrecon.analysis.series.registration import Known, register
from ptyrecon.analysis.series.reprojection import refined
from ptyrecon.io.projection import Projection
from ptyrecon.messages import RunWarning
from ptyrecon.physics.angles import why_no_volume

MIN_WHOLE_SCANS = 0.75  # a row is used if it is whole in this share of the scans
MIN_WHOLE_MASS = 0.2
MIN_SCANS_FOR_ERROR = 6
MAX_ERROR_PX = 0.5
MAX_MISFIT = 0.1
ODD_MISFIT_RATIO = 3  # of one scan, over the median

_CHECK = "Check the angles, that the axis is about vertical, and that the specimen has not changed."
_ONLY_MATCHED = RunWarning(
    "alignment_unsure",
    "The specimen does not have empty space on both sides, and the angles make no volume, so each projection "
    "was only matched to the next. That is rough, and leaves the rotation axis unknown.",
)


@dataclass(frozen=True)
class _Rows:
    """Of one projection. Places are in pixels from the origin of all positions."""

    corners_px: np.ndarray  # (2, 2), of the first and the last pixel
    mass: np.ndarray  # (rows,): the sum of the phase
    moment: np.ndarray  # (rows,): the same, times the column's place
    is_whole: np.ndarray  # (rows,) bool
    reach_px: tuple[float, float]  # the first and the last column that hold some of the specimen

    @classmethod
    def of(cls, projection: Projection) -> "_Rows":
        phase_rad = np.where(projection.empty, 0.0, projection.phase_rad)  # which would add only noise
        corners_px = projection.corners_m / projection.pixel_m
        columns_px = corners_px[0, 1] + np.arange(phase_rad.shape[1])
        is_whole = whole_rows(projection)
        held_px = columns_px[abs(phase_rad).max(0) >= faint_rad(phase_rad)]
        return cls(corners_px, phase_rad.sum(1), phase_rad @ columns_px, is_whole, (held_px[0], held_px[-1]))

    @property
    def whole_share(self) -> float:
        return float(abs(self.mass[self.is_whole]).sum() / (abs(self.mass).sum() + 1e-300))

    def at(self, rows_px: np.ndarray) -> np.ndarray:
        """(3, rows): the mass, the moment, and whether the row is whole. An empty end goes on as it is."""
        own_px = self.corners_px[0, 0] + np.arange(len(self.mass))
        return np.array(
            [np.interp(rows_px, own_px, each) for each in (self.mass, self.moment, self.is_whole)]
        )


def _vertical_shifts_px(profiles: list[_Rows], doubts: dict[int, str]) -> np.ndarray:
    most = max(each.whole_share for each in profiles)
    fixed = next(each for each in profiles if each.whole_share >= 0.9 * most)
    shifts_px = np.zeros(len(profiles))
    for index, moving in enumerate(profiles):
        unmoved_px = fixed.corners_px[0, :1] - moving.corners_px[0, :1]
        # Cut rows mislead, but a scan that has no others must make do with them.
        where = moving.is_whole | (moving.whole_share < MIN_WHOLE_MASS)
        match = register(Known(fixed.mass, fixed.is_whole), Known(moving.mass, where), unmoved_px)
        if match.is_sure:
            shifts_px[index] = (match.shift_px - unmoved_px)[0]
        else:
            doubts[index] = "not aligned vertically: its rows do not resemble the others'"
    return shifts_px


def _on_circle_px(across_px: np.ndarray, angles_deg: np.ndarray) -> np.ndarray:
    """(scans,): the nearest path that a point could take as it turns about an axis."""
    angles_rad = np.radians(angles_deg)
    circle = np.column_stack([np.ones(len(across_px)), np.cos(angles_rad), np.sin(angles_rad)])
    return circle @ np.linalg.lstsq(circle, across_px, rcond=None)[0]


def _error_px(masses: np.ndarray, moments: np.ndarray, angles_deg: np.ndarray) -> float | None:
    """From (scans, rows). The upper and the lower half must turn about each other on a circle."""
    weights = abs(masses.mean(0)).cumsum()
    is_upper = weights < weights[-1] / 2
    if len(masses) < MIN_SCANS_FOR_ERROR or not is_upper.any():
        return None
    upper_px, lower_px = (
        moments[:, half].sum(1) / (masses[:, half].sum(1) + 1e-300) for half in (is_upper, ~is_upper)
    )
    apart_px = upper_px - lower_px
    # A tilt of the axis only moves the circle's centre.
    misses_px = apart_px - _on_circle_px(apart_px, angles_deg)
    return float(np.sqrt(np.square(misses_px).sum() / (len(masses) - 3)) / 2)


def _amid_fields(
    scans: Sequence[Loader], angles_deg: np.ndarray, pixel_m: tuple[float, float], shifts_px: np.ndarray
) -> Alignment:
    """With those shifts, but for a shift of the volume that puts the axis in the middle of the scans."""
    corners_px = np.array([load().corners_m for load in scans]) / pixel_m
    middles_px = corners_px[:, :, 1].mean(1) - shifts_px[:, 1]
    axis_px = middles_px.mean()
    across_px = _on_circle_px(middles_px - axis_px, angles_deg)
    shifts_px = shifts_px + np.outer(across_px, (0, 1))
    corners_px -= shifts_px[:, None]
    half_px = np.ceil(abs(corners_px[:, :, 1] - axis_px).max())
    corners_px[:, :, 1] = axis_px - half_px, axis_px + half_px
    grid = grid_over(corners_px * pixel_m, pixel_m, corners_px[0, 0] * pixel_m)
    return Alignment(grid, shifts_px, figures={"method": "recorded"})


def _by_neighbours(
    scans: Sequence[Loader], angles_deg: np.ndarray, pixel_m: tuple[float, float]
) -> Alignment:
    matched = aligned_in_turn(scans, np.argsort(angles_deg).tolist(), pixel_m)
    centred = _amid_fields(scans, angles_deg, pixel_m, matched.shifts_px)
    return replace(matched, grid=centred.grid, shifts_px=centred.shifts_px, warnings=[_ONLY_MATCHED])


def _by_mass(
    scans: Sequence[Loader], angles_deg: np.ndarray, pixel_m: tuple[float, float]
) -> Alignment | None:
    """The first scan sets the origin, so that more scans or fewer leave the others where they are."""
    profiles = [_Rows.of(with_pixel(load(), pixel_m)) for load in scans]
    if np.mean([each.whole_share > MIN_WHOLE_MASS for each in profiles]) < MIN_WHOLE_SCANS:
        return None

    doubts: dict[int, str] = {}
    down_px = _vertical_shifts_px(profiles, doubts)
    down_px -= down_px[0]
    first = profiles[0]
    rows_px = first.corners_px[0, 0] + np.arange(len(first.mass))
    rows = np.array([each.at(rows_px + shift_px) for each, shift_px in zip(profiles, down_px, strict=True)])
    masses, moments, wholeness = rows.swapaxes(0, 1)  # each (scans, rows)
    is_seen = np.array([_seen(each, rows_px + px) for each, px in zip(profiles, down_px, strict=True)])
    typical = abs(np.median(masses, axis=0))
    is_whole = (wholeness == 1) & (is_seen | (typical < MAX_FLANK_SHARE * typical.max()))
    is_used = (is_whole.mean(0) >= MIN_WHOLE_SCANS) & (is_seen.all(0) | is_whole.all(0))
    if typical[is_used].sum() <= MIN_WHOLE_MASS * typical.sum():
        return None
    for index in np.flatnonzero(~is_whole[:, is_used].all(1)).tolist():
        doubts.setdefault(index, "the specimen reaches the edge of the scan, or no empty space was found")

    masses = masses[:, is_used]
    moments = moments[:, is_used]
    centres_px = moments.sum(1) / (masses.sum(1) + 1e-300)
    spans_px = np.array([each.corners_px[:, 1] for each in profiles])
    centres_px = centres_px.clip(*spans_px.T)  # a blank scan has no centre
    reaches_px = np.array([each.reach_px for each in profiles]) - centres_px[:, None]
    half_px = np.ceil(max(abs(spans_px[0] - centres_px[0]).max(), abs(reaches_px).max()))
    corners_px = np.column_stack([first.corners_px[:, 0], centres_px[0] + [-half_px, half_px]])
    grid = grid_over(corners_px * pixel_m, pixel_m, corners_px[0] * pixel_m)

    is_fine = ~np.isin(np.arange(len(scans)), list(doubts))
    error_px = _error_px(masses[is_fine], moments[is_fine], angles_deg[is_fine]) if is_fine.any() else None
    warnings = []
    if error_px and error_px > MAX_ERROR_PX:
        message = f"The projections agree with one rigid specimen only to {error_px:.2g} pixels. {_CHECK}"
        warnings.append(RunWarning("alignment_unsure", message, error_px))
    figures = {"method": "mass", "axis_column": int(half_px)} | ({"error_px": error_px} if error_px else {})
    return Alignment(grid, np.column_stack([down_px, centres_px - centres_px[0]]), doubts, warnings, figures)


def _seen(profile: _Rows, rows_px: np.ndarray) -> np.ndarray:
    return (rows_px >= profile.corners_px[0, 0]) & (rows_px <= profile.corners_px[1, 0])


def _starts(
    scans: Sequence[Loader], angles_deg: np.ndarray, pixel_m: tuple[float, float], by_mass: Alignment | None
) -> list[Alignment]:
    if by_mass and not (by_mass.doubts or by_mass.warnings):
        return [by_mass]
    # One false match misplaces all scans after it, and then they were nearer where they were recorded.
    as_recorded = _amid_fields(scans, angles_deg, pixel_m, np.zeros((len(scans), 2)))
    return [_by_neighbours(scans, angles_deg, pixel_m), as_recorded, *filter(None, [by_mass])]


def align_projections(scans: Sequence[Loader], angles_deg: np.ndarray, device: torch.device) -> Alignment:
    # A scan's own cure may have changed its pixel.
    pixel_m = tuple(np.median([load().pixel_m for load in scans], 0).tolist())
    by_mass = _by_mass(scans, angles_deg, pixel_m)
    if why_no_volume(angles_deg):
        return by_mass or _by_neighbours(scans, angles_deg, pixel_m)

    agreement = refined(scans, angles_deg, _starts(scans, angles_deg, pixel_m, by_mass), device)
    alignment = agreement.alignment
    misfit = float(np.median(agreement.misfits))
    is_odd = agreement.misfits > max(ODD_MISFIT_RATIO * misfit, MAX_MISFIT)
    warnings = by_mass.warnings if by_mass else []
    if misfit > MAX_MISFIT:
        message = f"One volume leaves {misfit:.0%} of the projections' detail unexplained. {_CHECK}"
        warnings = [RunWarning("alignment_unsure", message, misfit)]
    return replace(
        alignment,
        doubts=dict.fromkeys(
            np.flatnonzero(is_odd).tolist(), "it does not match the others, and is left out of the volume"
        ),
        warnings=warnings,
        figures=alignment.figures | {"axis_column": alignment.grid.shape[1] // 2, "misfit": misfit},
    )
