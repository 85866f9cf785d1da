"""What `inspect` saves of a scan: its quick looks, as a picture or as arrays."""

from pathlib import Path

import h5py
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, hsv_to_rgb
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar
from scipy import ndimage

from ptyrecon import __version__
from ptyrecon.design.units import format_length
from ptyrecon.io.files import DeferringFile
from ptyrecon.io.own_files import SIGNATURE
from ptyrecon.report.plot import scale_bar_m
from ptyrecon.report.text import pairs
from ptyrecon.workflows.inspection.quick_looks import Look, QuickLooks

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


def _show(axes: Axes, image: np.ndarray, pixel_m: tuple[float, float], title: str) -> AxesImage:
    """An image with true proportions and a scale bar."""
    bar_m = scale_bar_m(image.shape[1] * pixel_m[1])
    bar = AnchoredSizeBar(
        axes.transData,
        bar_m / pixel_m[1],
        format_length(bar_m),
        "lower right",
        size_vertical=image.shape[0] / 100,
        pad=0.25,
        borderpad=0.3,
    )
    bar.patch.set(alpha=0.8, linewidth=0)
    axes.add_artist(bar)
    axes.set(title=title, xticks=[], yticks=[], facecolor="#dde6ee")
    return axes.imshow(image, cmap="gray", aspect=pixel_m[0] / pixel_m[1])


def _add_colour_bar(shown: AxesImage, label: str) -> None:
    assert isinstance(shown.axes, Axes)
    shown.axes.figure.colorbar(shown, cax=shown.axes.inset_axes((1.02, 0, 0.035, 1)), label=label)


def _as_colours(vectors: np.ndarray) -> np.ndarray:
    arrows = vectors[..., 1] + 1j * vectors[..., 0]
    brightness = (abs(arrows) / (np.percentile(abs(arrows), 99) + 1e-30)).clip(max=1)
    return hsv_to_rgb(
        np.stack([np.angle(arrows) / (2 * np.pi) % 1, np.full_like(brightness, 0.8), brightness], -1)
    )


def _draw(axes: Axes, name: str, look: Look, found: QuickLooks) -> None:
    image = _as_colours(look.values) if look.values.ndim == 3 else look.values
    if image.shape == found.scanned.shape:
        image = np.where(found.scanned, image, np.nan)
    if found.knows_step:
        shown = _show(axes, image, (look.pixel[0], look.pixel[1]), TITLES[name])
    else:
        shown = axes.imshow(image, "gray")
        axes.set(title=TITLES[name], xticks=[], yticks=[])
    if name == "curl":  # so that a right orientation looks blank
        reach = np.percentile(abs(ndimage.laplace(found.looks["dpc_phase"].values)), 99.5)
        shown.set(cmap="RdBu_r", clim=(-reach, reach))
    elif image.ndim == 2:
        shown.set_clim(*np.nanpercentile(image, [0.2, 99.8]))
    if image.ndim == 2:
        _add_colour_bar(shown, look.unit)


def write_picture(mean_frame: np.ndarray, found: QuickLooks | str, path: Path) -> None:
    """`mean_frame` is NaN at bad pixels. `found` may be the reason why there are no quick looks."""
    figure = Figure(figsize=(16, 7.6))
    # Fixed margins, since laying a figure out takes longer than all else here.
    margins = {"left": 0.025, "right": 0.945, "bottom": 0.03, "top": 0.95, "wspace": 0.38, "hspace": 0.14}
    pattern, *panels = figure.subplots(2, 4, gridspec_kw=margins).ravel()
    brightest = float(np.nanmax(mean_frame, initial=0)) or 1.0
    shown = pattern.imshow(mean_frame.clip(min=1e-5 * brightest), norm=LogNorm(1e-5 * brightest, brightest))
    pattern.set(title="Mean pattern; bad pixels are red", facecolor="red")
    _add_colour_bar(shown, "counts")
    note = found
    if isinstance(found, QuickLooks):
        for name, look in found.looks.items():
            _draw(panels.pop(0), name, look, found)
        note = "\n".join(pairs({key: value}) for key, value in found.found.items())
        note = note and f"Estimated from the bright field:\n{note}"
    for axes in panels:
        axes.axis("off")
    panels[0].text(0, 0.5, note, va="center", wrap=True, parse_math=False)
    figure.savefig(path, format="png", dpi=90, metadata={"Software": SIGNATURE})
