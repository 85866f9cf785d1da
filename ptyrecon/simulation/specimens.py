"""Test patterns: (y, x) maps of how much matter there is, from 0 to 1."""

import numpy as np
from scipy import ndimage

SPOKES = 16
GRAIN_SIZE_PX = 3.0
EDGE_BLUR_PX = 0.7
# Each one's (y, z, x) and its radius, over that of the first, and the density that it adds.
BALLS = (
    ((0, 0, 0), 1, 0.8),
    ((0, 0, 0.5), 0.28, 0.6),
    ((0, 0.45, -0.3), 0.22, -0.8),
    ((0, -0.5, -0.3), 0.15, 0.8),
    ((-0.55, 0, -0.25), 0.2, -0.8),
    ((0.55, 0.25, 0), 0.2, 0.7),
    ((-0.45, -0.45, 0), 0.14, 0.8),
)


def star(shape: tuple[int, int], radius_px: float) -> np.ndarray:
    """A Siemens star with a letter F at its upper left, which shows whether an image is upright."""
    y, x = np.indices(shape) - np.array(shape)[:, None, None] // 2
    spokes = (np.sin(SPOKES * np.arctan2(y, x)) > 0) & (np.hypot(y, x) < radius_px)
    row, column = np.floor((np.array([y, x]) / radius_px + 0.98) / 0.06)
    stem = (column == 0) & (row >= 0) & (row <= 4)
    arms = (column >= 0) & (((row == 0) & (column <= 3)) | ((row == 2) & (column <= 2)))
    return ndimage.gaussian_filter((spokes | stem | arms).astype(float), EDGE_BLUR_PX)


def grains(shape: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """Irregular islands of two densities."""
    field = ndimage.gaussian_filter(random.standard_normal(shape), GRAIN_SIZE_PX)
    return ndimage.gaussian_filter(np.digitize(field / field.std(), [0.2, 1.0]) / 2, EDGE_BLUR_PX)


def balls(shape: tuple[int, int], radius_px: float, angle_rad: float) -> np.ndarray:
    """A ball with dense and hollow inclusions, turned about the vertical."""
    y, x = (np.indices(shape) - np.array(shape)[:, None, None] // 2) / radius_px
    chords = np.zeros(shape)
    for (at_y, at_z, at_x), radius, density in BALLS:
        across = x - at_x * np.cos(angle_rad) - at_z * np.sin(angle_rad)
        chords += density * np.sqrt((radius**2 - (y - at_y) ** 2 - across**2).clip(min=0))
    return ndimage.gaussian_filter(chords, EDGE_BLUR_PX)
