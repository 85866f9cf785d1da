"""One rank's way through a run: design, folder, frames, model, stages, result."""

import logging
import shlex
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ptyrecon.cluster.group import Timeouts, run_together
from ptyrecon.cluster.launchers import Placement
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.data.scan import Scan, combine_shares, read_share
from ptyrecon.design.loading import LoadedDesign, Overrides, design_text, load_design
from ptyrecon.design.schema import Design
from ptyrecon.engines.problem import Problem
from ptyrecon.files import replace_text
from ptyrecon.problems import ExitStatus, InputError
from ptyrecon.report.folder import (
    CHECKPOINT_NAME,
    DESIGN_NAME,
    LOG_NAME,
    RESULT_NAME,
    SUMMARY_NAME,
    FolderChoice,
    RunFolder,
)
from ptyrecon.report.summary import Status, Summary
from ptyrecon.report.text import pairs
from ptyrecon.train.checkpoint import Manifest, load_checkpoint, read_manifest, save_checkpoint
from ptyrecon.train.display import Display
from ptyrecon.train.first_model import first_model, result_of
from ptyrecon.train.guard import Diverged
from ptyrecon.train.identity import compare_stages, data_identity, design_identity, refuse_differences
from ptyrecon.train.plan import Plan, make_plan
from ptyrecon.train.progress import Progress
from ptyrecon.train.record import Record, Silence
from ptyrecon.train.trainer import Trainer

log = logging.getLogger(__name__)

_EXIT_STATUS = {
    "completed": ExitStatus.DONE,
    "interrupted": ExitStatus.INTERRUPTED,
    "diverged": ExitStatus.DIVERGED,
}


@dataclass(frozen=True)
class Request:
    """What the command line asks for."""

    design: str
    overrides: Overrides
    folder: FolderChoice
    device: str
    verbosity: int
    timeouts: Timeouts


def _refuse_result_as_input(design: Design, folder: Path) -> None:
    for key, file in (
        ("model.start_from", design.model.start_from),
        ("model.probe.file", design.model.probe.file),
    ):
        if file and Path(file).resolve() in (folder.resolve(), (folder / RESULT_NAME).resolve()):
            raise InputError(
                f"this run would replace {file}, which it starts from. Give it another --exp-name.", key
            )


class Run:
    def __init__(self, request: Request, placement: Placement, stop: StopRequest) -> None:
        self._request, self._placement, self._stop = request, placement, stop
        self._display = Display(request.verbosity, is_first=placement.rank == 0)
        self._path: Path | None = None
        self._folder: RunFolder | None = None  # on rank 0
        self._record: Record | None = None  # on rank 0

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
            if self._path:
                self._display.log_to(self._path / LOG_NAME, with_earlier=self._placement.rank == 0)
        log.error("%s", cause)
        with suppress(OSError):
            if self._record:
                self._record.fail(cause)

    def _work(self, ranks: Ranks) -> ExitStatus:
        started_s, choice = time.perf_counter(), self._request.folder
        with ranks.refusing_together():
            loaded = load_design(self._request.design, self._request.overrides)
            plan = make_plan(loaded, ranks.world_size)
        path, manifest = self._enter_folder(loaded, ranks)
        with ranks.refusing_together():
            if manifest and manifest.global_batch_size != plan.partition.global_batch_size:
                log.info("Keeping the run's global batch of %d.", manifest.global_batch_size)
                plan = make_plan(loaded, ranks.world_size, manifest.global_batch_size)
            progress, identity = manifest.progress if manifest else Progress(), design_identity(plan)
            if manifest:
                refuse_differences(path, manifest, identity)
                progress.warnings += compare_stages(path, manifest, plan.design.train_conf.stages)
        scan = self._load_scan(loaded, plan, ranks)
        if scan is None:
            log.warning("Stopped while reading the frames. Nothing was changed; start again with --resume.")
            return ExitStatus.INTERRUPTED
        identity |= data_identity(scan)
        if manifest:
            refuse_differences(path, manifest, identity)
        load_s = time.perf_counter() - started_s

        with ranks.refusing_together(), loaded.origins.cited():
            model, probe_scale = first_model(plan, scan, ranks.device)
        problem = Problem(model, scan, plan.partition, plan.propagator, ranks)
        progress.train_s += time.perf_counter() - started_s - load_s
        trainer = Trainer(
            problem,
            plan.design.train_conf.stages,
            progress,
            self._stop,
            lambda trainer: save_checkpoint(trainer, path, identity),
            plan.design.checkpoint_interval_s,
        )
        with ranks.refusing_together():
            if manifest:
                load_checkpoint(trainer, path, manifest)
                log.info("Resuming after %d epochs and %d steps.", progress.epochs_done, progress.step)

        if self._folder:
            summary = self._first_summary(loaded, plan, ranks, path)
            summary.timing["load_s"] = load_s
            summary.calibration |= {} if probe_scale is None else {"probe_scale": probe_scale}
            self._record = Record(
                self._folder, summary, self._display, lambda: result_of(model, plan, scan), plan.source.truth
            )
            if choice.overwrite:
                self._folder.clear()
            elif manifest is None and self._folder.holds(SUMMARY_NAME):
                log.info("The earlier attempt left no checkpoint, so the run starts again.")
            self._begin_record(self._record, plan, trainer, path)
        return self._train(trainer)

    def _enter_folder(self, loaded: LoadedDesign, ranks: Ranks) -> tuple[Path, Manifest | None]:
        choice = self._request.folder
        with ranks.refusing_together():
            if ranks.is_first:
                self._folder = RunFolder(choice.preferred(loaded.design.base_path, loaded.name), choice)
        self._path = path = Path(
            ranks.text_from(0, str(self._folder.path.absolute()) if self._folder else "")
        )
        resumes = ranks.those_where(
            choice.resume and self._folder is not None and self._folder.holds(CHECKPOINT_NAME)
        )
        with ranks.refusing_together():
            if not path.is_dir():
                raise InputError(
                    f"the run folder {path} cannot be seen. Choose a --base-path that all nodes share."
                )
            with loaded.origins.cited():
                _refuse_result_as_input(loaded.design, path)
            manifest = read_manifest(path) if resumes else None
        return path, manifest

    def _load_scan(self, loaded: LoadedDesign, plan: Plan, ranks: Ranks) -> Scan | None:
        """None if the ranks were asked to stop meanwhile."""
        partition = plan.partition
        with ranks.refusing_together(), loaded.origins.cited():
            share = read_share(plan.source, partition.frames_of(ranks.rank), partition.held_out, self._stop)
        if ranks.those_where(share is None) or share is None:
            return None
        log.debug("Rank 0 holds %d frames in %.1f MB.", len(share.frames), share.counts.nbytes / 1e6)
        with loaded.origins.cited():
            return combine_shares(plan.source, share, len(partition.training), ranks)

    def _first_summary(self, loaded: LoadedDesign, plan: Plan, ranks: Ranks, path: Path) -> Summary:
        return Summary(
            design=loaded.name,
            facility=loaded.facility,
            exp_name=self._request.folder.exp_name or path.resolve().name,
            launcher=self._placement.launcher,
            backend=ranks.backend,
            device=ranks.device.type,
            world_size=ranks.world_size,
            local_batch_size=plan.partition.local_batch_size,
            global_batch_size=plan.partition.global_batch_size,
            num_frames=plan.source.frames.num_frames,
            epochs_planned=sum(stage.epochs for stage in plan.design.train_conf.stages),
        )

    def _begin_record(self, record: Record, plan: Plan, trainer: Trainer, path: Path) -> None:
        self._display.log_to(path / LOG_NAME)
        replace_text(path / DESIGN_NAME, design_text(plan.resolved()))
        summary, device = record.summary, trainer.ranks.device
        derived: dict[str, Any] = plan.derived(device.type)
        hardware = (
            torch.cuda.get_device_name(device)
            if device.type == "cuda"
            else f"{torch.get_num_threads()} threads"
        )
        log.info("Run %s: %d x %s (%s)", path, summary.world_size, device.type, hardware)
        log.info(
            "%d frames of %d x %d, pixel %s, global batch %d",
            summary.num_frames, *derived["frame_shape"], derived["object_pixel"], summary.global_batch_size,
        )  # fmt: skip
        log.debug("%s", pairs(derived))
        for warning in (
            *self._placement.warnings,
            *plan.warnings,
            *trainer.problem.scan.warnings,
            *trainer.progress.warnings,
        ):
            record.warn(warning)
        record.begin(trainer.progress)

    def _train(self, trainer: Trainer) -> ExitStatus:
        status: Status = "completed"
        final: dict[str, float] = {}
        try:
            try:
                trainer.train(self._record or Silence())
            except Diverged as cause:
                status = "diverged"
                if self._record:
                    log.error(
                        "Diverged: %s Check lr and the geometry. The result is the last good state.", cause
                    )
            final = trainer.final_fit()
        except Stopped:
            status = "interrupted"
        trainer.save()
        if self._record:
            trainer.state.guard.restore()  # half an epoch has not been checked, and may have blown up
            self._record.finish(trainer.progress, status, final)
            if status == "interrupted":
                reason = self._stop.cause or "a signal to another rank"
                log.warning(
                    "Stopped by %s. To go on, add: --resume --base-path %s",
                    reason,
                    shlex.quote(str(self._path)),
                )
        return _EXIT_STATUS[status]
