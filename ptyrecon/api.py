"""The Python interface. docs/python.md describes it; torch is imported only once it is needed."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ptyrecon.cluster.launchers import find_placement
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.design import loading
from ptyrecon.io.folder import EXPORT_NAME, RESULT_NAME, FolderChoice
from ptyrecon.messages import ExitStatus, InputError

if TYPE_CHECKING:
    import numpy as np

    from ptyrecon.workflows.run import Request, Run

DEVICES = ("auto", "cpu", "cuda")
STARTUP_TIMEOUT_S = 180
STEP_TIMEOUT_S = 600


class Design:
    """A design that has been checked. Get one from `load_design`."""

    def __init__(self, source: str, overrides: loading.Overrides) -> None:
        self._loaded = loading.load_design(source, overrides)

    @property
    def name(self) -> str:
        return self._loaded.name

    def to_dict(self) -> dict[str, Any]:
        """Every key, with all layers and defaults applied and absolute paths."""
        return self._loaded.design.as_written()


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
    slice_m: float | None = None  # from one slice to the next
    tilt_rad: "np.ndarray | None" = None  # (frames, 2)
    probe_basis: "np.ndarray | None" = None  # (basis probes, y, x) complex
    probe_weights: "np.ndarray | None" = None  # (frames, basis probes)
    object_modes: "np.ndarray | None" = None  # (modes, slices, y, x) complex: each mode's transmission

    def __repr__(self) -> str:
        return (
            f"<ptyrecon result in {self.folder}: {self.summary.get('status')}, {self.summary.get('final')}>"
        )

    def export(self, to: str, folder: str | os.PathLike[str] | None = None) -> list[Path]:
        """Write "tiff", "cxi" or "ptychodus" files, by default into RUN/export, and return their paths."""
        from ptyrecon.io.export import export
        from ptyrecon.io.result import read_result

        return export(read_result(self._file, "result"), to, Path(folder or self.folder / EXPORT_NAME))


def load_design(
    design: str | os.PathLike[str], *, facility: str = "local", overrides: Mapping[str, Any] | None = None
) -> Design:
    """Read and check a design, given by path or name. `overrides` maps dotted keys to values, like --set."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else os.fspath(value)

    assignments = tuple(
        f"{key}={json.dumps(value, default=plain, ensure_ascii=False)}"
        for key, value in (overrides or {}).items()
    )
    return Design(os.fspath(design), loading.Overrides(facility, assignments))


def execute(request: "Request", stop: StopRequest) -> tuple[ExitStatus, "Run"]:
    """What `reconstruct` and the train command share."""
    from ptyrecon.workflows.run import Run

    run = Run(request, find_placement(os.environ), stop)
    return run.execute(), run


def reconstruct(
    design: Design | str | os.PathLike[str],
    *,
    folder: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    frc: bool = False,
    device: str = "auto",
    verbosity: int = 1,
) -> Result:
    """Train a design, as `ptyrecon train` does, and open its result. `folder` is like --base-path.

    A run that diverged or was interrupted is returned too, and its summary says so.
    """
    loaded = (design if isinstance(design, Design) else load_design(design))._loaded
    if device not in DEVICES or verbosity not in range(4):
        raise InputError(f"device is one of {', '.join(DEVICES)}, and verbosity is from 0 to 3.")
    choice = FolderChoice(None, None if folder is None else os.fspath(folder), overwrite, resume)

    from ptyrecon.cluster.group import Timeouts
    from ptyrecon.workflows.run import Request

    request = Request(
        load_design=lambda: loaded,
        folder=choice,
        device=device,
        verbosity=verbosity,
        timeouts=Timeouts(STARTUP_TIMEOUT_S, STEP_TIMEOUT_S),
        frc=frc,
        shows_errors=False,
    )
    stop = StopRequest()
    with stop.on_interrupt():
        status, run = execute(request, stop)
    if status == ExitStatus.BAD_INPUT:
        raise InputError(run.error)
    if status == ExitStatus.FAILED:
        raise RuntimeError(run.error)
    if run.path is None or not run.has_begun:
        raise KeyboardInterrupt
    return open_result(run.path)


def open_result(run: str | os.PathLike[str]) -> Result:
    """Open a run's folder, or a `recon.h5`. Without a summary beside it, `summary` is empty."""
    from ptyrecon.io.folder import SUMMARY_NAME
    from ptyrecon.io.result import read_result
    from ptyrecon.io.summary import read_summary

    file = Path(run) if Path(run).is_file() else Path(run) / RESULT_NAME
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
    )
