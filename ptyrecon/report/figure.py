"""`recon.png`: the result at a glance."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ptyrecon.analysis.score import Comparison
from ptyrecon.io.files import replacing
from ptyrecon.io.folder import FIGURE_NAME
from ptyrecon.io.own_files import SIGNATURE
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.summary import Summary
from ptyrecon.report import panels
from ptyrecon.report.text import printable

MAX_MODES_SHOWN = 6
SCORES = ("misfit", "val_loss", "nrmse", "resolution_m")


def write_figure(
    result: Reconstruction, comparison: Comparison | None, summary: Summary, status: str, folder: Path
) -> None:
    heights = [2.1, *[1.35] * (comparison is not None), 1]
    figure = Figure(figsize=(13, 3.03 * sum(heights)), layout="constrained")
    rows = figure.add_gridspec(len(heights), 1, height_ratios=heights)

    def panel_row(row: int, widths: list[float]) -> list[Axes]:
        cells = rows[row].subgridspec(1, len(widths), width_ratios=widths)
        return [figure.add_subplot(cells[index]) for index in range(len(widths))]

    panels.draw_object(panel_row(0, [1, 1]), result)
    if comparison is not None:
        panels.draw_comparison(panel_row(1, [1, 1, 1]), comparison, result)
    modes = min(len(result.probe), MAX_MODES_SHOWN)
    has_moves = result.recorded_positions_m is not None
    widths = [1] * modes + [1.3] * has_moves + [1.7]
    bottom = panel_row(-1, widths)
    panels.draw_modes(bottom[:modes], result)
    if has_moves:
        panels.draw_moves(bottom[modes], result)
    panels.draw_history(bottom[-1], summary)
    scores = ", ".join(
        f"{key} {printable(value, 3)}" for key, value in summary.final.items() if key in SCORES
    )
    judged = f"{summary.verdict}; " if summary.verdict else ""
    figure.suptitle(
        f"{printable(summary.exp_name):.60}: {status} after {summary.epochs_done} epochs; {judged}{scores}",
        parse_math=False,
    )
    with replacing(folder / FIGURE_NAME) as partial:
        figure.savefig(partial, format="png", dpi=100, metadata={"Software": SIGNATURE})
