"""`report.html`: the verdict on a run and its evidence, in one file that works offline."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from scipy import fft, ndimage

from ptyrecon.analysis.judge import Gain
from ptyrecon.analysis.residuals import Residuals
from ptyrecon.design.changes import advice_for
from ptyrecon.design.units import format_length
from ptyrecon.io.files import replace_text
from ptyrecon.io.folder import REPORT_NAME
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.summary import Summary
from ptyrecon.report import panels
from ptyrecon.report.instrument import basis_tiles, instrument_tiles
from ptyrecon.report.text import printable, verdict_text
from ptyrecon.report.tiles import colour_tile, image_tile, new_plot, plot_tile

MAX_SLICES = 12
MAX_MODES = 12
_STYLE = """
body{font:16px/1.45 system-ui,sans-serif;margin:0 auto;padding:1rem;max-width:72rem;
color:#1c2430;background:#fff}
h1{font-size:1.5rem;margin:0 0 .6rem}h2{font-size:1.15rem;margin:2rem 0 .6rem;border-bottom:1px solid #ccd3dc}
h1,li,td,pre{overflow-wrap:anywhere}pre{white-space:pre-wrap;background:#f3f5f8;padding:.8rem;font-size:.85rem}
.verdict{padding:.4rem 1rem;border-left:.4rem solid #b45309;background:#fef6e7}
.good{border-color:#15803d;background:#edf9f0}.bad{border-color:#b91c1c;background:#fdeeee}
.verdict li{margin:.4rem 0}.verdict ul{padding-left:1.1rem}
.tiles{display:grid;gap:1rem;grid-template-columns:repeat(auto-fill,minmax(min(var(--side),100%),1fr))}
figure{margin:0}figcaption{font-size:.9rem}.frame{position:relative}img{display:block;width:100%}
.bar{position:absolute;right:3%;bottom:calc(3% + 1.4em);height:4px;background:#000;outline:1px solid #fff;
font-size:.75rem}
.bar span{position:absolute;top:4px;right:0;min-width:100%;background:#fffc;color:#000;text-align:center;
line-height:1.4;white-space:nowrap}
.legend{display:flex;gap:.5rem;align-items:center;font-size:.8rem}
.legend i{flex:1;height:.6rem;outline:1px solid #ccd3dc}
table{border-collapse:collapse;align-self:start}
th,td{text-align:left;padding:.1rem .8rem .1rem 0;vertical-align:top}
th{font-weight:400;color:#566070}caption{text-align:left;font-weight:600}
"""
_KINDS = {"sound": "good", "doubtful": "", "wrong": "bad"}
_UNJUDGED = {
    "interrupted": ("", "Stopped before its end. Go on with --resume; nothing has been judged yet."),
    "diverged": (
        "bad",
        "Diverged: do not trust this image. It is the last good state. Check lr and the geometry.",
    ),
}


@dataclass(frozen=True)
class Contents:
    result: Reconstruction
    summary: Summary
    status: str
    residuals: Residuals | None
    design_text: str


def _text(value: object) -> str:
    return escape(printable(value))


def _verdict(contents: Contents) -> str:
    summary = contents.summary
    final = contents.summary.final
    if summary.verdict:
        kind, headline = _KINDS[summary.verdict], _text(verdict_text(summary.verdict, summary.cause))
    else:
        kind, headline = _UNJUDGED.get(contents.status, ("", "Completed, but not judged."))
    facts = [f"{summary.epochs_done} of {summary.epochs_planned} epochs on {summary.num_frames} frames."]
    if contents.residuals:
        facts.append(f"The residuals are {contents.residuals.chi2:.3g} times the shot noise.")
    if "resolution_m" in final:
        limit = ", limited by the pixel size" if final.get("resolution_limit") == "pixel" else ""
        facts.append(f"The resolution is {format_length(final['resolution_m'], 3)} (half period){limit}.")
    items = "".join(
        f"<li><code>{_text(each.code)}</code>: {_text(each.message)}</li>" for each in summary.warnings
    )
    listed = f"<ul>{items}</ul>" if items else ""
    return f'<div class="verdict {kind}"><p><strong>{headline}</strong> {" ".join(facts)}</p>{listed}</div>'


def _object(view: panels.ObjectView) -> Iterator[str]:
    for image, title in ((view.phase_rad, "Phase (rad)"), (view.amplitude, "Amplitude")):
        yield image_tile(view.framed(image), title, view.limits(image), view.pixel_m)


def _slices(view: panels.ObjectView, result: Reconstruction) -> Iterator[str]:
    if len(result.phase_rad) > 1:
        chosen = np.unique(np.linspace(0, len(result.phase_rad) - 1, MAX_SLICES).round().astype(int))
        layers = [view.levelled(result.phase_rad[index, :: view.stride, :: view.stride]) for index in chosen]
        lows, highs = zip(*map(view.limits, layers), strict=True)
        for index, layer in zip(chosen, layers, strict=True):
            yield image_tile(
                view.framed(layer), f"Slice {index + 1}, phase (rad)", (min(lows), max(highs)), view.pixel_m
            )


def _modes(result: Reconstruction) -> Iterator[str]:
    for index, (colours, share) in enumerate(panels.coloured_modes(result, MAX_MODES), 1):
        yield colour_tile(colours, f"Mode {index}: {share:.1%} of the power", result.pixel_m)
    yield from basis_tiles(result)


def _spectrum(view: panels.ObjectView) -> str:
    window = ndimage.gaussian_filter(view.scanned.astype(float), 3) ** 2
    detail = (view.phase_rad - np.average(view.phase_rad, weights=window + 1e-30)) * window
    power = fft.fftshift(abs(fft.fft2(detail, (max(detail.shape),) * 2)) ** 2) + 1e-30
    power /= power.max()
    title = f"Spectrum of the phase; its edge is a half period of {format_length(max(view.pixel_m), 3)}"
    return image_tile(power, title, (float(np.percentile(power, 5)), 1), palette="magma", is_log=True)


def _convergence(contents: Contents, view: panels.ObjectView) -> Iterator[str]:
    axes = new_plot()
    panels.draw_history(axes, contents.summary)
    axes.set_title("")
    yield plot_tile(axes, "Convergence")
    yield _spectrum(view)
    if curve := contents.summary.frc:
        axes = new_plot()
        share = 2 * max(contents.result.pixel_m) * np.array(curve["frequency_per_m"])
        axes.plot(share, curve["correlation"], label="two halves")
        axes.plot(share, curve["threshold"], "--", label="half bit")
        if resolution_m := contents.summary.final.get("resolution_m"):
            axes.axvline(max(contents.result.pixel_m) / resolution_m, color="grey")
        axes.set(xlabel="frequency over that of the pixels", ylim=(-0.1, 1.05), xlim=(0, 1.02))
        axes.legend()
        yield plot_tile(axes, "Fourier ring correlation")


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


def _dots(result: Reconstruction, by_input_frame: np.ndarray, title: str) -> str:
    values = by_input_frame[result.used]
    largest = np.argsort(np.nan_to_num(values))[-panels.MAX_DOTS // 10 :]
    shown = np.concatenate([np.arange(0, len(values), 1 + len(values) // panels.MAX_DOTS), largest])
    y, x = result.positions_px[shown].T
    axes = new_plot()
    dots = axes.scatter(x, y, c=values[shown], s=min(200, 40_000 / len(shown)), cmap="inferno", linewidths=0)
    axes.set(aspect="equal", xlabel="x (pixels)", ylabel="y (pixels)", facecolor="#dde6ee")
    axes.invert_yaxis()
    panels.add_colour_bar(dots)
    return plot_tile(axes, title)


def _scan(result: Reconstruction, residuals: Residuals | None) -> Iterator[str]:
    if residuals:
        yield _dots(result, residuals.by_frame, "Residuals over the scan (1 is shot noise)")
    if result.recorded_positions_m is not None:
        axes = new_plot()
        panels.draw_moves(axes, result)
        yield plot_tile(axes, "Position corrections")
    for name, values in result.corrections.items():
        if name in ("tilt_rad", "probe_weights"):  # which have pictures of their own
            continue
        if values.shape == result.positions_m.shape[:1]:
            yield _dots(result, values, f"Each frame's {name}")
        elif values.shape == result.positions_m.shape:
            axes = new_plot()
            panels.draw_arrows(axes, result, values, name)
            yield plot_tile(axes, f"Each frame's {name}")


def _table(caption: str, values: Mapping[str, Any]) -> str:
    rows = "".join(f"<tr><th>{_text(key)}</th><td>{_text(value)}</td></tr>" for key, value in values.items())
    return f"<table><caption>{caption}</caption>{rows}</table>" if values else ""


def _aberration(name: str, value: float) -> str:
    return format_length(value, 3) if name.startswith("C") else f"{math.degrees(value):.0f}°"


def _numbers(summary: Summary) -> Iterator[str]:
    keys = ("design", "facility", "device", "world_size", "global_batch_size", "launcher")
    yield _table("Run", {key: getattr(summary, key) for key in keys})
    for key in ("final", "timing", "calibration", "refinement", "cleaning"):
        values = dict(getattr(summary, key))
        aberrations = values.pop("aberrations", {})
        yield _table(key.capitalize(), values)
        yield _table(
            "Aberrations of the probe", {name: _aberration(name, size) for name, size in aberrations.items()}
        )


def _search(summary: Summary) -> str:
    if not summary.search:
        return ""
    rows = "".join(
        f"<tr><td>{_text(advice_for(entry['change']))}</td>"
        f"<td>{Gain(entry['gain'], entry['gain_error'])}</td>"
        f"<td>{'kept' if entry['kept'] else ''}</td></tr>"
        for entry in summary.search
    )
    return f"<h2>Search</h2><table><tr><th>Tried</th><th>Gain</th><th></th></tr>{rows}</table>"


def write_report(contents: Contents, folder: Path) -> None:
    result = contents.result
    view = panels.ObjectView(contents.result)
    name = _text(contents.summary.exp_name)
    sections = (
        ("Object", 26, _object(view)),
        ("Slices", 15, _slices(view, result)),
        ("Probe (hue is phase, brightness is amplitude)", 10, _modes(result)),
        ("Convergence and resolution", 20, _convergence(contents, view)),
        ("Frames", 20, _fit(contents.residuals)),
        ("Scan", 20, _scan(result, contents.residuals)),
        ("Specimen and instrument", 20, instrument_tiles(result, view)),
        ("Numbers", 20, _numbers(contents.summary)),
    )
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width,initial-scale=1">',
        f"<title>{name}: ptyrecon</title><style>{_STYLE}</style></head><body><h1>{name}</h1>",
        _verdict(contents),
    ]
    for title, side_rem, tiles in sections:
        if joined := "\n".join(tiles):
            parts.append(f'<h2>{title}</h2><div class="tiles" style="--side:{side_rem}rem">{joined}</div>')
    parts.append(_search(contents.summary))
    parts.append(f"<h2>Resolved design</h2><pre>{_text(contents.design_text)}</pre></body></html>\n")
    replace_text(folder / REPORT_NAME, "\n".join(parts))
