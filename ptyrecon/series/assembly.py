"""From the runs of a series to its stack."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from ptyrecon.analysis.planes import plane_through
from ptyrecon.analysis.projection import referenced, sign_of_matter
from ptyrecon.analysis.series.alignment import Alignment, Loader, aligned_in_turn
from ptyrecon.analysis.series.spectroscopy import find_regions, optical_density
from ptyrecon.analysis.series.stitching import Mosaic, align_tiles
from ptyrecon.analysis.series.strays import cut_short, far_away
from ptyrecon.analysis.series.tomography import align_projections
from ptyrecon.design.fields import EmptySpace
from ptyrecon.io.files import replace_text
from ptyrecon.io.folder import RESULT_NAME, SPECTRUM_NAME
from ptyrecon.io.projection import Projection
from ptyrecon.io.result import Reconstruction, read_result, write_result
from ptyrecon.io.series_folder import SeriesFolder
from ptyrecon.io.series_summary import ScanEntry, SeriesSummary
from ptyrecon.io.stack import StackWriter, writing_stack
from ptyrecon.messages import RunWarning, listed

_NO_REFERENCE = RunWarning(
    "no_reference",
    "The scans have no empty space in common, so each optical density lacks an unknown constant. The "
    "spectrum is that of the densest part less the clearest. State empty_space if there is any.",
)


def result_of(run: Path) -> Reconstruction:
    return read_result(run / RESULT_NAME, "series")


def probe_offset_px(probe: np.ndarray) -> np.ndarray:
    """The frames cannot tell a shift of probe and object together, so the probe's centre is the anchor."""
    intensity = np.square(abs(probe[0]))
    centre_px = (np.indices(intensity.shape) * intensity).sum((1, 2)) / intensity.sum()
    return centre_px - np.array(intensity.shape) // 2


def _projection_of(run: Path) -> Projection:
    result = result_of(run)
    assert result.projection
    crop = result.projection.cropped()
    top_m, left_m = (crop.origin_m - probe_offset_px(result.probe) * result.pixel_m).tolist()
    return replace(crop, origin_m=(top_m, left_m))


def usable(entries: list[ScanEntry]) -> list[ScanEntry]:
    """Scans judged wrong are left out, unless most are. Then the whole series is wrong, and says so."""
    completed = [entry for entry in entries if entry.status == "completed" and not entry.error]
    good = [entry for entry in completed if entry.verdict != "wrong"]
    return good if 2 * len(good) >= len(completed) else completed


def _aligned(scans: list[Loader], entries: list[ScanEntry], purpose: str, device: torch.device) -> Alignment:
    if purpose == "tomography":
        return align_projections(scans, np.array([entry.angle_deg for entry in entries], float), device)
    if purpose == "stitch":
        return align_tiles(scans)
    order = np.argsort(np.array([entry.energy_ev for entry in entries], float))
    return aligned_in_turn(scans, order.tolist(), min(load().pixel_m for load in scans))


def align_usable(folder: SeriesFolder, summary: SeriesSummary, device: torch.device) -> Alignment:
    """A scan that would spoil the stack for all gets an error, and the others are aligned without it."""
    while True:
        entries = usable(summary.scans)
        scans: list[Loader] = [partial(_projection_of, folder.run_of(entry.name)) for entry in entries]
        corners_m = np.array([load().corners_m for load in scans])
        strays = {} if summary.purpose == "stitch" else cut_short(corners_m)
        if not strays:
            alignment = _aligned(scans, entries, summary.purpose, device)
            strays = far_away(corners_m - (alignment.shifts_px * alignment.grid.pixel_m)[:, None])
            if not strays:
                return alignment
        for index, cause in strays.items():
            entries[index].error = cause


class Assembly:
    """Writes the stack, and fills in the summary."""

    def __init__(self, folder: SeriesFolder, summary: SeriesSummary, empty_space: EmptySpace) -> None:
        self._folder = folder
        self._summary = summary
        self._empty_space = empty_space
        self._entries = usable(summary.scans)
        self._runs = [folder.run_of(entry.name) for entry in self._entries]
        self._scans: list[Loader] = [partial(_projection_of, run) for run in self._runs]

    def _values(self, name: str) -> np.ndarray:
        return np.array([getattr(entry, name) for entry in self._entries], float)

    def _placed(self, index: int, alignment: Alignment) -> Projection:
        return alignment.placed(self._scans[index](), index)

    def _stack_projections(self, stack: StackWriter, alignment: Alignment) -> None:
        for index in range(len(self._scans)):
            stack.put(index, self._placed(index, alignment))
        stack.add(angles_deg=self._values("angle_deg"))

    def _stack_energies(self, stack: StackWriter, alignment: Alignment) -> None:
        regions = find_regions(self._placed(index, alignment) for index in range(len(self._scans)))
        for index, entry in enumerate(self._entries):
            placed = self._placed(index, alignment)
            if regions:
                placed = regions.applied_to(placed)
                entry.optical_density = regions.density_of(placed)
            stack.put(index, placed, optical_density=optical_density(placed))
        stack.add(energies_ev=self._values("energy_ev"), spectrum=self._values("optical_density"))
        if regions:
            stack.add(spectrum_region=regions.dense, reference_region=regions.level)
        if not (regions and regions.has_empty_space):
            self._summary.warnings.append(_NO_REFERENCE)
        points = sorted(zip(self._values("energy_ev"), self._values("optical_density"), strict=True))
        rows = "".join(f"{energy_ev:.10g},{density:.6g}\n" for energy_ev, density in points)
        replace_text(self._folder.path / SPECTRUM_NAME, "energy_ev,optical_density\n" + rows)

    def _stack_tiles(self, stack: StackWriter, alignment: Alignment) -> None:
        mosaic = Mosaic(self._scans, alignment)
        first = result_of(self._runs[0])
        blended = mosaic.blended()
        whole = referenced(blended, self._empty_space, sign_of_matter(first))
        plane_rad = plane_through(blended.phase_rad, whole.level)
        scale = blended.amplitude[whole.level].mean()
        for index, (box, tile, _) in enumerate(mosaic.tiles()):
            phase_rad = np.where(tile.scanned, tile.phase_rad - plane_rad[box], 0)
            amplitude = np.where(tile.scanned, tile.amplitude / scale, 1)
            stack.put(index, replace(tile, phase_rad=phase_rad, amplitude=amplitude))
        stack.add(stitched_phase=whole.phase_rad, stitched_amplitude=whole.amplitude)
        self._summary.alignment["reference"] = whole.reference
        self._write_stitched(first, whole, alignment.shifts_px * whole.pixel_m)

    def _write_stitched(self, first: Reconstruction, whole: Projection, shifts_m: np.ndarray) -> None:
        """As the result of a single scan, with the frames of all, and the first one's probe."""
        positions_m = [
            result_of(run).positions_m - shift_m for run, shift_m in zip(self._runs, shifts_m, strict=True)
        ]
        result = Reconstruction(
            transmission=(whole.amplitude * np.exp(1j * whole.phase_rad))[None],
            phase_rad=whole.phase_rad[None],
            is_unwrapped=True,
            probe=first.probe,
            positions_m=np.concatenate(positions_m),
            pixel_m=whole.pixel_m,
            origin_m=whole.origin_m,
            wavelength_m=first.wavelength_m,
            radiation=first.radiation,
            propagation=first.propagation,
            distance_m=first.distance_m,
            projection=whole,
        )
        write_result(result, self._folder.path)

    def write(self, alignment: Alignment) -> None:
        summary = self._summary
        summary.alignment = dict(alignment.figures)
        tilt_deg = None if alignment.radii_px is None else math.degrees(alignment.tilt_rad)
        if tilt_deg is not None:
            summary.alignment["axis_tilt_deg"] = tilt_deg
        summary.warnings += alignment.warnings
        if alignment.doubts:
            names = listed([self._entries[index].name for index in sorted(alignment.doubts)])
            message = f"These scans may be misplaced in the stack, as the summary explains: {names}."
            summary.warnings.append(RunWarning("scans_not_aligned", message, len(alignment.doubts)))
        fill = {"tomography": self._stack_projections, "stitch": self._stack_tiles}
        energy_ev = self._entries[0].energy_ev if summary.purpose != "spectroscopy" else None
        facts = {"purpose": summary.purpose, "energy_ev": energy_ev, "axis_tilt_deg": tilt_deg}
        with writing_stack(
            self._folder.path, alignment.grid, [run.name for run in self._runs], facts
        ) as stack:
            fill.get(summary.purpose, self._stack_energies)(stack, alignment)
            stack.add(shifts_px=alignment.shifts_px)
        for index, entry in enumerate(self._entries):
            entry.in_stack = True
            entry.shift_px = alignment.shifts_px[index].round(3).tolist()
            entry.outlier = entry.outlier or alignment.doubts.get(index)
