"""Planes through images, and smoothing that respects a mask."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage


class Plane(NamedTuple):
    at_origin: float
    slope_y: float
    slope_x: float

    @classmethod
    def through(cls, image: np.ndarray, where: np.ndarray) -> "Plane":
        """By least squares, through the pixels `where`. It is level where they leave it open."""
        weights = where.astype(float)
        total = weights.sum()
        centre_y = weights.sum(1) @ np.arange(image.shape[0]) / total
        centre_x = weights.sum(0) @ np.arange(image.shape[1]) / total
        y = np.arange(image.shape[0]) - centre_y
        x = np.arange(image.shape[1]) - centre_x
        values = weights * image
        mixed = y @ weights @ x
        normal = np.array([[weights.sum(1) @ y**2, mixed], [mixed, weights.sum(0) @ x**2]])
        slope_y, slope_x = np.linalg.pinv(normal, 1e-9) @ [values.sum(1) @ y, values.sum(0) @ x]
        return cls(values.sum() / total - slope_y * centre_y - slope_x * centre_x, slope_y, slope_x)

    def at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.at_origin + self.slope_y * rows[:, None] + self.slope_x * columns


def plane_through(image: np.ndarray, where: np.ndarray) -> np.ndarray:
    """(y, x): `Plane.through` on the image's own pixels."""
    return Plane.through(image, where).at(np.arange(image.shape[0]), np.arange(image.shape[1]))


def smoothed_within(image: np.ndarray, where: np.ndarray, sigma_px: float) -> np.ndarray:
    """Pixels that are not `where` have no say."""
    weights = ndimage.gaussian_filter(where.astype(float), sigma_px)
    return ndimage.gaussian_filter(where * image, sigma_px) / weights.clip(min=1e-9)
