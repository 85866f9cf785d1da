"""Planes through images, and smoothing that respects a mask."""

import numpy as np
from scipy import ndimage


def plane_through(image: np.ndarray, where: np.ndarray) -> np.ndarray:
    """(y, x): the least-squares plane through the pixels `where`. It is level where they leave it open."""
    weights = where.astype(float)
    total = weights.sum()
    y = np.arange(image.shape[0]) - weights.sum(1) @ np.arange(image.shape[0]) / total
    x = np.arange(image.shape[1]) - weights.sum(0) @ np.arange(image.shape[1]) / total
    values = weights * image
    mixed = y @ weights @ x
    normal = np.array([[weights.sum(1) @ y**2, mixed], [mixed, weights.sum(0) @ x**2]])
    slope_y, slope_x = np.linalg.pinv(normal, 1e-9) @ [values.sum(1) @ y, values.sum(0) @ x]
    return values.sum() / total + slope_y * y[:, None] + slope_x * x


def smoothed_within(image: np.ndarray, where: np.ndarray, sigma_px: float) -> np.ndarray:
    """Pixels that are not `where` have no say."""
    weights = ndimage.gaussian_filter(where.astype(float), sigma_px)
    return ndimage.gaussian_filter(where * image, sigma_px) / weights.clip(min=1e-9)
