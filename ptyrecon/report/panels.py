"""Plots of a result, each on the axes that it is given."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ptyrecon.analysis.score import Comparison
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.summary import Summary
from ptyrecon.physics.optics import interaction_rad_per_va
from ptyrecon.report.object_view import ObjectView, spanning
from ptyrecon.report.plots import BLANK, add_colour_bar, show_image, use_log_scale

MAX_ARROWS = 2000
MAX_DOTS = 5000
CURVES = {"misfit": "misfit", "loss": "loss", "val_loss": "held-out loss", "nrmse": "error"}


def draw_scaled(
    axes: Axes,
    image: np.ndarray,
    limits: tuple[float, float],
    pixel_m: tuple[float, float],
    title: str,
    palette: str = "gray",
) -> None:
    shown = show_image(axes, image, pixel_m, title)
    shown.set(clim=limits, cmap=palette)
    add_colour_bar(axes, shown)


def draw_object(for_phase: Axes, for_amplitude: Axes, result: Reconstruction) -> None:
    view = ObjectView.of(result)
    slices = f", {len(result.phase_rad)} slices together" if len(result.phase_rad) > 1 else ""
    for axes, image, name in (
        (for_phase, view.phase_rad, "Phase (rad)"),
        (for_amplitude, view.amplitude, "Amplitude"),
    ):
        draw_scaled(axes, view.framed(image), view.limits(image), view.pixel_m, name + slices)
    for_amplitude.set_xlabel(f"Both are {view.reference_text}")
    if result.radiation == "electron" and result.wavelength_m:
        volts = 1 / interaction_rad_per_va(result.wavelength_m)
        for_phase.set_xlabel(f"1 rad is a projected potential of {volts:.0f} V·Å")


def draw_comparison(panels: Sequence[Axes], comparison: Comparison, pixel_m: tuple[float, float]) -> None:
    box = np.ix_(*(~np.ma.getmaskarray(comparison.truth_rad).all(axis) for axis in (1, 0)))
    truth_rad = np.ma.filled(comparison.truth_rad[box], np.nan)
    error_rad = np.ma.filled(comparison.error_rad[box], np.nan)
    _, reach_rad = spanning(abs(error_rad))
    draw_scaled(panels[0], truth_rad, spanning(truth_rad), pixel_m, "True phase (rad)")
    draw_scaled(panels[1], error_rad, (-reach_rad, reach_rad), pixel_m, "Found, less the truth", "RdBu_r")


def mode_shares(result: Reconstruction) -> np.ndarray:
    """(modes,): of the probe's power."""
    powers = (abs(result.probe.astype(complex)) ** 2).sum((1, 2)) + 1e-30
    return powers / powers.sum()


def draw_history(axes: Axes, summary: Summary) -> None:
    for key, label in CURVES.items():
        if points := [(entry["epoch"], entry[key]) for entry in summary.history if entry.get(key, 0) > 0]:
            axes.plot(*np.transpose(points), label=label, marker="." if len(points) < 60 else "")
    for earlier, later in pairwise(summary.history):
        if earlier["engine"] != later["engine"]:
            axes.axvline(earlier["epoch"] + 0.5, color="grey", linewidth=1)
            axes.text(earlier["epoch"] + 0.6, 0.02, later["engine"], transform=axes.get_xaxis_transform())
    use_log_scale(axes)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.set_xlabel("frames fitted" if summary.is_of_sketch else "epoch")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def _unit_m(result: Reconstruction) -> tuple[float, float]:
    """Of the positions in a plot: the object's pixel, or a millimetre for LEDs."""
    return (1e-3, 1e-3) if result.is_fourier else result.pixel_m


def _places(result: Reconstruction) -> np.ndarray:
    return result.positions_m[result.used] / _unit_m(result)


def _over_scan(axes: Axes) -> None:
    axes.set(aspect="equal", adjustable="datalim", xticks=[], yticks=[])
    axes.invert_yaxis()


def draw_dots(axes: Axes, result: Reconstruction, by_input_frame: np.ndarray) -> None:
    """A dot at each used frame's position. Of many, those with the largest values are always among them."""
    values = by_input_frame[result.used]
    largest = np.argsort(np.nan_to_num(values))[-MAX_DOTS // 10 :]
    shown = np.concatenate([np.arange(0, len(values), 1 + len(values) // MAX_DOTS), largest])
    y, x = _places(result)[shown].T
    size_pt = min(14, 220 / math.sqrt(len(shown)))
    add_colour_bar(axes, axes.scatter(x, y, size_pt**2, values[shown], cmap="inferno", linewidths=0))
    axes.set_facecolor(BLANK)
    _over_scan(axes)


def draw_arrows(axes: Axes, result: Reconstruction, vectors_px: np.ndarray) -> None:
    """An arrow at each used frame's position, from (input frames, 2) vectors."""
    stride = math.ceil(len(_places(result)) / MAX_ARROWS)
    y, x = _places(result)[::stride].T
    down, across = vectors_px[result.used][::stride].T
    lengths_px = np.hypot(down, across)
    spacing_px = max(np.ptp(y), np.ptp(x), 1) / math.sqrt(len(y))
    gain = max(1, round(spacing_px / max(np.percentile(lengths_px, 90), 1e-3)))
    arrows = axes.quiver(x, y, across, down, lengths_px, angles="xy", scale_units="xy", scale=1 / gain)
    add_colour_bar(axes, arrows, "mm" if result.is_fourier else "pixels")
    axes.set_xlabel(f"drawn {gain} times as long" if gain > 1 else "drawn to scale")
    _over_scan(axes)


def draw_moves(axes: Axes, result: Reconstruction) -> None:
    assert result.recorded_positions_m is not None
    draw_arrows(axes, result, (result.positions_m - result.recorded_positions_m) / _unit_m(result))


def draw_correlation(
    axes: Axes, curve: dict[str, list[float]], pixel_m: float, resolution_m: float | None
) -> None:
    """By rings, or by shells."""
    share = 2 * pixel_m * np.array(curve["frequency_per_m"])
    axes.plot(share, curve["correlation"], label="two halves")
    axes.plot(share, curve["threshold"], label="half bit", linewidth=1)
    if resolution_m:
        axes.axvline(pixel_m / resolution_m, color="grey", linewidth=1)
    axes.set(xlabel="frequency over that of the pixels", xlim=(0, 1.02), ylim=(-0.1, 1.05))
    axes.legend()
