"""Reads what goes with each image of an LED-array microscope: its LED and its exposure."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ptyrecon.data.positions import Recorded, read_recorded
from ptyrecon.data.references import find_named
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.design.data_keys import Data, ExposureSource
from ptyrecon.design.schema import Geometry
from ptyrecon.io.formats import read_whole
from ptyrecon.io.formats.base import StoredArray
from ptyrecon.io.tables.positions import read_column
from ptyrecon.io.tables.text import is_text
from ptyrecon.messages import InputError

KEY = "data.exposures"


def _in_any_number(data: Data, geometry: Geometry, file: ScanFile, images: StoredArray) -> Recorded:
    return read_recorded(data.model_copy(update={"unpaired": "drop"}), geometry, file, images)


def with_axes_settled(data: Data, geometry: Geometry, file: ScanFile) -> ScanFile:
    """A MATLAB array has its images along the last axis, unless the first fits the number of LEDs."""
    images = file.stated.frames
    if not (images and images.is_order_guessed):
        return file
    if len(_in_any_number(data, geometry, file, images).listed) == images.num_frames:
        return file
    return replace(file, stated=replace(file.stated, frames=images.reordered((2, 0, 1))))


def read_leds(data: Data, geometry: Geometry, file: ScanFile, images: StoredArray) -> Recorded:
    leds = _in_any_number(data, geometry, file, images)
    if leds.unit == "px":
        raise InputError("LEDs have no place in pixels. Give a length, such as mm.", "data.position_unit")
    if len(leds.listed) != images.num_frames and not (data.drops_unpaired or file.is_unfinished):
        is_grid = geometry.scan_step_m and not data.positions
        table = (data.positions and data.positions.file) or data.file
        raise InputError(
            f"{'the grid has' if is_grid else f'{table} lists'} {len(leds.listed)} LEDs, but {images.label} "
            f"has {images.num_frames} images. Give one LED for each image, in the order in which they were "
            "lit. If only the last LEDs or images are left over, set data.unpaired: drop.",
            "data.scan_shape" if is_grid else "data.positions",
        )
    if not leds.raster_shape:
        return leds
    return replace(leds, listed=leds.listed - leds.listed.mean(0))  # a grid's middle is on the axis


def led_table(data: Data) -> Path | None:
    """If the LEDs are listed as text."""
    return _text_file(data.positions.file if data.positions else None, "data.positions")


def _text_file(name: str | None, key: str) -> Path | None:
    return Path(name) if name and Path(name).is_file() and is_text(Path(name), key) else None


def _stored_exposures(source: ExposureSource, data: Data, file: ScanFile) -> tuple[np.ndarray, Path | str]:
    """And where they are. A bare name that the data file lacks is a column of the LEDs' table."""
    if source.file:
        table = _text_file(source.file, KEY)
    else:
        table = None if source.dataset and file.container.array(source.dataset) else led_table(data)
    if table:
        return read_column(table, source.column or source.dataset, KEY), table
    if source.column:
        raise InputError("only a text table has columns. Name its file, or an array.", f"{KEY}.column")
    stored = find_named(source, file, KEY)
    return read_whole(stored, KEY).real.astype(float).ravel(), stored.label


def read_exposures(data: Data, file: ScanFile, leds: Recorded, images: StoredArray) -> np.ndarray | None:
    """(input frames,)."""
    if data.exposures is None:
        return None
    if isinstance(data.exposures, ExposureSource):
        exposures, origin = _stored_exposures(data.exposures, data, file)
    else:
        exposures, origin = np.array(data.exposures), "the list"
    unusable = np.flatnonzero(~(np.isfinite(exposures) & (exposures > 0)))
    if len(unusable):
        raise InputError(
            f"exposure {unusable[0] + 1} of {len(exposures)} in {origin} is {exposures[unusable[0]]:g}. "
            "Give each a number above zero; data.skip leaves an image out.",
            KEY,
        )
    if origin == led_table(data):  # whose rows are LEDs, and may have no image
        return exposures[leds.by_frame]
    if len(exposures) != images.num_frames:
        raise InputError(
            f"{origin} has {len(exposures)} exposures, but {images.label} has {images.num_frames} images. "
            "Give one for each image.",
            KEY,
        )
    return exposures[: len(leds.by_frame)]
