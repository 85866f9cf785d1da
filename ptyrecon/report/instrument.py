"""The report's pictures of what the model holds beyond object, probe and positions."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ptyrecon.io.result import Reconstruction
from ptyrecon.report import panels
from ptyrecon.report.axis import Axis
from ptyrecon.report.plot import Plot
from ptyrecon.report.tiles import colour_tile, image_tile, plot_tile

MAX_SHOWN = 6


def basis_tiles(result: Reconstruction) -> Iterator[str]:
    """A varying probe's basis, to stand beside the modes."""
    basis = result.complex_correction("probe_basis")
    if basis is None:
        return
    as_modes = replace(result, probe=basis)
    sizes = result.corrections["probe_weights"][result.used].std(0)
    for index, (picture, _) in enumerate(panels.coloured_modes(as_modes, MAX_SHOWN)):
        yield colour_tile(picture, f"Variation {index + 1}: {sizes[index]:.1%} RMS", result.pixel_m)


def _weights(result: Reconstruction) -> str:
    plot = Plot(Axis("frame", is_whole=True), Axis("weight"))
    frames = np.arange(len(result.positions_m))[result.used]
    for index, weights in enumerate(result.corrections["probe_weights"][result.used].T[:MAX_SHOWN], 1):
        plot.add_curve(frames, weights, str(index), line_px=1)
    return plot_tile(plot, "The probe's variations over the scan")


def _tilt(result: Reconstruction) -> str:
    """Each axis against the place along it, which is where a bend shows."""
    plot = Plot(Axis("place along the same axis (pixels)"), Axis("tilt (mrad)"))
    tilts_mrad = 1e3 * result.corrections["tilt_rad"][result.used]
    shown = slice(None, None, 1 + len(tilts_mrad) // panels.MAX_DOTS)
    for places_px, along_mrad, name in zip(result.positions_px.T, tilts_mrad.T, "yx", strict=True):
        plot.add_curve(places_px[shown], along_mrad[shown], f"along {name}", line_px=0, dot_px=5)
    return plot_tile(plot, "The specimen's tilt over the scan")


def _object_modes(result: Reconstruction, view: panels.ObjectView) -> str:
    departures = view.cut(np.moveaxis(result.corrections["object_modes"], -1, 0)).sum(2)  # (2, modes, y, x)
    spread = np.sqrt(np.square(departures).sum(0).mean(0))
    return image_tile(
        view.framed(spread), "How the object's modes differ (RMS)", view.limits(spread), view.pixel_m
    )


def instrument_tiles(result: Reconstruction, view: panels.ObjectView) -> Iterator[str]:
    held = result.corrections
    if "tilt_rad" in held:
        yield _tilt(result)
    if "probe_weights" in held:
        yield _weights(result)
    if "object_modes" in held:
        yield _object_modes(result, view)
    if "point_spread" in held:
        spread = held["point_spread"]
        yield image_tile(spread, "The detector's point spread, as given", (0, float(spread.max())))
