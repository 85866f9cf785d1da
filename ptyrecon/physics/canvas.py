"""The grid of object pixels under a scan."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ptyrecon.design.units import format_length
from ptyrecon.messages import InputError
from ptyrecon.physics.optics import Optics

MARGIN_PX = 2
# Refined positions get more room: a share of the window, or of the scan if that is more.
ROOM_OF_WINDOW = 0.14
ROOM_OF_SCAN = 0.03
ROOM_TO_SCALE = 0.07
MAX_OBJECT_PIXELS = 2**30


@dataclass(frozen=True)
class Canvas:
    shape: tuple[int, int]
    pixel_m: tuple[float, float]
    origin_m: tuple[float, float]  # the position of pixel [0, 0]
    window: tuple[int, int]  # the part that one frame sees

    @property
    def zero_px(self) -> tuple[int, int]:
        """The pixel at the position (0, 0)."""
        return round(-self.origin_m[0] / self.pixel_m[0]), round(-self.origin_m[1] / self.pixel_m[1])

    def locate(self, positions_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pixel under each window's corner, and the remaining shift in pixels; both (frames, 2)."""
        centres_px = (positions_m - self.origin_m) / self.pixel_m
        nearest = np.rint(centres_px)
        return nearest.astype(np.int64) - np.array(self.window) // 2, centres_px - nearest

    def scanned_area_px(self, positions_m: np.ndarray) -> float:
        """About how many pixels the scan lights: those of an even rectangle with the same spread."""
        spread_px2 = np.cov((positions_m / self.pixel_m).T, bias=True) + np.diag(np.square(self.window)) / 200
        return 12 * math.sqrt(np.linalg.det(spread_px2))

    def widened(self, room_px: int) -> "Canvas":
        height, width = self.shape
        top_m, left_m = np.subtract(self.origin_m, room_px * np.array(self.pixel_m))
        return replace(
            self, shape=(height + 2 * room_px, width + 2 * room_px), origin_m=(float(top_m), float(left_m))
        )

    def room_to_refine_px(self, scales: bool = False) -> int:
        """`scales` says that the whole scan may grow, as it does where the pixel's size is refined."""
        scan_px = max(np.subtract(self.shape, self.window))
        share = ROOM_TO_SCALE if scales else ROOM_OF_SCAN
        return math.ceil(max(ROOM_OF_WINDOW * max(self.window), share * scan_px))


def canvas_around(positions_m: np.ndarray, optics: Optics) -> Canvas:
    """The smallest that holds every window."""
    window = np.array(optics.window)
    height, width = np.ceil(np.ptp(positions_m, axis=0) / optics.pixel_m) + window + 2 * MARGIN_PX
    top_m, left_m = positions_m.min(0) - (window // 2 + MARGIN_PX) * optics.pixel_m
    return Canvas((int(height), int(width)), optics.pixel_m, (float(top_m), float(left_m)), optics.window)


def canvas_for(positions_m: np.ndarray, optics: Optics, slices: int, key: str, count: int = 0) -> Canvas:
    """The same, if the scan is plausible. Otherwise `key` is blamed.

    `count` is the number of frames, where the positions are only the scan's corners.
    """
    count = count or len(positions_m)
    window = np.array(optics.window)
    pixel_m = np.array(optics.pixel_m)
    extent_m = np.ptp(positions_m, axis=0)
    extent_px = extent_m / pixel_m
    shape = np.ceil(extent_px) + window + 2 * MARGIN_PX
    # Even laid edge to edge along a diagonal, the windows would not reach that far.
    is_disjoint = (extent_px > window * count).any() or (math.prod(extent_px / window) > 16 * count)
    faults = {
        "the frames could not overlap": is_disjoint,
        "the probe would hardly move": count > 1 and extent_px.max() < 1,
        f"the object would exceed the limit of {MAX_OBJECT_PIXELS} pixels": (
            slices * math.prod(shape) > MAX_OBJECT_PIXELS
        ),
    }
    for fault, applies in faults.items():
        if applies:
            raise InputError(
                f"the scan spans {' x '.join(map(format_length, extent_m))}, which is {extent_px[0]:.4g} x "
                f"{extent_px[1]:.4g} object pixels of {optics.describe_pixel()}, so {fault}. "
                "Check this unit and those of the geometry.",
                key,
            )
    return canvas_around(positions_m, optics)
