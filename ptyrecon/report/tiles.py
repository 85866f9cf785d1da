"""Pictures as pieces of HTML that need no other file."""

import base64
import io
import math
from html import escape

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from PIL import Image

from ptyrecon.design.units import format_length
from ptyrecon.report.panels import scale_bar_m

MAX_SIDE_PX = 700
BLANK = (221, 230, 238)


def _tile(png: io.BytesIO, title: str, inside: str = "", below: str = "", style: str = "") -> str:
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return (
        f'<figure><figcaption>{escape(title)}</figcaption><div class="frame">'
        f'<img alt="{escape(title)}" src="{source}" style="{style}">{inside}</div>{below}</figure>'
    )


def colour_tile(
    colours: np.ndarray, title: str, pixel_m: tuple[float, float] | None = None, below: str = ""
) -> str:
    """`colours` is (y, x, 3), from 0 to 1, or NaN where there is nothing."""
    pixels = np.where(np.isnan(colours), BLANK, 255 * colours).round().astype(np.uint8)
    png = io.BytesIO()
    image = Image.fromarray(pixels)
    image.reduce(math.ceil(max(image.size) / MAX_SIDE_PX)).save(png, "png", compress_level=3)
    height, width = np.multiply(pixels.shape[:2], pixel_m or 1)
    bar_m = scale_bar_m(width)
    label = f"<span>{format_length(bar_m)}</span>"
    bar = f'<span class="bar" style="width:{100 * bar_m / width:.2f}%">{label}</span>'
    return _tile(
        png,
        title,
        bar if pixel_m else "",
        below,
        f"aspect-ratio:{width / height:.4f};image-rendering:pixelated",
    )


def image_tile(
    image: np.ndarray,
    title: str,
    limits: tuple[float, float],
    pixel_m: tuple[float, float] | None = None,
    palette: str = "gray",
    is_log: bool = False,
) -> str:
    values, (low, high) = (np.log(image.clip(min=limits[0])), np.log(limits)) if is_log else (image, limits)
    colours = colormaps[palette](np.nan_to_num((values - low) / (high - low + 1e-30)))[..., :3]
    stops = ",".join(to_hex(colormaps[palette](share)) for share in np.linspace(0, 1, 7))
    scale = f'<i style="background:linear-gradient(90deg,{stops})"></i>'
    legend = f'<div class="legend">{limits[0]:.3g}{scale}{limits[1]:.3g}</div>'
    return colour_tile(np.where(np.isnan(image)[..., None], np.nan, colours), title, pixel_m, legend)


def new_plot() -> Axes:
    """With fixed margins, since laying a figure out takes longer than drawing it."""
    return Figure(figsize=(5.2, 4.2)).add_axes((0.17, 0.13, 0.68, 0.78))


def plot_tile(axes: Axes, title: str) -> str:
    png = io.BytesIO()
    figure = axes.figure
    assert isinstance(figure, Figure)
    figure.savefig(png, format="png", dpi=110)
    return _tile(png, title)
