"""Pictures as pieces of HTML that need no other file."""

import base64
import io
import math
from collections.abc import Callable
from functools import cache
from html import escape

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LogNorm, Normalize, to_hex
from PIL import Image

from ptyrecon.design.units import format_length
from ptyrecon.report.plots import BLANK, figure_of, save_png, scale_bar_m, wave_colours

MAX_SIDE_PX = 700
PLOT_PX = (520, 420)


@cache
def _palette(name: str) -> Colormap:
    return colormaps[name].with_extremes(bad=BLANK)


def coloured(
    image: np.ndarray, limits: tuple[float, float], palette: str = "gray", is_log: bool = False
) -> np.ndarray:
    """(y, x, 3) bytes."""
    norm = LogNorm(*limits) if is_log else Normalize(*limits)
    shares = norm(image.clip(*limits).astype(np.float32))
    return _palette(palette)(shares, bytes=True)[..., :3]


def _as_address(png: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def address_of(picture: Image.Image) -> str:
    png = io.BytesIO()
    picture.save(png, "png", compress_level=1)
    return _as_address(png)


def scale_bar(width_m: float) -> str:
    bar_m = scale_bar_m(width_m)
    return (
        f'<span class="bar" style="width:{100 * bar_m / width_m:.2f}%"><b>{format_length(bar_m)}</b></span>'
    )


def legend(limits: tuple[float, float], palette: str = "gray") -> str:
    stops = ",".join(map(to_hex, _palette(palette)(np.linspace(0, 1, 11))))
    bar = f'<i style="background:linear-gradient(90deg,{stops})"></i>'
    return f'<div class="legend">{limits[0]:.3g}{bar}{limits[1]:.3g}</div>'


def framed(colours: np.ndarray, title: str, pixel_m: tuple[float, float] | None, inside: str = "") -> str:
    """(y, x, 3) bytes in their true proportions, with a scale bar if they have a pixel."""
    height, width = np.multiply(colours.shape[:2], pixel_m or 1)
    picture = Image.fromarray(colours).reduce(math.ceil(max(colours.shape) / MAX_SIDE_PX))
    style = f"aspect-ratio:{width / height:.4f};image-rendering:pixelated"
    image = f'<img alt="{escape(title)}" src="{address_of(picture)}" style="{style}">'
    return f'<div class="frame">{image}{scale_bar(width) if pixel_m else ""}{inside}</div>'


def tile(title: str, body: str) -> str:
    return f"<figure><figcaption>{escape(title)}</figcaption>{body}</figure>"


def wave_tile(wave: np.ndarray, title: str, pixel_m: tuple[float, float] | None) -> str:
    return tile(title, framed((255 * wave_colours(wave)).round().astype(np.uint8), title, pixel_m))


def image_tile(
    image: np.ndarray,
    title: str,
    limits: tuple[float, float],
    pixel_m: tuple[float, float] | None = None,
    palette: str = "gray",
    is_log: bool = False,
) -> str:
    return tile(
        title, framed(coloured(image, limits, palette, is_log), title, pixel_m) + legend(limits, palette)
    )


def plot_tile(title: str, draw: Callable[..., object], *arguments: object) -> str:
    """`draw` takes the axes, and then the arguments."""
    png = io.BytesIO()
    with figure_of(*PLOT_PX) as figure:
        axes: Axes = figure.add_axes((0.15, 0.12, 0.82, 0.85))
        draw(axes, *arguments)
        if axes.child_axes:  # a colour bar
            axes.set_position((0.03, 0.08, 0.78, 0.89))
        save_png(figure, png)
    return tile(title, f'<img alt="{escape(title)}" src="{_as_address(png)}">')
