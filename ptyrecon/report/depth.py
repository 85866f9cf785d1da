"""The report's pictures of an object with several slices: each slice, and sections along the beam."""

import math
from collections.abc import Iterator

import numpy as np

from ptyrecon.design.units import LENGTH, format_length
from ptyrecon.io.result import Reconstruction
from ptyrecon.report import panels
from ptyrecon.report.axis import Axis
from ptyrecon.report.colours import Scale
from ptyrecon.report.plot import Plot
from ptyrecon.report.tiles import image_tile, plot_tile

# Of all slices together. Beyond that they are thinned, so that the page stays small.
MAX_PIXELS = 2**22


def _slices_rad(result: Reconstruction, view: panels.ObjectView) -> np.ndarray:
    """(slices, y, x). A complex slice's offset is arbitrary, so any wrap is put far from its bulk."""
    slices_rad = view.cut(result.phase_rad)
    if result.is_unwrapped:
        return slices_rad
    waves = np.exp(1j * slices_rad)
    return np.angle(waves * waves[:, view.scanned].mean(1).conj()[:, None, None])


def slice_tiles(result: Reconstruction, view: panels.ObjectView) -> Iterator[str]:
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


def _telling_row(phase_rad: np.ndarray) -> int:
    """The one with most contrast in the middle half. In a crystal it runs through atoms."""
    start = len(phase_rad) // 4
    return start + int(phase_rad[start : len(phase_rad) - start].std(1).argmax())


def _in_own_unit(length_m: float) -> tuple[float, str]:
    unit = format_length(length_m).split()[1]
    return length_m / LENGTH.sizes[LENGTH.unit(unit)], unit


def section_tiles(result: Reconstruction, view: panels.ObjectView) -> Iterator[str]:
    """Depth has its own scale, as a slice is far thicker than a pixel is wide."""
    if len(result.phase_rad) == 1 or not result.slice_m:
        return
    slices_rad = _slices_rad(result, view)
    scale = Scale(view.limits(slices_rad))
    depth, depth_unit = _in_own_unit(len(slices_rad) * result.slice_m)
    views = (
        ("x", "y", view.framed(slices_rad), view.phase_rad, view.pixel_m),
        ("y", "x", view.framed(slices_rad).swapaxes(1, 2), view.phase_rad.T, view.pixel_m[::-1]),
    )
    for along, across, volume_rad, summed_rad, (row_m, column_m) in views:
        row = _telling_row(summed_rad)
        width, width_unit = _in_own_unit(summed_rad.shape[1] * column_m)
        plot = Plot(Axis(f"{along} ({width_unit})", (0, width)), Axis(f"depth z ({depth_unit})", (depth, 0)))
        plot.fill(scale.picture(volume_rad[:, row]))
        plot.add_colour_bar(scale)
        yield plot_tile(plot, f"{along}-z section at {across} = {format_length(row * row_m, 3)}: phase (rad)")
