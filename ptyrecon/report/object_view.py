"""The part of a result that pictures show."""

import math

import numpy as np

from ptyrecon.io.projection import REFERENCE_TEXTS, Projection
from ptyrecon.io.result import Reconstruction

MAX_SIDE_PX = 1200


def spanning(values: np.ndarray) -> tuple[float, float]:
    """The limits of a colour scale, which a few stray values do not stretch."""
    low, high = np.nanpercentile(values, [0.2, 99.8]).tolist()
    return low, high


class ObjectView:
    """The projection, cropped to what was scanned and thinned to a size worth drawing."""

    def __init__(self, projection: Projection) -> None:
        rows, columns = projection.box
        stride = math.ceil(max(rows.stop - rows.start, columns.stop - columns.start) / MAX_SIDE_PX)
        self._shown = np.s_[..., rows.start : rows.stop : stride, columns.start : columns.stop : stride]
        self.pixel_m = (projection.pixel_m[0] * stride, projection.pixel_m[1] * stride)
        self.scanned = self.cut(projection.scanned)
        self.empty = self.cut(projection.empty)
        self.phase_rad = self.cut(projection.phase_rad)
        self.amplitude = self.cut(projection.amplitude)
        self.reference_text = REFERENCE_TEXTS[projection.reference]

    @classmethod
    def of(cls, result: Reconstruction) -> "ObjectView":
        assert result.projection
        return cls(result.projection)

    def cut(self, images: np.ndarray) -> np.ndarray:
        """The same pixels of (..., y, x) images on the object's grid."""
        return images[self._shown]

    def framed(self, image: np.ndarray) -> np.ndarray:
        return np.where(self.scanned, image, np.nan)

    def limits(self, images: np.ndarray) -> tuple[float, float]:
        return spanning(images[..., self.scanned])
