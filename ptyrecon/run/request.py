"""What a command, or a program, asks of a run."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ptyrecon.cluster.missing_gpus import unused_gpu_warnings
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.watch import Timeouts
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.io.folder import FolderChoice
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import InputError, RunWarning
from ptyrecon.selection.verdict import Precedent

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Watching:
    """Who looks at a run."""

    # Gets each epoch's entry of the history, and a way to the result so far.
    on_epoch: Callable[[dict[str, Any], Callable[[], Reconstruction]], None] | None = None
    # False for most scans of a series, which are drawn only if something is amiss.
    wants_pictures: bool = True


@dataclass(frozen=True)
class Request:
    design: LoadedDesign | InputError  # a refusal waits until the ranks have met, so that all end together
    folder: FolderChoice
    device: str
    verbosity: int
    timeouts: Timeouts
    frc: bool = False
    shows_errors: bool = True  # False where the caller raises them
    is_in_series: bool = False  # which says itself how to go on
    is_silent: bool = False  # where the caller tells how it went
    watching: Watching = field(default_factory=Watching)
    precedent: Precedent | None = None
    file: ScanFile | None = None  # the design's, if that is open already
    command: str = "called from Python"

    def loaded(self) -> LoadedDesign:
        if isinstance(self.design, InputError):
            raise self.design
        return self.design


def warn_of_unused_gpus(request: Request, loaded: LoadedDesign, ranks: Ranks) -> tuple[RunWarning, ...]:
    """At once, since reading and searching on CPUs may use up the job. They are also for the summary."""
    warnings = unused_gpu_warnings(request.device, ranks.device.type, loaded.facility_has_gpus)
    for warning in warnings:
        log.warning("%s", warning.message)
    return warnings
