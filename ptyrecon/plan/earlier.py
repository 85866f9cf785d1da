"""`model.start_from`: checks that an earlier result suits this scan, and takes over its positions."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ptyrecon.data.source import ScanSource
from ptyrecon.design.units import format_length
from ptyrecon.io.folder import RESULT_NAME
from ptyrecon.io.result import Reconstruction, read_result
from ptyrecon.messages import InputError, RunWarning
from ptyrecon.physics.canvas import Canvas
from ptyrecon.physics.optics import Optics

KEY = "model.start_from"
# Refinement moves a position by less than this; another rotation or scan step moves it by more.
MAX_QUIET_MOVE_PX = 10
MAX_PIXEL_SCALE = 1.25


def _with_scale_over(start: Reconstruction, optics: Optics) -> Reconstruction:
    """Its refined pixel holds, whether or not the design's geometry has been corrected since."""
    scale = np.array([start.pixel_m[0] / optics.pixel_m[0]])
    is_plausible = 1 / MAX_PIXEL_SCALE < scale[0] < MAX_PIXEL_SCALE
    return replace(
        start, corrections={**start.corrections, "pixel_scale": scale if is_plausible else np.ones(1)}
    )


def _at_incidence_of(start: Reconstruction, optics: Optics) -> Optics:
    """Its angle holds as well, since its pixel depends on that."""
    if start.incidence_rad is None or optics.incidence_rad is None:
        return optics
    return optics.at_incidence(math.copysign(start.incidence_rad, optics.incidence_rad))


def read_start(path: Path, source: ScanSource) -> Reconstruction:
    start = read_result(path / RESULT_NAME if path.is_dir() else path, KEY, as_start=True)
    if "pixel_scale" in start.corrections:
        start = _with_scale_over(start, source.optics)
    scale = start.corrections.get("pixel_scale", 1.0)
    pixel_m = np.multiply(_at_incidence_of(start, source.optics).pixel_m, scale)
    is_same_pixel = np.allclose(start.pixel_m, pixel_m, rtol=1e-4, atol=0)
    for what, theirs, ours, is_same in (
        ("frames", len(start.positions_m), len(source.input_positions_m), None),
        ("frame shape", start.probe.shape[1:], source.optics.window, None),
        (
            "pixel",
            " x ".join(map(format_length, start.pixel_m)),
            source.optics.describe_pixel(),
            is_same_pixel,
        ),
    ):
        if not (theirs == ours if is_same is None else is_same):
            raise InputError(
                f"{path} differs from this scan in its {what}: {theirs} against {ours}. "
                "To take only its probe, use model.probe.file with dataset: probe.",
                KEY,
            )
    return start


def with_earlier_positions(source: ScanSource, start: Reconstruction) -> tuple[ScanSource, list[RunWarning]]:
    """The stored positions already have their axes, rotation and refinement, so none is applied again."""
    _, height, width = start.transmission.shape
    canvas = Canvas((height, width), start.pixel_m, start.origin_m, source.optics.window)
    optics = _at_incidence_of(start, source.optics)
    if "pixel_scale" in start.corrections:
        optics = replace(optics, pixel_m=start.pixel_m)
    placed = replace(source, input_positions_m=start.positions_m, canvas=canvas, optics=optics)
    corners, _ = canvas.locate(placed.positions_m)
    if corners.min() < 0 or (corners + canvas.window > canvas.shape).any():
        raise InputError(
            "its positions reach beyond its object. Was it made from only a part of the scan?", KEY
        )
    moved_px = abs((placed.positions_m - source.positions_m) / start.pixel_m).max()
    message = (
        f"The positions come from {KEY}. They lie up to {moved_px:.0f} pixels from those of this design."
    )
    warnings = [RunWarning("positions_replaced", message)] if moved_px > MAX_QUIET_MOVE_PX else []
    return placed, warnings
