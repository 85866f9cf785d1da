"""Planes through (points, 2) shifts over a scan, and how far they can be believed."""

import math
from itertools import combinations_with_replacement

import numpy as np
from scipy import special

# Tukey's biweight, which ignores tiles that lie this many standard deviations off the plane.
OUTLIER_SIGMAS = 4.7
ROBUST_STEPS = 10
RAYLEIGH_MEDIAN = np.sqrt(2 * np.log(2))  # of the distance, over the scatter along one axis
LEAST_SCATTER_PX = 1e-3
# A scan whose width is less than this share of its length is a line.
LINE_SHARE = 1e-3
# Points count less and less out to this many standard deviations from the scan's centre.
TAPER_RADIUS = 2.2
# A plane's error is about this many times what the terms beyond it suggest.
SPECIMEN_ERROR_FACTOR = 2.0


def span_px(shifts_px: np.ndarray) -> float:
    """Of (frames, 2) shifts: from edge to edge of the scan, along the detector's axis that has more."""
    return float(np.ptp(shifts_px, axis=0).max())


def scan_coordinates(positions_m: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """(frames, 2) uncorrelated coordinates, of zero mean and unit variance over `fitted`. A line has one."""
    offsets_m = positions_m - positions_m[fitted].mean(0)
    _, lengths_m, directions = np.linalg.svd(offsets_m[fitted], full_matrices=False)
    is_spanned = lengths_m > LINE_SHARE * lengths_m[0]
    return offsets_m @ directions[is_spanned].T / lengths_m[is_spanned] * math.sqrt(len(fitted))


def linear_part(shifts_px: np.ndarray, positions_m: np.ndarray, training: np.ndarray) -> np.ndarray:
    coordinates = scan_coordinates(positions_m, training)
    return coordinates @ (coordinates[training].T @ shifts_px[training] / len(training))


def robust_plane(coordinates: np.ndarray, shifts_px: np.ndarray) -> tuple[np.ndarray, float]:
    """The plane's (coordinates, 2) slopes, and the chance that scatter alone would give as much.

    Tiles in which a particle's edge deflects the whole beam are left out.
    """
    terms = np.column_stack([coordinates, np.ones(len(coordinates))])
    weights = np.ones((len(terms), 1))
    for _ in range(ROBUST_STEPS):
        plane = np.linalg.lstsq(terms * weights, shifts_px * weights, rcond=None)[0]
        distances_px = np.linalg.norm(shifts_px - terms @ plane, axis=1, keepdims=True)
        scatter_px = max(np.median(distances_px) / RAYLEIGH_MEDIAN, LEAST_SCATTER_PX)
        weights = (1 - (distances_px / (OUTLIER_SIGMAS * scatter_px)) ** 2).clip(min=0)
    slopes = plane[:-1]
    ratio = np.square(coordinates @ slopes * weights).sum() / slopes.size / scatter_px**2
    return slopes, float(special.fdtrc(slopes.size, shifts_px.size - plane.size, ratio))


def tapered_plane(coordinates: np.ndarray, shifts_px: np.ndarray) -> tuple[np.ndarray, float]:
    """The (coordinates, 2) slopes, and their error from edge to edge.

    A taper keeps the atoms at the scan's rim from tilting the plane. What the specimen adds to the plane is
    judged by what it adds to the terms of second and third order, which no steady drift has.
    """
    taper = (1 - np.square(coordinates).sum(1, keepdims=True) / TAPER_RADIUS**2).clip(min=0)
    products = [
        np.prod(factors, axis=0)
        for order in (2, 3)
        for factors in combinations_with_replacement(coordinates.T, order)
    ]
    plane = np.column_stack([coordinates, np.ones(len(coordinates))]) * taper
    orthonormal, _ = np.linalg.qr(np.column_stack([plane, np.transpose(products) * taper]))
    beyond_px = (orthonormal.T @ (shifts_px * taper))[plane.shape[1] :]
    slope_variance = np.square(beyond_px).mean() / np.square(coordinates * taper).sum(0).mean()
    error_px = SPECIMEN_ERROR_FACTOR * math.sqrt(slope_variance) * np.ptp(coordinates, axis=0).min()
    return np.linalg.lstsq(plane, shifts_px * taper, rcond=None)[0][:-1], float(error_px)
