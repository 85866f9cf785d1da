"""Reconstructing from Python: a design, a series, or arrays in memory."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ptyrecon.api.designs import Design, DesignSource, load_design
from ptyrecon.api.results import Result, Series, open_result, open_series
from ptyrecon.cluster.launchers import find_placement
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.io.folder import FolderChoice
from ptyrecon.messages import ExitStatus, InputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike

    from ptyrecon.io.result import Reconstruction
    from ptyrecon.run.request import Request
    from ptyrecon.run.run import Run
    from ptyrecon.series.run import SeriesRun

DEVICES = ("auto", "cpu", "cuda")
STARTUP_TIMEOUT_S = 180
STEP_TIMEOUT_S = 600


@dataclass(eq=False)
class Epoch:
    """What a callback gets. Its arrays are made when first asked for, which must be during the call."""

    number: int  # from 1
    figures: dict[str, Any]  # the epoch's entry in the summary's history
    _make_result: "Callable[[], Reconstruction] | None"

    @cached_property
    def _result(self) -> "Reconstruction":
        if self._make_result is None:
            raise RuntimeError("the run has gone on since this epoch. Ask for its arrays in the callback.")
        return self._make_result()

    @property
    def object(self) -> "np.ndarray":
        return self._result.transmission

    @property
    def probe(self) -> "np.ndarray":
        return self._result.probe

    @property
    def positions_m(self) -> "np.ndarray":
        return self._result.positions_m

    @property
    def projected_phase(self) -> "np.ndarray":
        assert self._result.projection
        return self._result.projection.phase_rad


Callback = Callable[[Epoch], object]


class _Caller:
    """Stops the run with a checkpoint if the callback returns True or raises."""

    def __init__(self, callback: Callback, stop: StopRequest) -> None:
        self._callback = callback
        self._stop = stop
        self.raised: Exception | None = None

    def __call__(self, figures: dict[str, Any], make_result: "Callable[[], Reconstruction]") -> None:
        import numpy as np

        epoch = Epoch(figures["epoch"], dict(figures), make_result)
        try:
            answer = self._callback(epoch)
        except Exception as error:
            self.raised = error
            answer = True
        epoch._make_result = None
        if answer is True or answer is np.True_:  # and not whatever a plotting call happens to return
            self._stop.cause = "the callback"


def execute(request: "Request", stop: StopRequest) -> "tuple[ExitStatus, Run | SeriesRun]":
    """What the functions here and the train command share."""
    from ptyrecon.run.run import Run

    kind: type[Run | SeriesRun] = Run
    if not isinstance(request.design, InputError) and request.design.design.series:
        from ptyrecon.series import run as series_run

        kind = series_run.SeriesRun
    run = kind(request, find_placement(os.environ), stop)
    return run.execute(), run


def _train(
    design: Design,
    folder: str | os.PathLike[str] | None,
    callback: Callback | None,
    *,
    resume: bool,
    overwrite: bool,
    frc: bool,
    device: str,
    verbosity: int,
) -> tuple[ExitStatus, Path]:
    if device not in DEVICES or verbosity not in range(4):
        raise InputError(f"device is one of {', '.join(DEVICES)}, and verbosity is from 0 to 3.")
    choice = FolderChoice(None, None if folder is None else os.fspath(folder), overwrite, resume)

    from ptyrecon.cluster.watch import Timeouts
    from ptyrecon.run.request import Request, Watching

    stop = StopRequest()
    caller = _Caller(callback, stop) if callback else None
    request = Request(
        design=design._loaded,
        folder=choice,
        device=device,
        verbosity=verbosity,
        timeouts=Timeouts(STARTUP_TIMEOUT_S, STEP_TIMEOUT_S),
        frc=frc,
        shows_errors=False,
        watching=Watching(on_epoch=caller),
    )
    with stop.on_interrupt():
        status, run = execute(request, stop)
    if caller and caller.raised:
        raise caller.raised
    if status == ExitStatus.BAD_INPUT:
        raise InputError(run.error)
    if status == ExitStatus.FAILED:
        raise RuntimeError(run.error)
    if run.path is None or not run.has_begun:
        raise KeyboardInterrupt
    return status, run.path


def reconstruct(
    design: Design | DesignSource,
    *,
    folder: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    frc: bool = False,
    device: str = "auto",
    verbosity: int = 1,
    callback: Callback | None = None,
) -> Result:
    """Train a design, as `ptyrecon train` does, and open its result. `folder` is like --base-path.

    A run that diverged or was interrupted is returned too, and its summary says so.
    """
    design = design if isinstance(design, Design) else load_design(design)
    if design._loaded.design.series:
        raise InputError(f"the design {design.name} is for a series. Give it to reconstruct_series.")
    _, path = _train(
        design,
        folder,
        callback,
        resume=resume,
        overwrite=overwrite,
        frc=frc,
        device=device,
        verbosity=verbosity,
    )
    return open_result(path)


def reconstruct_series(
    design: Design | DesignSource,
    *,
    folder: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    verbosity: int = 1,
) -> Series:
    """The same for a design with a `series`. One that is interrupted has no stack, and raises."""
    design = design if isinstance(design, Design) else load_design(design)
    if not design._loaded.design.series:
        raise InputError(f"the design {design.name} has no series. Give it to reconstruct.")
    status, path = _train(
        design,
        folder,
        None,
        resume=resume,
        overwrite=overwrite,
        frc=False,
        device=device,
        verbosity=verbosity,
    )
    if status == ExitStatus.INTERRUPTED:
        raise KeyboardInterrupt
    return open_series(path)


def reconstruct_arrays(
    frames: "ArrayLike",
    positions: "ArrayLike | None" = None,
    *,
    design: Mapping[str, Any],
    mask: "ArrayLike | None" = None,
    probe: "ArrayLike | None" = None,
    **options: Any,
) -> Result:
    """Like `reconstruct`, whose `options` it takes, but on arrays. `design` holds the other keys.

    `frames` is (scan axes..., y, x). `positions` is (frames, 2), as (y, x) in metres unless the design says
    otherwise; a raster needs none. The arrays are neither changed nor saved.
    """
    import numpy as np

    from ptyrecon.io.formats.in_memory import lending

    given = {
        "data.frames": frames,
        "data.positions": positions,
        "data.mask": mask,
        "model.probe.dataset": probe,
    }
    names = dict(zip(given, ("frames", "positions", "mask", "probe"), strict=True))
    arrays = {names[key]: np.asarray(array).view() for key, array in given.items() if array is not None}
    for array in arrays.values():
        array.flags.writeable = False
    with lending(arrays) as file:
        keys = {"data.file": file} | {key: name for key, name in names.items() if name in arrays}
        return reconstruct(load_design(design, overrides=keys), **options)
