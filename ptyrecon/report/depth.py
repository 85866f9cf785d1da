"""The report's pictures of an object with several slices: each slice, and sections along the beam."""

import math
from collections.abc import Iterator

import numpy as np
from PIL import Image

from ptyrecon.design.units import format_length
from ptyrecon.io.result import Reconstruction
from ptyrecon.report.object_view import ObjectView
from ptyrecon.report.tiles import address_of, coloured, framed, image_tile, legend, scale_bar, tile

# Of all slices together. Beyond that they are thinned, so that the page stays small.
MAX_PIXELS = 2**21


def _slices_rad(result: Reconstruction, view: ObjectView) -> np.ndarray:
    """(slices, y, x). A complex slice's offset is arbitrary, so any wrap is put far from its bulk."""
    slices_rad = view.cut(result.phase_rad)
    if result.is_unwrapped:
        return slices_rad
    waves = np.exp(1j * slices_rad)
    return np.angle(waves * waves[:, view.scanned].mean(1).conj()[:, None, None])


def slice_tiles(result: Reconstruction, view: ObjectView) -> Iterator[str]:
    if len(result.phase_rad) == 1:
        return
    slices_rad = _slices_rad(result, view)
    limits = view.limits(slices_rad)
    stride = math.ceil(math.sqrt(slices_rad.size / MAX_PIXELS))
    pixel_m = (view.pixel_m[0] * stride, view.pixel_m[1] * stride)
    for index, layer in enumerate(slices_rad):
        depth = f", at {format_length((index + 0.5) * result.slice_m, 3)}" if result.slice_m else ""
        title = f"Slice {index + 1}{depth}: phase (rad)"
        yield image_tile(view.framed(layer)[::stride, ::stride], title, limits, pixel_m)


def _section(result: Reconstruction, view: ObjectView, axis: int) -> str:
    """A slider moves the line along this axis. All sections are one picture, of which one part shows."""
    assert result.slice_m
    slices_rad = _slices_rad(result, view)
    limits = view.limits(slices_rad)
    stride = math.ceil(slices_rad.size / MAX_PIXELS)
    # (lines, slices, pixels)
    sections_rad = np.moveaxis(view.framed(slices_rad), 1 + axis, 0)[stride // 2 :: stride]
    lines = len(sections_rad)
    # It starts where the slices differ most, as at a buried feature, and away from the scan's noisy rim.
    rim = lines // 8
    differences = np.nan_to_num(np.ptp(sections_rad, axis=1))
    first = rim + int(differences[rim : lines - rim].max(1).argmax())

    title = f"{'xy'[axis]}-z section along the line: phase (rad)"
    marker = f'<i class="line {("level", "upright")[axis]}"></i>'
    summed = coloured(view.framed(view.phase_rad), view.limits(view.phase_rad))
    picture = Image.fromarray(coloured(sections_rad.reshape(-1, sections_rad.shape[2]), limits))
    width_m = sections_rad.shape[2] * view.pixel_m[1 - axis]
    thickness = format_length(len(slices_rad) * result.slice_m, 3)
    parts = (
        f'<div style="--at:{first};--lines:{lines}">',
        framed(summed, title, view.pixel_m, marker),
        f'<input type="range" aria-label="The line of the section" max="{lines - 1}" value="{first}" ',
        'autocomplete="off" oninput="this.parentNode.style.setProperty(\'--at\',this.value)">',
        f'<div class="frame section" style="background-image:url({address_of(picture)})">',
        f"{scale_bar(width_m)}</div>{legend(limits)}",
        f"<small>Depth runs from 0 at the top to {thickness}, on a scale of its own.</small></div>",
    )
    return tile(title, "".join(parts))


def section_tiles(result: Reconstruction, view: ObjectView) -> Iterator[str]:
    if len(result.phase_rad) > 1 and result.slice_m:
        yield from (_section(result, view, axis) for axis in (0, 1))
