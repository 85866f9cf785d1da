"""What `inspect` draws of an LED-array microscope's images."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.patches import Circle

from ptyrecon.data.source import ScanSource
from ptyrecon.inspection.led_sets import Brightness
from ptyrecon.report.object_view import spanning
from ptyrecon.report.plots import add_colour_bar, figure_of, save_png, show_image, use_log_scale

MAX_SHOWN_SIDE_PX = 1024


def _draw_leds(axes: Axes, source: ScanSource, levels: np.ndarray) -> None:
    microscope = source.optics.microscope
    assert microscope
    y_mm, x_mm = 1e3 * microscope.leds_m(source.input_positions_m).T
    shown = axes.scatter(x_mm, y_mm, c=levels[: len(x_mm)], norm=LogNorm())
    edge_mm = 1e3 * microscope.height_m * np.tan(np.arcsin(microscope.numerical_aperture))
    axes.add_patch(Circle(tuple(1e3 * np.flip(microscope.off_axis_m)), edge_mm, fill=False, color="red"))
    axes.set(title="LEDs; the circle is the aperture", xlabel="x (mm)", ylabel="y (mm)", aspect=1)
    axes.invert_yaxis()
    add_colour_bar(axes, shown, "the image's mean")


def write_led_picture(brightness: Brightness, source: ScanSource | None, path: Path) -> None:
    """`source` is there once the design is whole."""
    levels = brightness.levels.clip(min=1e-6 * brightness.levels.max() or 1)
    by_level = np.argsort(-levels)
    dark = by_level[min(2 * brightness.is_bright.sum(), len(levels) - 1)]  # clear of the aperture's edge
    with figure_of(1600, 420) as figure:
        margins = {"left": 0.01, "right": 0.94, "bottom": 0.13, "top": 0.92, "wspace": 0.45}
        *pictures, curve, board = figure.subplots(1, 4, gridspec_kw=margins)
        for axes, place, title in zip(pictures, (by_level[0], dark), ("Bright", "Dark"), strict=True):
            image = brightness.image(place)
            step = -(-max(image.shape) // MAX_SHOWN_SIDE_PX)
            image = image[::step, ::step]
            shown = show_image(axes, image, None, f"{title} field: image {place}")
            shown.set_clim(spanning(image))
            add_colour_bar(axes, shown)
        curve.plot(levels, ".")
        use_log_scale(curve)
        curve.set(title="Each image's mean, as stored", xlabel="image")
        if source:
            _draw_leds(board, source, levels)
        else:
            board.axis("off")
        save_png(figure, path)
