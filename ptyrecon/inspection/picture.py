"""What `inspect` saves of a scan: its quick looks, as a picture or as arrays."""

from pathlib import Path

import h5py
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from scipy import ndimage

from ptyrecon.inspection.quick_looks import Look, QuickLooks
from ptyrecon.io.files import DeferringFile
from ptyrecon.io.own_files import SIGNATURE
from ptyrecon.report.object_view import spanning
from ptyrecon.report.plots import add_colour_bar, figure_of, save_png, show_image, wave_colours
from ptyrecon.report.wording import in_words
from ptyrecon.version import __version__

TITLES = {
    "bright_field": "Bright field",
    "dark_field": "Dark field",
    "center_of_mass": "Centre of mass (hue: direction)",
    "curl": "Its curl, on the scale of its divergence",
    "dpc_phase": "Integrated DPC",
    "parallax": "Parallax",
}


def write_arrays(found: QuickLooks, path: Path) -> None:
    with DeferringFile(path) as raw, h5py.File(raw, "w") as file:
        file.attrs.update(found.found, creator=f"{SIGNATURE} {__version__}")
        file["scanned"] = found.scanned
        for name, look in found.looks.items():
            file[name] = look.values.astype(np.float32)
            file[name].attrs["units"] = look.unit
            if found.knows_step:
                file[name].attrs["pixel_m"] = look.pixel


def _as_colours(vectors: np.ndarray) -> np.ndarray:
    arrows = vectors[..., 1] + 1j * vectors[..., 0]
    return wave_colours(arrows / np.maximum(abs(arrows), np.percentile(abs(arrows), 99) + 1e-30))


def _draw(axes: Axes, name: str, look: Look, found: QuickLooks) -> None:
    image = _as_colours(look.values) if look.values.ndim == 3 else look.values
    if image.shape == found.scanned.shape:
        image = np.where(found.scanned, image, np.nan)
    shown = show_image(
        axes, image, (look.pixel[0], look.pixel[1]) if found.knows_step else None, TITLES[name]
    )
    if name == "curl":  # so that a right orientation looks blank
        reach = np.percentile(abs(ndimage.laplace(found.looks["dpc_phase"].values)), 99.5)
        shown.set(cmap="RdBu_r", clim=(-reach, reach))
    elif image.ndim == 2:
        shown.set_clim(spanning(image))
    if image.ndim == 2:
        add_colour_bar(axes, shown, look.unit)


def _draw_all(figure: Figure, mean_frame: np.ndarray, found: QuickLooks | str) -> None:
    # Fixed margins, since laying a figure out takes longer than all else here.
    margins = {"left": 0.025, "right": 0.945, "bottom": 0.03, "top": 0.95, "wspace": 0.38, "hspace": 0.14}
    pattern, *panels = figure.subplots(2, 4, gridspec_kw=margins).ravel()
    brightest = float(np.nanmax(mean_frame, initial=0)) or 1.0
    shown = pattern.imshow(mean_frame.clip(min=1e-5 * brightest), norm=LogNorm(1e-5 * brightest, brightest))
    pattern.set(title="Mean pattern; bad pixels are red", facecolor="red")
    add_colour_bar(pattern, shown, "counts")
    note = found
    if isinstance(found, QuickLooks):
        for name, look in found.looks.items():
            _draw(panels.pop(0), name, look, found)
        note = "\n".join(f"{label} {text}" for label, text in in_words(found.found).items())
        note = note and f"Estimated from the bright field:\n{note}"
    for axes in panels:
        axes.axis("off")
    panels[0].text(0, 0.5, note, va="center", wrap=True)


def write_picture(mean_frame: np.ndarray, found: QuickLooks | str, path: Path) -> None:
    """`mean_frame` is NaN at bad pixels. `found` may be the reason why there are no quick looks."""
    with figure_of(1600, 760) as figure:
        _draw_all(figure, mean_frame, found)
        save_png(figure, path)
