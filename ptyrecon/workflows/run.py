"""One rank's way through a run: design, folder, frames, model, stages, result."""

import logging
import shlex
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ptyrecon.cluster.devices import describe_device
from ptyrecon.cluster.group import Timeouts, run_together
from ptyrecon.cluster.launchers import Placement
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.design.loading import LoadedDesign, design_text
from ptyrecon.io.files import replace_text
from ptyrecon.io.folder import (
    CHECKPOINT_NAME,
    DESIGN_NAME,
    LOG_NAME,
    SUMMARY_NAME,
    FolderChoice,
    RunFolder,
)
from ptyrecon.io.summary import Status, Summary
from ptyrecon.messages import ExitStatus
from ptyrecon.report.display import Display
from ptyrecon.report.text import pairs
from ptyrecon.train.guard import Diverged
from ptyrecon.train.initial import result_of
from ptyrecon.train.plan import Plan, make_plan
from ptyrecon.train.trainer import NullObserver, Trainer
from ptyrecon.workflows.preparation import Prepared, prepare
from ptyrecon.workflows.record import Record
from ptyrecon.workflows.verdict import Verdict

log = logging.getLogger(__name__)

_HEADLINE_FACTS = ("num_frames", "frame_shape", "object_pixel", "global_batch_size", "kernel")
_EXIT_STATUS = {
    "completed": ExitStatus.DONE,
    "interrupted": ExitStatus.INTERRUPTED,
    "diverged": ExitStatus.DIVERGED,
}


@dataclass(frozen=True)
class Request:
    """What the command line asks for."""

    load_design: Callable[[], LoadedDesign]
    folder: FolderChoice
    device: str
    verbosity: int
    timeouts: Timeouts
    frc: bool = False
    shows_errors: bool = True  # False where the caller raises them


class Run:
    def __init__(self, request: Request, placement: Placement, stop: StopRequest) -> None:
        self._request, self._placement, self._stop = request, placement, stop
        self._display = Display(
            request.verbosity, is_first=placement.rank == 0, shows_errors=request.shows_errors
        )
        self.path: Path | None = None
        self.has_begun = False
        self._folder: RunFolder | None = None  # on rank 0
        self._record: Record | None = None  # on rank 0

    @property
    def error(self) -> str:
        return self._display.last_error or "the run ended on another rank, whose output names the cause."

    def execute(self) -> ExitStatus:
        request = self._request
        try:
            return run_together(
                self._work, self._report_failure, self._placement, request.device, request.timeouts
            )
        finally:
            self._display.close()
            if self._folder:
                self._folder.release()

    def _report_failure(self, cause: str) -> None:
        """Called on rank 0, or on another rank when rank 0 is the one that failed."""
        self._display.hide_progress()
        with suppress(OSError):  # the disk may be the cause
            if self.path:
                self._display.log_to(self.path / LOG_NAME, with_earlier=self._placement.rank == 0)
        log.error("%s", cause)
        with suppress(OSError):
            if self._record:
                self._record.fail(cause)

    def _work(self, ranks: Ranks) -> ExitStatus:
        choice = self._request.folder
        with ranks.refusing_together():
            loaded = self._request.load_design()
            plan = make_plan(loaded, ranks.world_size)
        with ranks.refusing_together():
            if ranks.is_first:
                self._folder = RunFolder(choice.preferred(loaded.design.base_path, loaded.name), choice)
        self.path = Path(ranks.text_from(0, str(self._folder.path.absolute()) if self._folder else ""))
        try:
            prepared = prepare(loaded, plan, self.path, choice.resume, ranks, self._stop)
        except Stopped:
            log.warning("Stopped while reading the frames. Nothing was changed.")
            return ExitStatus.INTERRUPTED
        if self._folder:
            self._open_record(self._folder, loaded, prepared)
        self.has_begun = True
        return self._train(prepared.plan, prepared.trainer, self.path)

    def _first_summary(self, folder: RunFolder, loaded: LoadedDesign, prepared: Prepared) -> Summary:
        plan, ranks, scan = prepared.plan, prepared.trainer.ranks, prepared.trainer.problem.scan
        judged = scan.good.numpy().tobytes() + plan.partition.held_out.tobytes()
        return Summary(
            design=loaded.name,
            facility=loaded.facility,
            exp_name=self._request.folder.exp_name or folder.path.resolve().name,
            launcher=self._placement.launcher,
            backend=ranks.backend,
            device=ranks.device.type,
            world_size=ranks.world_size,
            local_batch_size=plan.partition.local_batch_size,
            global_batch_size=plan.partition.global_batch_size,
            num_frames=plan.source.frames.num_frames,
            epochs_planned=sum(stage.epochs for stage in plan.design.train_conf.stages),
            data_id=f"{zlib.crc32(judged, scan.checksum % 2**32):08x}",
            timing=prepared.timing,
            calibration=prepared.calibration,
            cleaning=plan.describe_cleaning() | scan.bad_pixels | {"empty_frames": len(scan.empty)},
        )

    def _open_record(self, folder: RunFolder, loaded: LoadedDesign, prepared: Prepared) -> None:
        """The first change to the folder, now that the input has proved good."""
        plan, problem, progress = prepared.plan, prepared.trainer.problem, prepared.trainer.progress
        summary = self._first_summary(folder, loaded, prepared)
        result = partial(result_of, problem.model, plan, problem.scan)
        self._record = Record(folder, summary, self._display, result, plan.source.truth)
        if self._request.folder.overwrite:
            folder.clear()
        elif folder.holds(SUMMARY_NAME) and not folder.holds(CHECKPOINT_NAME):
            log.info("The earlier attempt left no checkpoint, so the run starts again.")
        self._display.log_to(folder.path / LOG_NAME)
        replace_text(folder.path / DESIGN_NAME, design_text(plan.resolved()))

        derived = plan.derived(problem.device.type)
        log.info("Run %s on %d x %s", folder.path, summary.world_size, describe_device(problem.device))
        log.info("%s", pairs({key: derived[key] for key in _HEADLINE_FACTS}))
        if summary.calibration:
            log.info("Found %s", pairs(summary.calibration))
        log.debug("%s", pairs(derived))
        for warning in (
            *self._placement.warnings,
            *plan.warnings,
            *problem.scan.warnings,
            *progress.warnings,
        ):
            self._record.warn(warning)
        self._record.begin(progress)

    def _train(self, plan: Plan, trainer: Trainer, path: Path) -> ExitStatus:
        status: Status = "completed"
        verdict = Verdict()
        try:
            try:
                trainer.train(self._record or NullObserver())
            except Diverged as cause:
                status = "diverged"
                if self._record:
                    log.error(
                        "Diverged: %s Check lr and the geometry. The result is the last good state.", cause
                    )
            self._display.hide_progress()
            verdict.measure(plan, trainer)
            if status == "completed" and self._request.frc:
                verdict.find_resolution(plan, trainer, path, self._stop)
        except Stopped:
            status = "interrupted"
        trainer.save()
        if self._record:
            trainer.state.guard.restore()  # half an epoch has not been checked, and may have blown up
            if status == "completed":
                verdict.diagnose(plan, trainer, self._stop)
            self._record.finish(trainer.progress, status, verdict, design_text(plan.resolved()))
            if status == "interrupted":
                reason = self._stop.cause or "a signal to another rank"
                log.warning(
                    "Stopped by %s. To go on, add: --resume --base-path %s",
                    reason,
                    shlex.quote(str(self.path)),
                )
        return _EXIT_STATUS[status]
