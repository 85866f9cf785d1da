"""`recon.png`: the result at a glance."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from ptyrecon.design.units import format_length
from ptyrecon.files import replacing
from ptyrecon.report.folder import FIGURE_NAME
from ptyrecon.report.region import scanned_region
from ptyrecon.report.result import Result
from ptyrecon.report.summary import Summary
from ptyrecon.report.text import printable

MAX_MODES_SHOWN = 6
MAX_SIDE_PX = 1200


def _show(axes: Axes, image: np.ndarray, pixel_m: tuple[float, float], title: str) -> AxesImage:
    """An image with true proportions and a scale bar."""
    quarter_m = image.shape[1] * pixel_m[1] / 4
    decade_m = 10.0 ** math.floor(math.log10(quarter_m))
    bar_m = max(digit * decade_m for digit in (1, 2, 5) if digit * decade_m <= 1.001 * quarter_m)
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


def _probe_radius_px(probe: np.ndarray) -> float:
    intensity = (abs(probe) ** 2).sum(0)
    squared_radius = sum(
        (axis - size // 2) ** 2
        for axis, size in zip(np.indices(intensity.shape), intensity.shape, strict=True)
    )
    return float(np.sqrt(np.average(squared_radius, weights=intensity + 1e-30)))


def _draw_object(figure: Figure, panels: list[Axes], result: Result) -> None:
    stride = math.ceil(max(result.phase_rad.shape[1:]) / MAX_SIDE_PX)
    phase_rad = result.phase_rad[:, ::stride, ::stride].sum(0)
    amplitude = abs(result.transmission[:, ::stride, ::stride]).prod(0)
    positions_px = result.positions_px / stride
    radius_px = _probe_radius_px(result.probe) / stride
    scanned, framed, lit = (
        scanned_region(positions_px, phase_rad.shape, 1, margin_px=1 + radii * radius_px)
        for radii in (0, 0.5, 1.4)
    )
    box = np.ix_(framed.any(1), framed.any(0))
    if not result.is_unwrapped:  # the offset is arbitrary, so put the wrap far from the bulk of the image
        wave = np.exp(1j * phase_rad)
        phase_rad = np.angle(wave * wave[scanned].mean().conj())
    slices = f", {len(result.phase_rad)} slices together" if len(result.phase_rad) > 1 else ""
    pixel_m = (result.pixel_m[0] * stride, result.pixel_m[1] * stride)
    for axes, image, name in zip(panels, (phase_rad, amplitude), ("Phase (rad)", "Amplitude"), strict=True):
        shown = _show(axes, np.ma.masked_where(~lit, image)[box], pixel_m, name + slices)
        shown.set_clim(*np.percentile(image[scanned], [0.2, 99.8]))
        figure.colorbar(shown, cax=axes.inset_axes((1.02, 0, 0.035, 1)))


def _draw_modes(panels: list[Axes], result: Result) -> None:
    powers = (abs(result.probe.astype(complex)) ** 2).sum((1, 2)) + 1e-30
    for index, (axes, mode) in enumerate(zip(panels, result.probe, strict=False)):
        brightness = abs(mode) / (abs(mode).max() + 1e-30)
        colours = hsv_to_rgb(
            np.stack([np.angle(mode) / (2 * np.pi) % 1, np.full(mode.shape, 0.7), brightness], -1)
        )
        _show(axes, colours, result.pixel_m, f"Mode {index + 1}: {powers[index] / powers.sum():.1%}")
    panels[0].set_ylabel("Probe")
    panels[0].set_xlabel("hue: phase\nbrightness: amplitude", fontsize="small")


def _draw_history(axes: Axes, summary: Summary) -> None:
    for key in ("loss", "val_loss", "misfit", "nrmse"):
        if points := [(entry["epoch"], entry[key]) for entry in summary.history if entry.get(key, 0) > 0]:
            axes.semilogy(*zip(*points, strict=True), marker="." if len(points) < 60 else "", label=key)
    axes.set(title="Convergence", xlabel="epoch")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.grid(alpha=0.3, which="both")
    if axes.lines:
        axes.legend(fontsize="small")


def write_figure(result: Result, summary: Summary, status: str, folder: Path) -> None:
    figure = Figure(figsize=(13, 9.4), layout="constrained")
    rows = figure.add_gridspec(2, 1, height_ratios=(2.1, 1))
    modes = min(len(result.probe), MAX_MODES_SHOWN)
    top, bottom = (
        rows[0].subgridspec(1, 2),
        rows[1].subgridspec(1, modes + 1, width_ratios=[1] * modes + [1.7]),
    )
    _draw_object(figure, [figure.add_subplot(top[column]) for column in range(2)], result)
    _draw_modes([figure.add_subplot(bottom[column]) for column in range(modes)], result)
    _draw_history(figure.add_subplot(bottom[modes]), summary)
    scores = ", ".join(f"{key} {value:.3g}" for key, value in summary.final.items())
    figure.suptitle(
        f"{printable(summary.exp_name):.60}: {status} after {summary.epochs_done} epochs; {scores}",
        parse_math=False,
    )
    with replacing(folder / FIGURE_NAME) as partial:
        figure.savefig(partial, format="png", dpi=100)
