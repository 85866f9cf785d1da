"""Whether a series should be fitted jointly, and whether it can be."""

import math

import numpy as np

from ptyrecon.analysis.diagnostics.of_image import overlap_of
from ptyrecon.data.source import ScanSource
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.units import format_size
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.series_folder import SeriesFolder
from ptyrecon.io.series_summary import ScanEntry
from ptyrecon.messages import InputError
from ptyrecon.partition.sectors import sectors_for
from ptyrecon.plan.memory import COMPLEX_BYTES
from ptyrecon.series.assembly import result_of

KEY = "series.joint"
SAMPLED_SCANS = 7
MIN_OVERLAP = 0.5  # of the probe's width, for a scan to stand alone
MAX_NOISE_SHARE = 0.015  # shot noise in a pixel's phase, over the RMS of the specimen's
# In complex arrays of that size. The voxels have their momentum, the guard keeps both, and a step needs the
# rest. The bands hold the projections, their light, and copies of both.
VOLUME_COPIES = 12
BAND_COPIES = 8


def _noise_share(result: Reconstruction, entry: ScanEntry) -> float:
    projection = result.projection
    assert projection
    counts_per_px = (entry.counts_per_frame or 0) * len(result.positions_px) / projection.scanned.sum()
    contrast_rad = float(projection.phase_rad[projection.scanned].std())
    return 1 / (2 * math.sqrt(counts_per_px) * contrast_rad + 1e-30)


def why_joint(design: DesignValues, folder: SeriesFolder, entries: list[ScanEntry]) -> str | None:
    """None if the scans can stand alone. It rests on their results alone, so every rank finds the same."""
    assert design.series
    if design.series.purpose != "tomography" or design.series.joint is False or not entries:
        return None
    if design.series.joint is True:
        return "the design asks for it"
    figures = []
    for entry in entries[:: math.ceil(len(entries) / SAMPLED_SCANS)]:
        result = result_of(folder.run_of(entry.name))
        figures.append((overlap_of(result), _noise_share(result, entry)))
    overlap, noise_share = np.median(figures, 0)
    if overlap < MIN_OVERLAP:
        return f"neighbouring frames overlap by only {max(overlap, 0):.0%} of the probe's width"
    if noise_share > MAX_NOISE_SHARE:
        return f"the shot noise in a scan's phase is {noise_share:.1%} of its contrast"
    return None


def check_model(design: DesignValues) -> None:
    """Of the design as the user wrote it."""
    if design.geometry.propagation == "fourier":
        raise InputError(
            "the joint fit is for a scanned probe, not for Fourier ptychography. Set it to false.", KEY
        )
    if design.model.object.slices > 1 or design.model.object.modes > 1:
        raise InputError(
            "the joint fit gives each angle one slice and one object mode. "
            "Remove the others from model.object, or set this to false.",
            KEY,
        )


def model_bytes(design: DesignValues, scans: int, band: tuple[int, int], side: int, world_size: int) -> int:
    """What a rank needs beside its frames."""
    height, width = band
    own_scans = math.ceil(scans / min(world_size, sectors_for(scans)))
    numbers = VOLUME_COPIES * side**2 * height + BAND_COPIES * own_scans * height * width
    return numbers * COMPLEX_BYTES[design.precision]


def check_memory(needed_bytes: int, budget_bytes: float, height: int, side: int) -> None:
    if needed_bytes > budget_bytes:
        raise InputError(
            f"a joint fit of {height} x {side} x {side} voxels needs {format_size(needed_bytes)} on each "
            f"rank, which has a memory_budget of {format_size(budget_bytes)}. Give each rank more memory, "
            f"make the voxels larger with data.crop, or set {KEY} to false.",
            KEY,
        )


def check_beforehand(
    design: DesignValues, first: ScanSource, scans: int, world_size: int, budget_bytes: float
) -> None:
    """Refuses a joint fit that the design asks for, by what its first scan shows."""
    if design.series and design.series.joint is True:
        check_model(design)
        band = first.canvas.shape
        check_memory(model_bytes(design, scans, band, band[1], world_size), budget_bytes, *band)
