"""Pictures as pieces of HTML that need no other file."""

import base64
import io
import math
from html import escape

import numpy as np
from PIL import Image

from ptyrecon.design.units import format_length
from ptyrecon.report.colours import PALETTES, Scale
from ptyrecon.report.plot import Plot, scale_bar_m

MAX_SIDE_PX = 700
PLOT_PX = (520, 420)


def _tile(picture: Image.Image, title: str, inside: str = "", below: str = "", style: str = "") -> str:
    png = io.BytesIO()
    picture.save(png, "png", compress_level=1)
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return (
        f'<figure><figcaption>{escape(title)}</figcaption><div class="frame">'
        f'<img alt="{escape(title)}" src="{source}" style="{style}">{inside}</div>{below}</figure>'
    )


def colour_tile(
    picture: Image.Image, title: str, pixel_m: tuple[float, float] | None = None, below: str = ""
) -> str:
    height, width = np.multiply(picture.size[::-1], pixel_m or 1)
    if max(picture.size) > MAX_SIDE_PX:
        picture = picture.convert("RGB").reduce(math.ceil(max(picture.size) / MAX_SIDE_PX))
    bar_m = scale_bar_m(width)
    label = f"<span>{format_length(bar_m)}</span>"
    bar = f'<span class="bar" style="width:{100 * bar_m / width:.2f}%">{label}</span>'
    return _tile(
        picture,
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
    stops = ",".join(f"#{colour}" for colour in PALETTES[palette].split())
    bar = f'<i style="background:linear-gradient(90deg,{stops})"></i>'
    legend = f'<div class="legend">{limits[0]:.3g}{bar}{limits[1]:.3g}</div>'
    return colour_tile(Scale(limits, palette, is_log).picture(image), title, pixel_m, legend)


def plot_tile(plot: Plot, title: str) -> str:
    return _tile(plot.picture(PLOT_PX), title)
