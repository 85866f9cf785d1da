"""The part of the object that the scan has seen well."""

import numpy as np


def scanned_region(
    positions_px: np.ndarray, shape: tuple[int, ...], scale: float, margin_px: float
) -> np.ndarray:
    """(y, x) bool: inside the scan's convex outline, scaled about its centre and then widened."""
    centre = positions_px.mean(0)
    offsets = scale * (positions_px - centre)
    y = np.arange(shape[0])[:, None] - centre[0]
    x = np.arange(shape[1]) - centre[1]
    inside = np.ones(shape, bool)
    # Bounds in many directions, unlike a convex hull, also serve a scan that is a line or a point.
    for angle in np.linspace(0, 2 * np.pi, 48, endpoint=False):
        inside &= (
            y * np.cos(angle) + x * np.sin(angle)
            <= (offsets @ [np.cos(angle), np.sin(angle)]).max() + margin_px
        )
    return inside


def mean_step(positions: np.ndarray) -> float:
    """The side of the square that each position has to itself, in the positions' unit."""
    spreads = np.linalg.eigvalsh(np.cov(positions.T, bias=True)).clip(min=0)
    along_line = np.sqrt(12 * spreads[1]) / len(positions)
    return float(max(np.sqrt(12 * np.sqrt(spreads.prod()) / len(positions)), along_line))
