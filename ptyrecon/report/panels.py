"""Plots of a result."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np
from PIL import Image

from ptyrecon.analysis.score import Comparison
from ptyrecon.io.projection import REFERENCE_TEXTS, Projection
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.summary import Summary
from ptyrecon.physics.optics import interaction_rad_per_va
from ptyrecon.report.axis import Axis
from ptyrecon.report.colours import Scale, wave_picture
from ptyrecon.report.plot import Plot

MAX_ARROWS = 2000
MAX_SIDE_PX = 1200
MAX_DOTS = 5000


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


def _image_plot(image: np.ndarray, scale: Scale, pixel_m: tuple[float, float], title: str) -> Plot:
    plot = Plot.of_picture(scale.picture(image), pixel_m, title)
    plot.add_colour_bar(scale)
    return plot


def object_plots(result: Reconstruction) -> list[Plot]:
    view = ObjectView.of(result)
    slices = f", {len(result.phase_rad)} slices together" if len(result.phase_rad) > 1 else ""
    phase, amplitude = (
        _image_plot(view.framed(image), Scale(view.limits(image)), view.pixel_m, name + slices)
        for image, name in ((view.phase_rad, "Phase (rad)"), (view.amplitude, "Amplitude"))
    )
    amplitude.x = replace(amplitude.x, label=f"Both are {view.reference_text}")
    if result.radiation == "electron" and result.wavelength_m:
        volts = 1 / interaction_rad_per_va(result.wavelength_m)
        phase.x = replace(phase.x, label=f"1 rad is a projected potential of {volts:.0f} V·Å")
    return [phase, amplitude]


def coloured_modes(result: Reconstruction, most: int) -> Iterator[tuple[Image.Image, float]]:
    """For each mode a picture, and its share of the power."""
    powers = (abs(result.probe.astype(complex)) ** 2).sum((1, 2)) + 1e-30
    for mode, share in zip(result.probe[:most], powers / powers.sum(), strict=False):
        yield wave_picture(mode), share


def mode_plots(result: Reconstruction, most: int) -> list[Plot]:
    return [
        Plot.of_picture(picture, result.pixel_m, f"Mode {index}: {share:.1%}")
        for index, (picture, share) in enumerate(coloured_modes(result, most), 1)
    ]


def history_plot(summary: Summary, title: str = "") -> Plot:
    plot = Plot(Axis("epoch", is_whole=True), Axis(is_log=True), title)
    for key in ("loss", "val_loss", "misfit", "nrmse"):
        if points := [(entry["epoch"], entry[key]) for entry in summary.history if entry.get(key, 0) > 0]:
            epochs, values = np.transpose(points)
            plot.add_curve(epochs, values, key, dot_px=6 if len(points) < 60 else 0)
    for earlier, later in pairwise(summary.history):
        if earlier["engine"] != later["engine"]:
            plot.add_upright(earlier["epoch"] + 0.5, later["engine"])
    return plot


def comparison_plots(comparison: Comparison, result: Reconstruction) -> list[Plot]:
    box = np.ix_(*(~np.ma.getmaskarray(comparison.truth_rad).all(axis) for axis in (1, 0)))
    truth_rad = np.ma.filled(comparison.truth_rad[box], np.nan)
    error_rad = np.ma.filled(comparison.error_rad[box], np.nan)
    of_truth = Scale.spanning(truth_rad, "gray")
    reach_rad = float(np.nanpercentile(abs(error_rad), 99.8))
    return [
        _image_plot(truth_rad, of_truth, result.pixel_m, "True phase (rad)"),
        _image_plot(truth_rad + error_rad, of_truth, result.pixel_m, "Found, aligned to it"),
        _image_plot(error_rad, Scale((-reach_rad, reach_rad), "RdBu_r"), result.pixel_m, "Difference"),
    ]


def arrow_plot(result: Reconstruction, vectors_px: np.ndarray, title: str) -> Plot:
    """An arrow at each used frame's position, from (input frames, 2) vectors."""
    stride = math.ceil(len(result.positions_px) / MAX_ARROWS)
    y, x = result.positions_px[::stride].T
    vectors_px = vectors_px[result.used][::stride]
    spacing_px = max(np.ptp(y), np.ptp(x), 1) / math.sqrt(len(y))
    gain = max(1, round(spacing_px / max(np.percentile(np.hypot(*vectors_px.T), 90), 1e-3)))
    axes = (Axis(named_ticks={}), Axis(is_reversed=True, named_ticks={}))
    plot = Plot(*axes, f"{title}, drawn {gain}x", is_to_scale=True)
    plot.add_arrows(x, y, vectors_px, gain, "pixels")
    return plot


def moves_plot(result: Reconstruction) -> Plot:
    assert result.recorded_positions_m is not None
    moves_px = (result.positions_m - result.recorded_positions_m) / result.pixel_m
    return arrow_plot(result, moves_px, "Position corrections")
