"""`report.html`: the verdict on a run and its evidence, in one file that works offline."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from scipy import fft, ndimage

from ptyrecon.analysis.diagnostics.residuals import Residuals
from ptyrecon.design.changes import advice_for
from ptyrecon.design.units import format_length
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.summary import Summary
from ptyrecon.report import panels
from ptyrecon.report.depth import section_tiles, slice_tiles
from ptyrecon.report.html import as_text, banner, design_details, section, table, write_page
from ptyrecon.report.instrument import basis_tiles, instrument_tiles
from ptyrecon.report.object_view import ObjectView, spanning
from ptyrecon.report.tiles import coloured, framed, image_tile, plot_tile, tile, wave_tile
from ptyrecon.report.wording import aberrations_in_words, in_words, outcome_of, timing_in_words, verdict_text

MAX_MODES = 12
EMPTY_COLOUR = (0, 115, 255)
TILE_MAPS = (("tile_defocus_m", "Each tile's defocus (µm)", 1e-6), ("tile_misfit", "Each tile's misfit", 1.0))
_UNJUDGED = {
    "running": "Still running, and not judged yet. This page reloads itself.",
    "live": "Following the scan. This is a rough fit, and is not judged yet. This page reloads itself.",
    "trying": "Trying cures for this fit, which is the best so far. This page reloads itself.",
    "interrupted": "Stopped before its end. Go on with --resume; nothing has been judged yet.",
    "diverged": "Diverged: do not trust this image. It is the last good state. Check lr and the geometry.",
}


@dataclass(frozen=True)
class Contents:
    result: Reconstruction
    summary: Summary
    status: str
    residuals: Residuals | None
    design_text: str


def _verdict(contents: Contents) -> str:
    summary = contents.summary
    final = contents.summary.final
    headline = _UNJUDGED.get(contents.status, "Completed, but not judged.")
    if summary.verdict:
        headline = verdict_text(summary.verdict, summary.cause)
    facts = [f"{summary.epochs_done} of {summary.epochs_planned} epochs on {summary.num_frames} frames."]
    if summary.is_of_sketch and summary.live:
        facts = [
            f"{summary.live['frames_arrived']} frames have arrived, and {summary.num_frames} are fitted."
        ]
    if contents.residuals:
        facts.append(f"The residuals are {contents.residuals.chi2:.3g} times the shot noise.")
    if "resolution_m" in final:
        limit = ", limited by the pixel size" if final.get("resolution_limit") == "pixel" else ""
        facts.append(f"The resolution is {format_length(final['resolution_m'], 3)} (half period){limit}.")
    facts.append(f"Phase and amplitude are {ObjectView.of(contents.result).reference_text}.")
    warnings = [(each.code, each.message) for each in summary.warnings]
    return banner(summary.verdict or contents.status, headline, facts, warnings)


def _object(view: ObjectView) -> Iterator[str]:
    for image, title in ((view.phase_rad, "Phase (rad)"), (view.amplitude, "Amplitude")):
        yield image_tile(view.framed(image), title, view.limits(image), view.pixel_m)


def _reference(view: ObjectView) -> Iterator[str]:
    if view.empty.any():
        colours = coloured(view.framed(view.phase_rad), view.limits(view.phase_rad))
        colours[view.empty] = colours[view.empty] // 2 + np.array(EMPTY_COLOUR, np.uint8) // 2
        title = "The empty space that is the reference, in blue"
        yield tile(title, framed(colours, title, view.pixel_m))
        empty_rad = np.where(view.empty, view.phase_rad, np.nan)
        reach_rad = float(np.nanpercentile(abs(empty_rad), 99.8))
        limits = (-reach_rad, reach_rad)
        yield image_tile(empty_rad, "Its phase (rad), which should be flat", limits, view.pixel_m, "RdBu_r")


def _modes(result: Reconstruction) -> Iterator[str]:
    for index, share in enumerate(panels.mode_shares(result)[:MAX_MODES]):
        yield wave_tile(result.probe[index], f"Mode {index + 1}: {share:.1%}", result.probe_pixel_m)
    yield from basis_tiles(result)


def _spectrum(view: ObjectView) -> str:
    window = ndimage.gaussian_filter(view.scanned.astype(np.float32), 3) ** 2
    detail = (view.phase_rad - np.average(view.phase_rad, weights=window + 1e-30)) * window
    power = fft.fftshift(abs(fft.fft2(detail, (max(detail.shape),) * 2)) ** 2) + 1e-30
    power /= power.max()
    title = f"Spectrum of the phase; its edge is a half period of {format_length(max(view.pixel_m), 3)}"
    return image_tile(power, title, (float(np.percentile(power, 5)), 1), palette="magma", is_log=True)


def _convergence(contents: Contents, view: ObjectView) -> Iterator[str]:
    yield plot_tile("Convergence", panels.draw_history, contents.summary)
    yield _spectrum(view)
    if contents.summary.frc:
        figures = (
            contents.summary.frc,
            max(contents.result.pixel_m),
            contents.summary.final.get("resolution_m"),
        )
        yield plot_tile("Fourier ring correlation", panels.draw_correlation, *figures)


def _fit(residuals: Residuals | None) -> Iterator[str]:
    if residuals:
        brightest = float(np.nanmax(residuals.measured)) or 1.0
        for frame, title in ((residuals.measured, "measured"), (residuals.modelled, "modelled")):
            yield image_tile(
                frame,
                f"Frame {residuals.sample_frame}, {title}",
                (1e-5 * brightest, brightest),
                palette="viridis",
                is_log=True,
            )
        worst = max(2 * min(1.0, residuals.chi2), float(np.nanpercentile(residuals.by_pixel, 99.9)))
        yield image_tile(
            residuals.by_pixel, "Residuals over the detector (1 is shot noise)", (0, worst), palette="inferno"
        )


def _scan(result: Reconstruction, residuals: Residuals | None) -> Iterator[str]:
    if residuals:
        yield plot_tile(
            "Residuals over the scan (1 is shot noise)", panels.draw_dots, result, residuals.by_frame
        )
    if result.recorded_positions_m is not None:
        yield plot_tile("Position corrections", panels.draw_moves, result)
    for name, title, unit in TILE_MAPS if "tile_misfit" in result.corrections else ():
        values = result.corrections[name] / unit
        if np.isfinite(values).any():
            yield image_tile(values, title, spanning(values), palette="viridis")
    for name, values in result.corrections.items():
        title = f"Each frame's {name.removesuffix('_px').replace('_', ' ')}"
        if name in ("tilt_rad", "probe_weights"):  # which have pictures of their own
            continue
        if values.shape == result.positions_m.shape[:1]:
            yield plot_tile(title, panels.draw_dots, result, values)
        elif values.shape == result.positions_m.shape:
            yield plot_tile(title, panels.draw_arrows, result, values)


def _numbers(contents: Contents) -> Iterator[str]:
    summary = contents.summary
    result = contents.result
    scan = {
        "frames": summary.num_frames,
        "pixel_m": list(dict.fromkeys(result.pixel_m)),
        "wavelength_m": result.wavelength_m,
        "slices": len(result.phase_rad),
        "probe_modes": len(result.probe),
    }
    machine = {
        "design": summary.design,
        "machine": f"{summary.world_size} × {summary.device}, at {summary.facility}",
        "frames a step": summary.global_batch_size,
    }
    yield table("The fit", in_words(summary.final))
    yield table("Scan and model", in_words(scan))
    yield table("Found before the fit", in_words(summary.calibration))
    yield table("Refined", in_words(summary.refinement))
    aberrations = aberrations_in_words(summary.refinement.get("aberrations", {}))
    yield table(f"Aberrations of the {'pupil' if result.is_fourier else 'probe'}", aberrations)
    yield table("Reference", in_words(summary.reference))
    yield table("Cleaning", in_words(summary.cleaning))
    yield table("The run", machine | timing_in_words(summary.timing, summary.world_size))


def _search(summary: Summary) -> str:
    if not summary.search:
        return ""
    rows = "".join(
        f"<tr><td>{entry['after_epoch']}</td><td>{as_text(advice_for(entry['change']) or 'train on')}</td>"
        f"<td>{as_text(outcome_of(entry))}</td></tr>"
        for entry in summary.search
    )
    heads = "<tr><th>After epoch</th><th>Tried</th><th>Outcome</th></tr>"
    return f"<h2>Cures</h2><table>{heads}{rows}</table>"


def write_report(contents: Contents, folder: Path) -> None:
    """A run that is still going gets only the pictures that are quick to draw."""
    result = contents.result
    view = ObjectView.of(result)
    is_running = contents.status in ("running", "trying", "live")
    probes = "Pupil" if result.is_fourier else "Probe modes and their power"
    parts = [
        _verdict(contents),
        section("Object", 26, _object(view)),
        section("Slices", 15, slice_tiles(result, view)),
        section("Sections along the beam", 26, () if is_running else section_tiles(result, view)),
        section(
            f"{probes} (hue is phase, brightness is amplitude)",
            10,
            _modes(result),
        ),
        section("Convergence and resolution", 20, _convergence(contents, view)),
    ]
    if not is_running:
        parts += [
            section("Reference", 20, _reference(view)),
            section("Frames", 20, _fit(contents.residuals)),
            section(
                "Scan and instrument",
                20,
                chain(_scan(result, contents.residuals), instrument_tiles(result, view)),
            ),
        ]
    parts += [
        _search(contents.summary),
        section("Numbers", 20, filter(None, _numbers(contents))),
        design_details(contents.design_text),
    ]
    write_page(folder, contents.summary.exp_name, contents.summary.provenance, parts, reloads=is_running)
