"""Figures for a paper: one image each, with its scale bar and its colour bar."""

from functools import partial
from pathlib import Path

import numpy as np

from ptyrecon.io.export import Writers
from ptyrecon.io.own_files import SIGNATURE
from ptyrecon.io.result import Reconstruction
from ptyrecon.report.object_view import spanning
from ptyrecon.report.plots import add_colour_bar, figure_of, show_image
from ptyrecon.version import __version__

FORMATS = ("png", "svg", "pdf")
SIDE_PX = 340  # at the plots' resolution, which makes it a journal's column
PRINT_DPI = 450


def _write(
    image: np.ndarray, pixel_m: tuple[float, float], label: str, about: str, kind: str, path: Path
) -> None:
    creator = f"{SIGNATURE} {__version__}"
    metadata = {
        "png": {"Software": creator, "Description": about},
        "svg": {"Creator": creator, "Description": about},
        "pdf": {"Creator": creator, "Subject": about},
    }
    with figure_of(SIDE_PX, SIDE_PX) as figure:
        axes = figure.add_axes((0, 0, 0.8, 1))
        shown = show_image(axes, image, pixel_m)
        shown.set(clim=spanning(image), interpolation="none")  # so a vector file holds the pixels themselves
        axes.set_facecolor("white")
        add_colour_bar(axes, shown, label)
        figure.savefig(
            path, format=kind, dpi=PRINT_DPI, bbox_inches="tight", pad_inches=0.02, metadata=metadata[kind]
        )


def figure_writers(result: Reconstruction, about: str) -> Writers:
    """The result must have its projection. `about` says where it came from."""
    assert result.projection
    seen = result.projection.overview()
    images = {"phase": (seen.phase_rad, "Phase (rad)"), "amplitude": (seen.amplitude, "Amplitude")}
    return {
        f"{name}.{kind}": partial(
            _write, np.where(seen.scanned, image, np.nan), seen.pixel_m, label, about, kind
        )
        for name, (image, label) in images.items()
        for kind in FORMATS
    }
