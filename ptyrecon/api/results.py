"""Results and series, as Python programs open them."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ptyrecon.io.folder import EXPORT_KINDS, EXPORT_NAME, RESULT_NAME, SCANS_NAME, VOLUME_NAME
from ptyrecon.io.provenance import provenance_text
from ptyrecon.messages import InputError, suggest

if TYPE_CHECKING:
    import numpy as np

    from ptyrecon.io.projection import Projection
    from ptyrecon.io.result import Reconstruction


def _check_kind(to: str) -> None:
    if to not in EXPORT_KINDS:
        raise InputError(f"cannot export to '{to}'. Choose from: {', '.join(EXPORT_KINDS)}.")


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A run's `recon.h5` and `sum_train.yaml`. Get one from `reconstruct` or `open_result`."""

    folder: Path
    summary: dict[str, Any]
    object: "np.ndarray"  # (slices, y, x) complex
    phase: "np.ndarray"  # (slices, y, x), in radians
    probe: "np.ndarray"  # (modes, y, x) complex
    positions_m: "np.ndarray"  # (frames, 2)
    pixel_m: tuple[float, float]
    origin_m: tuple[float, float]
    flux: "np.ndarray | None"  # (frames,)
    background: "np.ndarray | None"  # (y, x)
    beam_shift_px: "np.ndarray | None"  # (frames, 2)
    mask: "np.ndarray | None"  # (y, x) bool, true where a pixel was used
    _file: Path
    _stored: "Reconstruction"
    slice_m: float | None = None  # from one slice to the next
    tilt_rad: "np.ndarray | None" = None  # (frames, 2)
    probe_basis: "np.ndarray | None" = None  # (basis probes, y, x) complex
    probe_weights: "np.ndarray | None" = None  # (frames, basis probes)
    object_modes: "np.ndarray | None" = None  # (modes, slices, y, x) complex: each mode's transmission

    def __repr__(self) -> str:
        return (
            f"<ptyrecon result in {self.folder}: {self.summary.get('status')}, {self.summary.get('final')}>"
        )

    @cached_property
    def _projection(self) -> "Projection":
        """The first release stored none."""
        from ptyrecon.analysis.projection import project

        return self._stored.projection or project(self._stored)

    @property
    def projected_phase(self) -> "np.ndarray":
        """(y, x) in radians: summed over the slices, unwrapped, and with no ramp."""
        return self._projection.phase_rad

    @property
    def projected_amplitude(self) -> "np.ndarray":
        return self._projection.amplitude

    @property
    def height_m(self) -> "np.ndarray | None":
        """(y, x): in reflection, the height that `projected_phase` stands for."""
        scale = self._stored.height_m_per_rad
        return None if scale is None else scale * self.projected_phase

    @property
    def scanned(self) -> "np.ndarray":
        """(y, x) bool: where the object was lit well enough to be believed."""
        return self._projection.scanned

    @property
    def reference(self) -> str:
        """Whether the empty space that has phase 0 and amplitude 1 was "found" or "stated", or is "none"."""
        return self._projection.reference

    def export(self, to: str, folder: str | os.PathLike[str] | None = None) -> list[Path]:
        """Write files as `ptyrecon export` does, by default into RUN/export, and return their paths."""
        from ptyrecon.analysis.projection import with_projection
        from ptyrecon.io.export import result_writers, write_exports
        from ptyrecon.io.result import read_result

        _check_kind(to)
        # From the file, as the caller may have changed the arrays.
        stored = with_projection(read_result(self._file, "result"))
        about = provenance_text(self.summary.get("provenance"))
        if to == "figure":
            from ptyrecon.report.paper import figure_writers

            writers = figure_writers(stored, about)
        else:
            writers = result_writers(stored, to, about)
        return write_exports(writers, Path(folder or self.folder / EXPORT_NAME))


def open_result(run: str | os.PathLike[str]) -> Result:
    """Open a run's folder, or a `recon.h5`. Without a summary beside it, `summary` is empty."""
    from ptyrecon.io.folder import SUMMARY_NAME
    from ptyrecon.io.result import read_result
    from ptyrecon.io.series_summary import is_series
    from ptyrecon.io.summary import read_summary

    file = Path(run) if Path(run).is_file() else Path(run) / RESULT_NAME
    if not file.is_file() and is_series(Path(run)):
        raise InputError(f"{run} holds a series. Open it with open_series, or open a folder in its scans/.")
    if not file.is_file():
        raise InputError(
            f"{run} has no {RESULT_NAME}. Give the folder of a run that has ended or been stopped."
        )
    found = read_result(file, "result")
    departures = found.complex_correction("object_modes")
    return Result(
        folder=file.parent,
        summary=read_summary(file.parent) if file.with_name(SUMMARY_NAME).exists() else {},
        object=found.transmission,
        phase=found.phase_rad,
        probe=found.probe,
        positions_m=found.positions_m,
        pixel_m=found.pixel_m,
        origin_m=found.origin_m,
        slice_m=found.slice_m,
        tilt_rad=found.corrections.get("tilt_rad"),
        probe_basis=found.complex_correction("probe_basis"),
        probe_weights=found.corrections.get("probe_weights"),
        object_modes=None if departures is None else found.transmission * (1 + departures),
        flux=found.corrections.get("flux"),
        background=found.corrections.get("background"),
        beam_shift_px=found.corrections.get("beam_shift_px"),
        mask=found.mask,
        _file=file,
        _stored=found,
    )


@dataclass(frozen=True, repr=False, eq=False)
class Series:
    """A series' stack, volume and summary. Get one from `reconstruct_series` or `open_series`."""

    folder: Path
    summary: dict[str, Any]
    purpose: str
    names: list[str]  # of the scans in the stack, in its order
    shifts_px: "np.ndarray"  # (scans, 2)
    pixel_m: tuple[float, float]
    origin_m: tuple[float, float]
    angles_deg: "np.ndarray | None"  # (scans,), like the next two
    energies_ev: "np.ndarray | None"
    spectrum: "np.ndarray | None"

    def __repr__(self) -> str:
        return f"<ptyrecon series in {self.folder}: {self.purpose}, {len(self.names)} scans>"

    def _images(self, name: str) -> "np.ndarray":
        from ptyrecon.io.stack import open_stack

        with open_stack(self.folder) as stack:
            return stack.images[name][()]

    @cached_property
    def phase(self) -> "np.ndarray":
        """(scans, y, x) in radians. Like the next two, it is read when it is first used."""
        return self._images("phase")

    @cached_property
    def amplitude(self) -> "np.ndarray":
        return self._images("amplitude")

    @cached_property
    def scanned(self) -> "np.ndarray":
        return self._images("scanned")

    @cached_property
    def voxel_m(self) -> tuple[float, float, float] | None:
        """None if there is no volume."""
        from ptyrecon.io.volume import open_volume

        if not (self.folder / VOLUME_NAME).exists():
            return None
        with open_volume(self.folder) as volume:
            return volume.voxel_m

    def _voxels(self, name: str) -> "np.ndarray | None":
        from ptyrecon.io.volume import open_volume

        if self.voxel_m is None:
            return None
        with open_volume(self.folder) as volume:
            return getattr(volume, name)[()]

    @cached_property
    def delta(self) -> "np.ndarray | None":
        """(y, z, x), of the refractive index 1 - δ + iβ. Like the next, it is read when it is first used."""
        return self._voxels("delta")

    @cached_property
    def beta(self) -> "np.ndarray | None":
        return self._voxels("beta")

    def scan(self, name: str) -> Result:
        """One scan's own result, also if it is not in the stack."""
        if not (self.folder / SCANS_NAME / name).is_dir():
            raise InputError(f"{self.folder} has no scan '{name}'. {suggest(name, self.names)}")
        return open_result(self.folder / SCANS_NAME / name)

    def export(self, to: str, folder: str | os.PathLike[str] | None = None) -> list[Path]:
        """As for a `Result`. Of a stitched series, it is the one object that is exported."""
        from ptyrecon.io.export import VOLUME_KINDS, stack_writers, volume_writers, write_exports
        from ptyrecon.io.stack import open_stack
        from ptyrecon.io.volume import open_volume

        if self.purpose == "stitch":
            return open_result(self.folder).export(to, folder)
        _check_kind(to)
        about = provenance_text(self.summary.get("provenance"))
        with ExitStack() as files:
            writers = stack_writers(files.enter_context(open_stack(self.folder)), to, about)
            if to in VOLUME_KINDS and self.voxel_m:
                writers |= volume_writers(files.enter_context(open_volume(self.folder)), to, about)
            return write_exports(writers, Path(folder or self.folder / EXPORT_NAME))


def open_series(run: str | os.PathLike[str]) -> Series:
    """Open the folder of a series that has its stack."""
    from ptyrecon.io.stack import open_stack
    from ptyrecon.io.summary import read_summary

    with open_stack(Path(run)) as stack:
        return Series(
            folder=Path(run),
            summary=read_summary(Path(run)),
            purpose=stack.purpose,
            names=stack.names,
            shifts_px=stack.shifts_px,
            pixel_m=stack.grid.pixel_m,
            origin_m=stack.grid.origin_m,
            angles_deg=stack.angles_deg,
            energies_ev=stack.energies_ev,
            spectrum=stack.spectrum,
        )
