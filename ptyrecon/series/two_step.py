"""From a tomography series' stack to its volume, and to that volume's resolution."""

from pathlib import Path

import numpy as np

from ptyrecon.analysis.projection import MIN_AMPLITUDE
from ptyrecon.analysis.resolution import RingCorrelation, shell_correlation
from ptyrecon.analysis.series.back_projection import BackProjector, slabs
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.io.progress import report_progress
from ptyrecon.io.stack import Stack
from ptyrecon.io.volume import writing_volume

CORRELATED_SHAPE = (64, 192)  # rows, and the side: of the middle of a large volume


def _read(stack: Stack, scans: np.ndarray, rows: slice, *names: str) -> list[np.ndarray]:
    return [stack.images[name][:, rows][scans] for name in names]


def write_volume(
    folder: Path,
    stack: Stack,
    scans: np.ndarray,
    radii_px: np.ndarray,
    wavelength_m: float,
    stop: StopRequest,
) -> None:
    """From some of the scans. May raise Stopped, and then leaves an earlier volume as it was."""
    assert stack.angles_deg is not None
    height, width = stack.grid.shape
    projector = BackProjector(stack.angles_deg[scans], width)
    with writing_volume(folder, stack.grid, wavelength_m, "two_step") as volume:
        for rows in slabs(stack.images["phase"], range(height)):
            if stop:
                raise Stopped
            phase_rad, amplitude, scanned = _read(stack, scans, rows, "phase", "amplitude", "scanned")
            log_amplitude = np.log(amplitude.clip(min=MIN_AMPLITUDE))
            volume.put(
                rows,
                log_amplitude=projector.slab(log_amplitude, scanned, radii_px[rows]),
                phase_rad=projector.slab(phase_rad, scanned, radii_px[rows]),
            )
            report_progress("rows of the volume", rows.stop, height)


def correlation_of_halves(stack: Stack, scans: np.ndarray, radii_px: np.ndarray) -> RingCorrelation:
    """Each half has every other one of these scans."""
    assert stack.angles_deg is not None
    height, _ = stack.grid.shape
    count, side = np.minimum(stack.grid.shape, CORRELATED_SHAPE).tolist()
    top = (height - count) // 2
    in_turn = scans[np.argsort(stack.angles_deg[scans] % 180, kind="stable")]
    halves = []
    for half in (in_turn[::2], in_turn[1::2]):
        projector = BackProjector(stack.angles_deg[half], side)
        parts = []
        for rows in slabs(stack.images["phase"], range(top, top + count)):
            phase_rad, scanned = _read(stack, half, rows, "phase", "scanned")
            parts.append(projector.slab(phase_rad, scanned, radii_px[rows]))
        halves.append(np.concatenate(parts))
    height_m, width_m = stack.grid.pixel_m
    return shell_correlation(halves[0], halves[1], (height_m, width_m, width_m))
