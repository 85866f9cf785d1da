"""Pictures of a result, each drawn on the axes that it is given."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.colors import hsv_to_rgb
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from ptyrecon.analysis.score import Comparison
from ptyrecon.design.units import format_length
from ptyrecon.io.projection import REFERENCE_TEXTS, Projection
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.summary import Summary
from ptyrecon.physics.optics import interaction_rad_per_va

MAX_ARROWS = 2000
MAX_SIDE_PX = 1200
MAX_DOTS = 5000


def scale_bar_m(width_m: float) -> float:
    decade_m = 10.0 ** math.floor(math.log10(width_m / 4))
    return max(digit * decade_m for digit in (1, 2, 5) if digit * decade_m <= 1.001 * width_m / 4)


def show(axes: Axes, image: np.ndarray, pixel_m: tuple[float, float], title: str) -> AxesImage:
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


def add_colour_bar(shown: AxesImage | Collection, label: str = "") -> None:
    assert isinstance(shown.axes, Axes)
    shown.axes.figure.colorbar(shown, cax=shown.axes.inset_axes((1.02, 0, 0.035, 1)), label=label)


class ObjectView:
    """The projection, cropped to what was scanned and thinned to a size worth drawing."""

    def __init__(self, projection: Projection) -> None:
        rows, columns = projection.box
        stride = math.ceil(max(rows.stop - rows.start, columns.stop - columns.start) / MAX_SIDE_PX)
        self._shown = np.s_[..., rows.start : rows.stop : stride, columns.start : columns.stop : stride]
        self.pixel_m = (projection.pixel_m[0] * stride, projection.pixel_m[1] * stride)
        self.scanned = self.cut(projection.scanned)
        self.empty = self.cut(projection.empty)
        self.phase_rad = self.cut(projection.phase_rad)
        self.amplitude = self.cut(projection.amplitude)
        self.reference_text = REFERENCE_TEXTS[projection.reference]

    @classmethod
    def of(cls, result: Reconstruction) -> "ObjectView":
        assert result.projection
        return cls(result.projection)

    def cut(self, images: np.ndarray) -> np.ndarray:
        """The same pixels of (..., y, x) images on the object's grid."""
        return images[self._shown]

    def framed(self, image: np.ndarray) -> np.ndarray:
        return np.where(self.scanned, image, np.nan)

    def limits(self, images: np.ndarray) -> tuple[float, float]:
        low, high = np.percentile(images[..., self.scanned], [0.2, 99.8]).tolist()
        return low, high


def draw_object(panels: list[Axes], result: Reconstruction) -> None:
    view = ObjectView.of(result)
    slices = f", {len(result.phase_rad)} slices together" if len(result.phase_rad) > 1 else ""
    for axes, image, name in zip(
        panels, (view.phase_rad, view.amplitude), ("Phase (rad)", "Amplitude"), strict=True
    ):
        shown = show(axes, view.framed(image), view.pixel_m, name + slices)
        shown.set_clim(*view.limits(image))
        add_colour_bar(shown)
    panels[1].set_xlabel(f"Both are {view.reference_text}")
    if result.radiation == "electron" and result.wavelength_m:
        volts = 1 / interaction_rad_per_va(result.wavelength_m)
        panels[0].set_xlabel(f"1 rad is a projected potential of {volts:.0f} V·Å")


def coloured_modes(result: Reconstruction, most: int) -> Iterator[tuple[np.ndarray, float]]:
    """For each mode a (y, x, 3) picture, and its share of the power."""
    powers = (abs(result.probe.astype(complex)) ** 2).sum((1, 2)) + 1e-30
    for mode, share in zip(result.probe[:most], powers / powers.sum(), strict=False):
        hue = np.angle(mode) / (2 * np.pi) % 1
        brightness = abs(mode) / (abs(mode).max() + 1e-30)
        yield hsv_to_rgb(np.stack([hue, np.full(mode.shape, 0.7), brightness], -1)), share


def draw_modes(panels: list[Axes], result: Reconstruction) -> None:
    for index, (colours, share) in enumerate(coloured_modes(result, len(panels))):
        show(panels[index], colours, result.pixel_m, f"Mode {index + 1}: {share:.1%}")
    panels[0].set_ylabel("Probe")
    panels[0].set_xlabel("hue: phase\nbrightness: amplitude", fontsize="small")


def draw_history(axes: Axes, summary: Summary) -> None:
    for key in ("loss", "val_loss", "misfit", "nrmse"):
        if points := [(entry["epoch"], entry[key]) for entry in summary.history if entry.get(key, 0) > 0]:
            axes.semilogy(*zip(*points, strict=True), marker="." if len(points) < 60 else "", label=key)
    for earlier, later in pairwise(summary.history):
        if earlier["engine"] != later["engine"]:
            axes.axvline(earlier["epoch"] + 0.5, color="grey", linestyle=":")
            axes.annotate(
                f" {later['engine']}",
                (later["epoch"] - 0.5, 0.02),
                xycoords=("data", "axes fraction"),
                color="grey",
            )
    axes.set(title="Convergence", xlabel="epoch")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.grid(alpha=0.3, which="both")
    if axes.lines:
        axes.legend(fontsize="small")


def draw_comparison(panels: list[Axes], comparison: Comparison, result: Reconstruction) -> None:
    box = np.ix_(*(~np.ma.getmaskarray(comparison.truth_rad).all(axis) for axis in (1, 0)))
    truth_rad = comparison.truth_rad[box]
    error_rad = comparison.error_rad[box]
    images = {
        "True phase (rad)": truth_rad,
        "Found, aligned to it": truth_rad + error_rad,
        "Difference": error_rad,
    }
    for axes, (title, image) in zip(panels, images.items(), strict=True):
        shown = show(axes, image, result.pixel_m, title)
        shown.set_clim(truth_rad.min(), truth_rad.max())
        add_colour_bar(shown)
    reach_rad = np.percentile(abs(error_rad.compressed()), 99.8)
    shown.set(cmap="RdBu_r", clim=(-reach_rad, reach_rad))


def draw_arrows(axes: Axes, result: Reconstruction, vectors_px: np.ndarray, title: str) -> None:
    """An arrow at each used frame's position, from (input frames, 2) vectors."""
    stride = math.ceil(len(result.positions_px) / MAX_ARROWS)
    y, x = result.positions_px[::stride].T
    vectors_px = vectors_px[result.used][::stride]
    lengths_px = np.hypot(*vectors_px.T)
    spacing_px = max(np.ptp(y), np.ptp(x), 1) / math.sqrt(len(y))
    gain = max(1, round(spacing_px / max(np.percentile(lengths_px, 90), 1e-3)))
    arrows = axes.quiver(
        x, y, *vectors_px.T[::-1], lengths_px, angles="xy", scale_units="xy", scale=1 / gain, width=0.004
    )
    axes.set(title=f"{title}, drawn {gain}x", xticks=[], yticks=[], aspect="equal")
    axes.invert_yaxis()
    add_colour_bar(arrows, "pixels")


def draw_moves(axes: Axes, result: Reconstruction) -> None:
    assert result.recorded_positions_m is not None
    moves_px = (result.positions_m - result.recorded_positions_m) / result.pixel_m
    draw_arrows(axes, result, moves_px, "Position corrections")
