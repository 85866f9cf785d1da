"""`recon.png`: the result at a glance."""

from pathlib import Path

from PIL import Image, PngImagePlugin

from ptyrecon.analysis.score import Comparison
from ptyrecon.io.files import replacing
from ptyrecon.io.folder import FIGURE_NAME
from ptyrecon.io.own_files import SIGNATURE
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.summary import Summary
from ptyrecon.report import panels
from ptyrecon.report.lettering import TITLE_PX, write, write_centred
from ptyrecon.report.plot import Plot
from ptyrecon.report.text import printable

MAX_MODES_SHOWN = 6
SCORES = ("misfit", "val_loss", "nrmse", "resolution_m")
WIDTH_PX = 1300
HEADLINE_PX = 30
# The heights of the rows.
OBJECT_PX = 615
COMPARISON_PX = 410
DETAILS_PX = 295


def _row(plots: list[Plot], widths: list[float], height_px: int) -> Image.Image:
    """`widths` are relative."""
    row = Image.new("RGB", (WIDTH_PX, height_px), "white")
    left_px = 0
    for plot, width in zip(plots, widths, strict=True):
        width_px = int(WIDTH_PX * width / sum(widths))
        row.paste(plot.picture((width_px, height_px)), (left_px, 0))
        left_px += width_px
    return row


def _details(result: Reconstruction, summary: Summary) -> Image.Image:
    modes = panels.mode_plots(result, MAX_MODES_SHOWN)
    moves = [] if result.recorded_positions_m is None else [panels.moves_plot(result)]
    plots = [*modes, *moves, panels.history_plot(summary, "Convergence")]
    row = _row(plots, [1] * len(modes) + [1.8] * len(moves) + [2], DETAILS_PX)
    write(row, (12, DETAILS_PX - 6), "The probe: hue is phase, brightness is amplitude", "ld")
    return row


def _headline(summary: Summary, status: str) -> str:
    scores = ", ".join(
        f"{key} {printable(value, 3)}" for key, value in summary.final.items() if key in SCORES
    )
    judged = f"{summary.verdict}; " if summary.verdict else ""
    name = printable(summary.exp_name).replace("\n", " ")
    return f"{name:.60}: {status} after {summary.epochs_done} epochs; {judged}{scores}"


def write_figure(
    result: Reconstruction, comparison: Comparison | None, summary: Summary, status: str, folder: Path
) -> None:
    rows = [_row(panels.object_plots(result), [1, 1], OBJECT_PX)]
    if comparison is not None:
        rows.append(_row(panels.comparison_plots(comparison, result), [1, 1, 1], COMPARISON_PX))
    rows.append(_details(result, summary))
    figure = Image.new("RGB", (WIDTH_PX, HEADLINE_PX + sum(row.height for row in rows)), "white")
    write_centred(figure, (WIDTH_PX / 2, 4), _headline(summary, status), TITLE_PX)
    top_px = HEADLINE_PX
    for row in rows:
        figure.paste(row, (0, top_px))
        top_px += row.height
    signed = PngImagePlugin.PngInfo()
    signed.add_text("Software", SIGNATURE)
    with replacing(folder / FIGURE_NAME) as partial:
        figure.save(partial, "png", pnginfo=signed, compress_level=1)
