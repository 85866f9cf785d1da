"""The `report.html` of a series: its scans at a glance, with those that stand out."""

import math
from collections.abc import Callable, Iterator
from urllib.parse import quote

import numpy as np
from matplotlib.axes import Axes

from ptyrecon.design.changes import advice_for
from ptyrecon.io.folder import REPORT_NAME, RESULT_NAME, SCANS_NAME
from ptyrecon.io.result import read_result
from ptyrecon.io.series_folder import SeriesFolder
from ptyrecon.io.series_summary import ScanEntry, SeriesSummary
from ptyrecon.io.stack import Stack, open_stack
from ptyrecon.messages import InputError
from ptyrecon.report.html import as_text, banner, design_details, section, table, write_page
from ptyrecon.report.object_view import ObjectView, spanning
from ptyrecon.report.series_text import columns_of, remark_on
from ptyrecon.report.tiles import image_tile, plot_tile
from ptyrecon.report.volume_tiles import volume_tiles
from ptyrecon.report.wording import in_words, printable, verdict_text

MAX_THUMBNAILS = 36
THUMBNAIL_PX = 200
_UNJUDGED = {
    "running": "Still running. This page reloads itself.",
    "interrupted": "Stopped before its end. Go on with --resume.",
}


def _verdict(summary: SeriesSummary) -> str:
    headline = _UNJUDGED.get(summary.status, f"Failed: {summary.error}")
    if summary.verdict:
        headline = verdict_text(summary.verdict, None)
    facts = [f"A series for {summary.purpose}, of {summary.tally}."]
    warnings = [(each.code, each.message) for each in summary.warnings]
    return banner(summary.verdict or summary.status, headline, facts, warnings)


def _place_of(entry: ScanEntry, summary: SeriesSummary) -> tuple[float | None, str]:
    """Along the series, and the name of that axis."""
    if summary.purpose == "tomography":
        return entry.angle_deg, "angle (deg)"
    return (entry.energy_ev, "energy (eV)") if summary.purpose == "spectroscopy" else (None, "scan")


def _curves(
    summary: SeriesSummary, title: str, curves: dict[str, Callable[[ScanEntry], float | None]]
) -> str:
    """Scans with a remark are ringed. Nothing, if no scan has these figures."""
    points = []
    for number, entry in enumerate(summary.scans, 1):
        place, axis_name = _place_of(entry, summary)
        values = [figure(entry) for figure in curves.values()]
        if None not in values:
            points.append((number if place is None else place, bool(remark_on(entry)), *values))
    if not points:
        return ""
    places, is_marked, *columns = np.array(sorted(points), float).T

    def draw(axes: Axes) -> None:
        for label, column in zip(curves, columns, strict=True):
            axes.plot(places, column, ".-", label=label, linewidth=1)
            axes.plot(places[is_marked > 0], column[is_marked > 0], "o", mec="red", mfc="none", markersize=13)
        axes.set_xlabel(axis_name)
        if len(curves) > 1:
            axes.legend()

    return plot_tile(title, draw)


def _shift_along(axis: int) -> Callable[[ScanEntry], float | None]:
    return lambda entry: entry.shift_px[axis] if entry.shift_px else None


def _figures(summary: SeriesSummary) -> Iterator[str]:
    yield _curves(summary, "Residuals (1 is shot noise)", {"": lambda entry: entry.chi2})
    if summary.status == "running":
        return
    yield _curves(summary, "Counts in the beam, for a frame", {"": lambda entry: entry.counts_per_frame})
    yield _curves(summary, "Shifts that were undone (pixels)", {"y": _shift_along(0), "x": _shift_along(1)})
    if summary.purpose == "tomography":
        title = "Total phase (rad·m²), which should not change"
        yield _curves(summary, title, {"": lambda entry: entry.total_phase})


def _draw_by_angle(axes: Axes, image: np.ndarray, across: str, angles_deg: np.ndarray) -> None:
    axes.imshow(image, "gray", aspect="auto")
    ticks = np.unique(np.linspace(0, len(angles_deg) - 1, 5).round().astype(int))
    axes.set_yticks(ticks, [f"{angle:.4g}" for angle in angles_deg[ticks]])
    axes.set(xlabel=across, ylabel="angle (deg)")


def _tomogram(stack: Stack) -> Iterator[str]:
    assert stack.angles_deg is not None
    order = np.argsort(stack.angles_deg)
    profiles_rad = np.array([stack.images["phase"][index].sum(1) for index in order])
    row = int(abs(profiles_rad).mean(0).argmax())
    for image, title, across in (
        (
            stack.images["phase"][:, row][order],
            f"Sinogram of row {row} (rad); edges should be smooth",
            "column",
        ),
        (profiles_rad, "Phase summed along each row (rad); it should not change with the angle", "row"),
    ):
        yield plot_tile(title, _draw_by_angle, image, across, stack.angles_deg[order])


def _outcome(summary: SeriesSummary, folder: SeriesFolder) -> Iterator[str]:
    if not any(entry.in_stack for entry in summary.scans):
        return
    if summary.purpose == "stitch":
        view = ObjectView.of(read_result(folder.path / RESULT_NAME, "series"))
        for image, title in (
            (view.phase_rad, "Stitched phase (rad)"),
            (view.amplitude, "Stitched amplitude"),
        ):
            yield image_tile(view.framed(image), title, view.limits(image), view.pixel_m)
        return
    with open_stack(folder.path) as stack:
        if summary.purpose == "tomography":
            yield from _tomogram(stack)
            return
        yield _curves(summary, "Optical density", {"": lambda entry: entry.optical_density})
        index = int(np.nan_to_num(stack.spectrum).argmax()) if stack.spectrum is not None else 0
        density = np.where(stack.images["scanned"][index], stack.images["optical_density"][index], np.nan)
        title = f"Optical density of {printable(stack.names[index])}, where it is highest"
        yield image_tile(density, title, spanning(density), stack.grid.pixel_m)


def _thumbnails(summary: SeriesSummary, folder: SeriesFolder) -> Iterator[str]:
    """Of some scans from all over the series, and of those with a remark, on one scale."""
    done = [entry for entry in summary.scans if entry.chi2 is not None]
    marked = [entry.name for entry in done if remark_on(entry)][:MAX_THUMBNAILS]
    stride = math.ceil(len(done) / MAX_THUMBNAILS)
    limits = None
    for entry in (each for index, each in enumerate(done) if index % stride == 0 or each.name in marked):
        try:
            view = ObjectView.of(read_result(folder.run_of(entry.name) / RESULT_NAME, "series"))
        except InputError:  # it is being replaced
            continue
        limits = limits or view.limits(view.phase_rad)
        step = math.ceil(max(view.scanned.shape) / THUMBNAIL_PX)
        title = printable(entry.name) + " (!)" * (entry.name in marked)
        pixel_m = (view.pixel_m[0] * step, view.pixel_m[1] * step)
        yield image_tile(view.framed(view.phase_rad)[::step, ::step], title, limits, pixel_m)


def _scans(summary: SeriesSummary, folder: SeriesFolder) -> str:
    columns = columns_of(summary)
    rows = ["".join(f"<th>{name}</th>" for name in columns)]
    for entry, (_, *cells) in zip(summary.scans, zip(*columns.values(), strict=True), strict=True):
        name = as_text(entry.name)
        if (folder.run_of(entry.name) / REPORT_NAME).exists():
            name = f'<a href="{SCANS_NAME}/{quote(entry.name, errors="replace")}/{REPORT_NAME}">{name}</a>'
        start = '<td class="marked">' if remark_on(entry) else "<td>"
        rows.append("".join(f"{start}{cell}</td>" for cell in (name, *map(as_text, cells))))
    return "<h2>Scans</h2><table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def write_series_report(summary: SeriesSummary, folder: SeriesFolder, design_text: str) -> None:
    settled = {"scan": summary.settled_on, **summary.calibration, "cures": advice_for(summary.searched)}
    tables = [
        table("Settled once", in_words(settled)),
        table("Alignment", in_words(summary.alignment)),
        table("Volume", in_words(summary.volume or {})),
    ]
    parts = [
        _verdict(summary),
        section("Volume", 20, volume_tiles(summary, folder)),
        section("Result", 26, filter(None, _outcome(summary, folder))),
        section("Along the series", 16, filter(None, _figures(summary))),
        section("Phase of each scan (rad), before it is aligned", 9, _thumbnails(summary, folder)),
        _scans(summary, folder),
        section("Numbers", 20, filter(None, tables)),
        design_details(design_text),
    ]
    write_page(folder.path, summary.exp_name, summary.provenance, parts, reloads=summary.status == "running")
