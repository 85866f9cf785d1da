"""Divides a microscope's field of view into tiles, over each of which the pupil and the LEDs' angles hold."""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ptyrecon.data.geometry import derive_optics
from ptyrecon.data.leds import imaging_optics, spectrum_canvas
from ptyrecon.data.source import ScanSource
from ptyrecon.design.schema import DesignValues
from ptyrecon.physics.microscope import Microscope

# In the objective's λ/NA.
SIDE_RESOLUTIONS = 44
OVERLAP_RESOLUTIONS = 10
# Across a tile, an LED's angle may change by so many pixels of the tile's spectrum.
MAX_ANGLE_CHANGE_PX = 2
SIDE_MULTIPLE_PX = 16
LEAST_SIDE_PX = 48
WHOLE_UP_TO_TILES = 1.5  # a field no wider than this is not divided


@dataclass(frozen=True)
class Tiling:
    """In pixels of the cleaned images."""

    shape: tuple[int, int]  # of a tile
    tops: tuple[int, ...]
    lefts: tuple[int, ...]

    @classmethod
    def of(cls, field: ScanSource, side_px: int | None) -> "Tiling":
        microscope = field.optics.microscope
        assert microscope
        pixel_m = max(microscope.image_pixel_m)
        resolution_px = 1 / (microscope.cutoff_per_m * pixel_m)
        flat_px = math.sqrt(MAX_ANGLE_CHANGE_PX * microscope.wavelength_m * microscope.height_m) / pixel_m
        multiples = round(min(SIDE_RESOLUTIONS * resolution_px, flat_px) / SIDE_MULTIPLE_PX)
        default_px = max(LEAST_SIDE_PX, SIDE_MULTIPLE_PX * multiples)
        whole_px = side_px or WHOLE_UP_TO_TILES * default_px
        side_px = side_px or default_px
        stride_px = side_px - min(OVERLAP_RESOLUTIONS * resolution_px, side_px / 3)
        height, width = (whole if whole <= whole_px else side_px for whole in field.optics.frame_shape)
        tops, lefts = (
            np.linspace(0, whole - side, 1 + math.ceil((whole - side) / stride_px)).round().astype(int)
            for whole, side in zip(field.optics.frame_shape, (height, width), strict=True)
        )
        return cls((height, width), tuple(tops.tolist()), tuple(lefts.tolist()))

    @property
    def corners(self) -> list[tuple[int, int]]:
        """Row by row."""
        return list(product(self.tops, self.lefts))

    @property
    def pilot_corner(self) -> tuple[int, int]:
        return self.tops[-1] // 2, self.lefts[-1] // 2


def tile_of(field: ScanSource, corner: tuple[int, int], design: DesignValues) -> ScanSource:
    """The same LEDs, as seen from the tile's middle."""
    cleaning = field.cleaning
    shape = Tiling.of(field, design.tile_size).shape
    offset_px = np.add(corner, np.array(shape) // 2) - np.array(cleaning.frame_shape) // 2
    middle_y, middle_x = (cleaning.center + offset_px * cleaning.binning).tolist()
    crop = (shape[0] * cleaning.binning, shape[1] * cleaning.binning)
    cleaning = replace(cleaning, center=(middle_y, middle_x), crop=crop)
    as_recorded = derive_optics(field.geometry, cleaning.recorded_shape)
    optics = imaging_optics(as_recorded, cleaning, design.model.detector)
    assert optics.microscope
    tile = replace(field, cleaning=cleaning, optics=optics, field=field)
    return with_leds(tile, optics.microscope, field.input_leds_m)


def with_leds(source: ScanSource, microscope: Microscope, leds_m: np.ndarray) -> ScanSource:
    """`leds_m` is (input frames, 2)."""
    optics = replace(source.optics, microscope=microscope)
    source = replace(source, optics=optics, input_positions_m=microscope.positions_per_m(leds_m))
    return replace(source, canvas=spectrum_canvas(source.positions_m, optics, "data.positions"))


def with_pilot(field: ScanSource, design: DesignValues) -> ScanSource:
    """The field itself if it is small. Otherwise the tile in its middle, which a run fits first."""
    tiling = Tiling.of(field, design.tile_size)
    if len(tiling.corners) == 1:
        return field
    return tile_of(field, tiling.pilot_corner, design)
