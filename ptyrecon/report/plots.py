"""The few pieces that all plots share. None uses pyplot, so a caller's own figures stay apart."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, hsv_to_rgb
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.offsetbox import AnchoredOffsetbox, AuxTransformBox, TextArea, VPacker
from matplotlib.patches import Rectangle
from matplotlib.ticker import FormatStrFormatter, LogLocator, MaxNLocator, NullLocator

from ptyrecon.design.units import format_length
from ptyrecon.io.own_files import SIGNATURE

BLANK = "#dde6ee"  # where there is no number
DPI = 100
# Users' names stay text, and the text of an SVG or a PDF stays editable.
STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}
STYLE |= {"savefig.bbox": None, "axes.formatter.useoffset": False}


@contextmanager
def figure_of(width_px: float, height_px: float) -> Iterator[Figure]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of a letter that the font lacks, or a level curve
        yield Figure((width_px / DPI, height_px / DPI), DPI)


def save_png(figure: Figure, target: Path | io.BytesIO) -> None:
    figure.savefig(
        target, format="png", dpi=DPI, metadata={"Software": SIGNATURE}, pil_kwargs={"compress_level": 1}
    )


def scale_bar_m(width_m: float) -> float:
    """A round length of at most a quarter of the width."""
    decade_m = 10.0 ** math.floor(math.log10(width_m / 4))
    return max(digit * decade_m for digit in (1, 2, 5) if digit * decade_m <= 1.001 * width_m / 4)


def _add_scale_bar(axes: Axes, shape: tuple[int, ...], pixel_m: tuple[float, float]) -> None:
    """On a white plate, so that it shows on any image."""
    bar_m = scale_bar_m(shape[1] * pixel_m[1])
    bar = AuxTransformBox(axes.transData)
    bar.add_artist(Rectangle((0, 0), bar_m / pixel_m[1], shape[0] / 100, color="black", linewidth=0))
    both = VPacker(children=[bar, TextArea(format_length(bar_m))], align="center", sep=3)
    plate = AnchoredOffsetbox("lower right", child=both, pad=0.3, borderpad=0.3)
    plate.patch.set(alpha=0.85, linewidth=0)
    axes.add_artist(plate)


def show_image(
    axes: Axes, image: np.ndarray, pixel_m: tuple[float, float] | None, title: str = ""
) -> AxesImage:
    """(y, x) in grey, or (y, x, 3) colours. With a pixel it gets true proportions and a scale bar."""
    axes.set(xticks=[], yticks=[], facecolor=BLANK)
    axes.set_title(title, y=1)  # a stated height spares the search for one
    if pixel_m:
        _add_scale_bar(axes, image.shape, pixel_m)
    interpolation = "nearest" if max(image.shape) < axes.bbox.width else "antialiased"
    return axes.imshow(
        image,
        "gray",
        aspect=pixel_m[0] / pixel_m[1] if pixel_m else 1,
        origin="upper",
        interpolation=interpolation,
    )


def add_colour_bar(axes: Axes, shown: ScalarMappable, label: str = "") -> None:
    bar = axes.figure.colorbar(shown, cax=axes.inset_axes((1.02, 0, 0.035, 1)), label=label, format="%g")
    bar.locator = MaxNLocator(6, steps=[1, 2, 5, 10]) if type(shown.norm) is Normalize else bar.locator
    bar.minorticks_off()


def use_log_scale(axes: Axes) -> None:
    """Along y, once the curves are drawn."""
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if high > 100 * low else (1, 2, 5)))
    axes.yaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.yaxis.set_minor_locator(NullLocator())


def wave_colours(wave: np.ndarray) -> np.ndarray:
    """(y, x, 3), from 0 to 1. Hue is phase, and brightness is amplitude."""
    hue = np.angle(wave) / (2 * np.pi) % 1
    brightness = abs(wave) / (abs(wave).max() + 1e-30)
    return hsv_to_rgb(np.nan_to_num(np.stack([hue, np.full_like(hue, 0.7), brightness], -1)))
