"""Tells an LED-array microscope's images from diffraction patterns, and drafts and describes them."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from ptyrecon.data.source import ScanSource
from ptyrecon.design.schema import Geometry
from ptyrecon.design.units import format_length
from ptyrecon.inspection.draft import CHECK, Draft
from ptyrecon.io.formats import reading
from ptyrecon.io.formats.base import StoredArray
from ptyrecon.io.layouts.axes import shows_a_beam
from ptyrecon.io.layouts.base import Stated

SAMPLED_IMAGES = 256
# A bright-field image is so many times brighter than most, even over a camera's pedestal.
MIN_CONTRAST = 4.0
# Between the quartiles. Dark-field images fade by more than this as their angle grows.
MAX_STEADY_SPREAD = 1.5


@dataclass(frozen=True)
class Brightness:
    """Of the images as they are stored."""

    images: StoredArray
    indices: np.ndarray  # ascending
    levels: np.ndarray  # each one's mean

    @classmethod
    def of(cls, images: StoredArray, most: int) -> "Brightness":
        indices = np.linspace(0, images.num_frames - 1, min(most, images.num_frames)).round().astype(int)
        levels = np.zeros(len(indices))
        with reading(images.label, "data.frames"):
            for found, block in images.read_blocks(indices):
                finite = np.nan_to_num(block, posinf=0, neginf=0)
                is_recorded = finite.min((1, 2)) < finite.max((1, 2))  # a lost frame is all markers
                levels[np.searchsorted(indices, found)] = finite.mean((1, 2), dtype=float) * is_recorded
        return cls(images, indices, levels)

    @property
    def is_bright(self) -> np.ndarray:
        """An LED at the aperture's edge gives half the light."""
        return self.levels > (self.levels.max() + self.levels.min()) / 2

    def image(self, place: int | np.intp) -> np.ndarray:
        with reading(self.images.label, "data.frames"):
            (image,) = self.images.read_frames(self.indices[place : place + 1])
        return np.nan_to_num(image.astype(float), posinf=0, neginf=0)

    def suggests_leds(self) -> bool:
        """A few images are filled with light. The rest are dim, and no steady beam, as between bursts."""
        low, usual, high = np.percentile(self.levels, [25, 50, 75])
        if self.levels.max() <= MIN_CONTRAST * abs(usual) or self.is_bright.sum() < 2:
            return False
        is_steady = high < MAX_STEADY_SPREAD * low
        if is_steady and shows_a_beam(self.image(abs(self.levels - usual).argmin())):
            return False
        return not shows_a_beam(self.image(self.levels.argmax()))


def _ask_for_leds(draft: Draft, stated: Stated, geometry: Geometry, brightness: Brightness) -> None:
    if "data.positions" in draft.entries or stated.positions:
        return
    if not (geometry.scan_step_m or "data.scan_shape" in draft.entries):
        table = "a table of the LEDs, headed such as y (mm),x (mm)"
        draft.ask("data.positions", f"{table}; or data.scan_shape with their pitch in geometry.scan_step")
        return
    if not geometry.scan_step_m:
        draft.ask("geometry.scan_step", "the LEDs' pitch, such as 4 mm")
    images = brightness.images
    side = math.isqrt(images.num_frames)
    if len(images.shape) == 3 and not stated.scan_shape:
        if side**2 == images.num_frames:
            draft.suggest(
                "data.scan_shape", [side, side], f"{CHECK}: not stated, but the images make a square"
            )
        draft.ask("data.scan_shape", "the grid's [rows, columns] of LEDs")
    if brightness.is_bright[0]:
        draft.suggest("data.scan_order", "spiral", f"{CHECK}: the first image is bright")
    else:
        draft.suggest("data.scan_order", "raster", f"{CHECK}: or zigzag")
    axes = "along the images' own axes; or a mirror image or turn, such as [x, -y]"
    draft.suggest("data.position_axes", ["y", "x"], f"{CHECK}: {axes}")


def draft_microscope(draft: Draft, stated: Stated, geometry: Geometry, brightness: Brightness) -> None:
    reason = f"{CHECK}: a few images are filled with light, and most are dim"
    draft.suggest("geometry.propagation", "fourier", "" if geometry.propagation == "fourier" else reason)
    needed = {
        "wavelength": (geometry.wavelength_m or geometry.energy_ev, "the LEDs', such as 520 nm"),
        "numerical_aperture": (geometry.numerical_aperture, "the objective's, such as 0.1"),
        "image_pixel": (
            geometry.image_pixel_m or (geometry.detector_pixel_m and geometry.magnification),
            "the camera's pixel on the specimen, such as 1.6 um; or detector_pixel with magnification",
        ),
        "distance": (geometry.distance_m, "from the LEDs to the specimen, such as 90 mm"),
    }
    for key, (value, comment) in needed.items():
        if not value:
            draft.ask(f"geometry.{key}", comment)
    _ask_for_leds(draft, stated, geometry, brightness)
    if not {"model.probe.file", "model.probe.dataset"} & draft.entries.keys():
        draft.suggest(
            "model.probe.defocus", "auto", "or a length, positive if the focus is beyond the specimen"
        )


def microscope_facts(source: ScanSource) -> dict[str, str]:
    microscope = source.optics.microscope
    assert microscope
    positions_per_m = source.positions_m
    extent_m = np.ptp(microscope.leds_m(positions_per_m), axis=0)
    field_m = np.multiply(source.optics.frame_shape, microscope.image_pixel_m)
    radii_per_m = np.linalg.norm(positions_per_m, axis=1)
    reach_per_m = radii_per_m.max() + microscope.cutoff_per_m
    # The pupils lie furthest apart on the axis. Two unit discs, 2 cos(t) apart, share 2t - sin(2t).
    distinct = np.unique(positions_per_m, axis=0)
    step_per_m = KDTree(distinct).query(positions_per_m[radii_per_m.argmin()], k=2)[0][1]
    angle_rad = 2 * math.acos(min(1, step_per_m / (2 * microscope.cutoff_per_m)))
    return {
        "field of view": " x ".join(format_length(side_m, 3) for side_m in field_m),
        "LEDs": f"{len(positions_per_m)} over {' x '.join(format_length(side_m, 3) for side_m in extent_m)}, "
        f"of which {microscope.is_bright_field(positions_per_m).sum()} shine into the objective",
        "synthetic NA": f"{reach_per_m * microscope.wavelength_m:.2f}",
        "overlap": f"{(angle_rad - math.sin(angle_rad)) / math.pi:.0%} of the area of neighbouring pupils",
        "resolution": f"at best a period of {format_length(1 / reach_per_m, 2)}; "
        f"{format_length(1 / microscope.cutoff_per_m, 2)} under one LED",
    }


def misplaced_leds(source: ScanSource, brightness: Brightness) -> list[str]:
    """The commonest slip is the LEDs' order."""
    assert source.optics.microscope
    positions_per_m = source.input_positions_m
    is_inside = source.optics.microscope.is_bright_field(positions_per_m)
    levels = brightness.levels[: len(positions_per_m)]
    brightest = np.argsort(-levels / (1 if source.exposures is None else source.exposures))[: is_inside.sum()]
    if is_inside[brightest].mean() >= 0.5:
        return []
    return [
        "the brightest images are not those of the LEDs that shine into the objective. Check their order."
    ]
