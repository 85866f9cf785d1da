"""`recon.png`: the result at a glance."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ptyrecon.analysis.score import Comparison
from ptyrecon.io.files import replacing
from ptyrecon.io.folder import FIGURE_NAME
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.summary import Summary
from ptyrecon.report import panels
from ptyrecon.report.plots import figure_of, save_png, show_image, wave_colours
from ptyrecon.report.wording import printable, sentence

MAX_MODES_SHOWN = 4
SCORES = ("misfit", "val_loss", "nrmse", "resolution_m")
SIZE_PX = (1300, 940)


def _headline(summary: Summary, status: str) -> str:
    scores = sentence({key: value for key, value in summary.final.items() if key in SCORES})
    judged = f", {summary.verdict}" if summary.verdict else ""
    name = printable(summary.exp_name).replace("\n", " ")
    extent = f"{summary.num_frames} frames" if summary.is_of_sketch else f"{summary.epochs_done} epochs"
    return f"{name:.40}: {status} after {extent}{judged}; {scores}"


def _lower_row(figure: Figure, modes: int, with_bars: int) -> Iterator[Axes]:
    """Axes for the modes, plots with a colour bar, and the history. Any layout engine is slow."""
    widths = [1.0] * modes + [1.45] * with_bars + [1.7]
    used = [0.95] * modes + [0.66] * with_bars + [0.8]
    left = 0.015
    for index, (width, share) in enumerate(zip(np.divide(widths, sum(widths) / 0.97), used, strict=True)):
        margin = width * (1 - share) if index == len(widths) - 1 else 0  # for the history's ticks
        yield figure.add_axes((left + margin, 0.055, width * share, 0.24))
        left += width


def write_figure(
    result: Reconstruction, comparison: Comparison | None, summary: Summary, status: str, folder: Path
) -> None:
    with figure_of(*SIZE_PX) as figure:
        figure.suptitle(_headline(summary, status), y=0.99)
        for_phase, for_amplitude = (figure.add_axes((left, 0.37, 0.42, 0.555)) for left in (0.015, 0.51))
        panels.draw_object(for_phase, for_amplitude, result)

        has_moves = result.recorded_positions_m is not None and comparison is None
        with_bars = has_moves + 2 * (comparison is not None)
        shares = panels.mode_shares(result)[: MAX_MODES_SHOWN - with_bars // 2]
        row = _lower_row(figure, len(shares), with_bars)
        for number, (mode, share) in enumerate(zip(result.probe, shares, strict=False), 1):
            axes = next(row)
            title = "Pupil" if result.is_fourier else f"Probe {number}: {share:.1%}"
            show_image(axes, wave_colours(mode), result.probe_pixel_m, title)
            axes.set_xlabel("hue is phase" if number == 1 else "")
        if comparison is not None:
            panels.draw_comparison([next(row), next(row)], comparison, result.pixel_m)
        if has_moves:
            axes = next(row)
            axes.set_title("Position corrections", y=1)
            panels.draw_moves(axes, result)
        axes = next(row)
        axes.set_title("Convergence", y=1)
        panels.draw_history(axes, summary)

        with replacing(folder / FIGURE_NAME) as partial:
            save_png(figure, partial)
