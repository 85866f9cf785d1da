"""One scan of a series, from its file to its entry in the summary."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ptyrecon.data.opening import checked_frames
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.io.folder import RESULT_NAME
from ptyrecon.io.layouts.angle import stated_angle_deg
from ptyrecon.io.result import read_result
from ptyrecon.io.series_summary import ScanEntry
from ptyrecon.io.summary import read_summary
from ptyrecon.messages import InputError
from ptyrecon.physics.optics import PLANCK_TIMES_C_EV_M
from ptyrecon.plan.inputs import Inputs, open_inputs
from ptyrecon.series.members import Member, Roster
from ptyrecon.series.settled import Settled, design_for, with_settled

MAX_OPENED_FIRST = 20  # if so many scans are all refused, the design is at fault


def as_listed(entry: ScanEntry, member: Member) -> ScanEntry:
    """With the angle or the energy that the design gives it now."""
    if member.angle_rad is not None:
        return replace(entry, angle_deg=float(f"{math.degrees(member.angle_rad):.12g}"))
    return replace(entry, energy_ev=float(member.energy_ev)) if member.energy_ev else entry


def first_entry(loaded: LoadedDesign, member: Member) -> tuple[ScanEntry, ScanFile | None]:
    """With the angle that its file states, if that is needed. `loaded` is the design of the series."""
    assert loaded.design.series
    entry = as_listed(ScanEntry(member.name), member)
    if loaded.design.simulate:
        return entry, None
    design = design_for(loaded, member).design
    file = ScanFile.of(design)
    file = file.cut_to(member.frames) if member.frames else file
    if checked_frames(file.stated).num_frames == 1:  # any object fits it, so it would be judged sound
        raise InputError(
            f"{member.path} has only one frame, and so no overlap. Was it stopped?", "series.files"
        )
    if loaded.design.series.purpose == "tomography" and entry.angle_deg is None:
        entry.angle_deg = stated_angle_deg(file.container)
        if entry.angle_deg is None:
            raise InputError(f"{member.path} states no angle. Give a list or a table.", "series.angles")
    geometry = file.geometry(design)
    if loaded.design.series.purpose == "spectroscopy" and not (geometry.energy_ev or geometry.wavelength_m):
        raise InputError(f"{member.path} states no energy. Give a list or a table.", "series.energies")
    return entry, file


def opened(
    loaded: LoadedDesign, member: Member, settled: Settled | None, series: Path
) -> tuple[ScanEntry, LoadedDesign, ScanFile | None]:
    """The same, with the design of its run."""
    entry, file = first_entry(loaded, member)
    own = design_for(loaded, member)
    return entry, with_settled(own, file, settled, series) if settled else own, file


def open_first(loaded: LoadedDesign, roster: Roster) -> Inputs:
    """The first scan that opens. If none does, the first one's refusal is raised."""
    refusals = []
    for member in roster.members[:MAX_OPENED_FIRST]:
        try:
            with loaded.origins.cited():
                _, file = first_entry(loaded, member)
                return open_inputs(design_for(loaded, member), file)
        except InputError as error:
            refusals.append(error)
    raise refusals[0]


def with_outcome(entry: ScanEntry, run: Path) -> ScanEntry:
    """Of a run that has a result."""
    summary = read_summary(run)
    result = read_result(run / RESULT_NAME, "series")
    projection = result.projection
    assert projection
    total_phase = float(projection.phase_rad.sum(dtype=float) * math.prod(projection.pixel_m))
    # The probe is saved with the counts that get through, which an absorption edge changes.
    clearness = abs(result.transmission[:, projection.level]).prod(0).mean()
    is_photon = result.radiation == "photon" and result.wavelength_m
    return replace(
        entry,
        status=summary["status"],
        verdict=summary.get("verdict"),
        cause=summary.get("cause"),
        energy_ev=entry.energy_ev
        or (PLANCK_TIMES_C_EV_M / (result.wavelength_m or 1) if is_photon else None),
        chi2=summary["final"].get("chi2"),
        misfit=summary["final"].get("misfit"),
        counts_per_frame=float(np.square(clearness * abs(result.probe)).sum()),
        total_phase=total_phase if projection.empty.any() else None,
        reference=projection.reference,
    )
