"""The report's pictures of what the model holds beyond object, probe and positions."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from ptyrecon.io.result import Reconstruction
from ptyrecon.report import panels
from ptyrecon.report.object_view import ObjectView
from ptyrecon.report.tiles import image_tile, plot_tile, wave_tile

MAX_SHOWN = 6


def basis_tiles(result: Reconstruction) -> Iterator[str]:
    """A varying probe's basis, to stand beside the modes."""
    basis = result.complex_correction("probe_basis")
    if basis is None:
        return
    sizes = result.corrections["probe_weights"][result.used].std(0)
    for index, wave in enumerate(basis[:MAX_SHOWN]):
        yield wave_tile(wave, f"Variation {index + 1}: {sizes[index]:.1%} RMS", result.pixel_m)


def _draw_weights(axes: Axes, result: Reconstruction) -> None:
    frames = np.arange(len(result.positions_m))[result.used]
    for index, weights in enumerate(result.corrections["probe_weights"][result.used].T[:MAX_SHOWN], 1):
        axes.plot(frames, weights, label=str(index), linewidth=1)
    axes.set(xlabel="frame", ylabel="weight")
    axes.legend(loc="upper right")


def _draw_tilt(axes: Axes, result: Reconstruction) -> None:
    """Each axis against the place along it, which is where a bend shows."""
    tilts_mrad = 1e3 * result.corrections["tilt_rad"][result.used]
    shown = slice(None, None, 1 + len(tilts_mrad) // panels.MAX_DOTS)
    for places_px, along_mrad, name in zip(result.positions_px.T, tilts_mrad.T, "yx", strict=True):
        axes.plot(places_px[shown], along_mrad[shown], ".", label=f"along {name}")
    axes.set(xlabel="place along the same axis (pixels)", ylabel="tilt (mrad)")
    axes.legend()


def _object_modes(result: Reconstruction, view: ObjectView) -> str:
    departures = view.cut(np.moveaxis(result.corrections["object_modes"], -1, 0)).sum(2)  # (2, modes, y, x)
    spread = np.sqrt(np.square(departures).sum(0).mean(0))
    return image_tile(
        view.framed(spread), "How the object's modes differ (RMS)", view.limits(spread), view.pixel_m
    )


def instrument_tiles(result: Reconstruction, view: ObjectView) -> Iterator[str]:
    held = result.corrections
    if "tilt_rad" in held:
        yield plot_tile("The specimen's tilt over the scan", _draw_tilt, result)
    if "probe_weights" in held:
        yield plot_tile("The probe's variations over the scan", _draw_weights, result)
    if "object_modes" in held:
        yield _object_modes(result, view)
    if "point_spread" in held:
        spread = held["point_spread"]
        yield image_tile(spread, "The detector's point spread, as given", (0, float(spread.max())))
