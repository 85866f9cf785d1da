"""The part of the object that the scan has seen well."""

import numpy as np

DIRECTIONS = 48


def scanned_region(
    positions_px: np.ndarray, shape: tuple[int, ...], scale: float, margin_px: float
) -> np.ndarray:
    """(y, x) bool: inside the scan's convex outline, scaled about its centre and then widened."""
    centre = positions_px.mean(0)
    offsets = scale * (positions_px - centre)
    # Bounds in many directions, unlike a convex hull, also serve a scan that is a line or a point.
    angles = np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False)
    cosines = np.cos(angles)
    sines = np.sin(angles)
    bounds = np.array([(offsets @ direction).max() for direction in zip(cosines, sines, strict=True)])
    along_y = (np.arange(shape[0])[:, None] - centre[0]) * cosines
    is_right_edge = sines >= 0

    # Each bound cuts each row once. Bisection finds the first column after that cut.
    cuts = np.zeros(along_y.shape, int)  # (y, directions)
    for step in 2 ** np.arange(int(shape[1]).bit_length())[::-1]:
        is_within = along_y + (cuts + step - 1 - centre[1]) * sines <= bounds + margin_px
        cuts += step * (is_within == is_right_edge)
    starts = cuts[:, ~is_right_edge].max(1, keepdims=True)
    stops = cuts[:, is_right_edge].min(1, keepdims=True)
    columns = np.arange(shape[1])
    return (columns >= starts) & (columns < stops)


def mean_step(positions: np.ndarray) -> float:
    """The side of the square that each position has to itself, in the positions' unit."""
    spreads = np.linalg.eigvalsh(np.cov(positions.T, bias=True)).clip(min=0)
    along_line = np.sqrt(12 * spreads[1]) / len(positions)
    return float(max(np.sqrt(12 * np.sqrt(spreads.prod()) / len(positions)), along_line))
