"""One rank's way through a run: design, folder and frames; rounds that fit, judge and cure; the result."""

import logging
import shlex
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from ptyrecon.cluster.group import run_alone, run_together
from ptyrecon.cluster.launchers import Placement
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.garbage import release_memory
from ptyrecon.io.files import FailedWrites
from ptyrecon.io.folder import LOG_NAME, RESULT_NAME, FolderChoice
from ptyrecon.io.growing import growing_files
from ptyrecon.io.run_folder import RunFolder
from ptyrecon.io.summary import Status
from ptyrecon.messages import ExitStatus, RunWarning, WriteError
from ptyrecon.model.model import Model
from ptyrecon.plan.inputs import Inputs, open_inputs
from ptyrecon.report.display import Display
from ptyrecon.run.first_summary import first_summary
from ptyrecon.run.following import Follower
from ptyrecon.run.preparation import Prepared, prepare, prepare_round
from ptyrecon.run.record import Record
from ptyrecon.run.request import Request, warn_of_unused_gpus
from ptyrecon.run.resolution import find_resolution, has_finished_halves
from ptyrecon.selection.history import Searched
from ptyrecon.selection.microscope_verdict import MicroscopeVerdict
from ptyrecon.selection.rounds import Round
from ptyrecon.selection.trial_runner import TrialRunner
from ptyrecon.selection.verdict import Verdict
from ptyrecon.tiling.field import PILOT_ONLY, Field
from ptyrecon.train.fit import Fit, fit
from ptyrecon.train.progress import Progress
from ptyrecon.train.take_over import model_after

log = logging.getLogger(__name__)

_EXIT_STATUS = {
    "completed": ExitStatus.DONE,
    "interrupted": ExitStatus.INTERRUPTED,
    "diverged": ExitStatus.DIVERGED,
}


def _claim_folder(choice: FolderChoice, loaded: LoadedDesign) -> RunFolder:
    inputs = loaded.input_files
    start = inputs.get("model.start_from")
    if start and start.is_dir():
        inputs["model.start_from"] = start / RESULT_NAME
    return RunFolder(
        choice.preferred(loaded.design.base_path, loaded.name), choice, loaded.origins.path, inputs
    )


class Run:
    def __init__(self, request: Request, placement: Placement, stop: StopRequest) -> None:
        self._request = request
        self._placement = placement
        self._stop = stop
        is_shown = placement.rank == 0 and not request.is_silent
        self._display = Display(request.verbosity, is_first=is_shown, shows_errors=request.shows_errors)
        self.path: Path | None = None
        self.has_begun = False
        self.verdict = Verdict(precedent=request.precedent)
        self.failed = FailedWrites()
        self._gpu_warnings: tuple[RunWarning, ...] = ()
        self._follower: Follower | None = None  # of a live run
        self._folder: RunFolder | None = None  # on rank 0
        self._record: Record | None = None  # on rank 0

    @property
    def error(self) -> str:
        return self._display.last_error or "the run ended on another rank, whose output names the cause."

    def execute(self, alone: Ranks | None = None) -> ExitStatus:
        """On all ranks of the job together, unless this process is to work `alone`."""
        request = self._request
        status = ExitStatus.FAILED
        try:
            if alone:
                status = run_alone(self._work, self._report_failure, alone)
            else:
                status = run_together(
                    self._work, self._report_failure, self._placement, request.device, request.timeouts
                )
            return status
        finally:
            self._display.close()
            if self._record and status != ExitStatus.FAILED:
                self._record.withdraw()
            if self._folder:
                self._folder.release()

    def _report_failure(self, cause: str) -> None:
        """Called on rank 0, or on another rank when rank 0 is the one that failed."""
        self._display.hide_progress()
        if self.path:
            self._display.log_to(self.path / LOG_NAME, self.failed, with_earlier=self._placement.rank == 0)
        log.error("%s", cause)
        if self._record:
            self._record.fail(cause)
        if self._folder and self.failed:
            with suppress(OSError):
                self._folder.restore_replaced()

    def _work(self, ranks: Ranks) -> ExitStatus:
        choice = self._request.folder
        with ranks.refusing_together():
            loaded = self._request.loaded()
            self._gpu_warnings = warn_of_unused_gpus(self._request, loaded, ranks)
            inputs = None if loaded.design.live else open_inputs(loaded, self._request.file)
        with ranks.refusing_together(), loaded.origins.cited():
            if ranks.is_first:
                self._folder = _claim_folder(choice, loaded)
                self._record = Record(self._folder, self._display, self.failed, self._request)
        self.path = Path(ranks.text_from(0, str(self._folder.path.absolute()) if self._folder else ""))
        with loaded.origins.cited():
            try:
                if inputs:
                    return self._run_rounds(inputs, self.path, choice.resume, ranks)
                with growing_files():
                    return self._run_live(loaded, self.path, ranks)
            except Stopped:
                if not self._request.is_in_series:
                    log.warning("Stopped while reading the frames. Nothing was changed.")
                return ExitStatus.INTERRUPTED
            except WriteError as error:
                self.failed.add(error)
                raise

    def _run_live(self, loaded: LoadedDesign, path: Path, ranks: Ranks) -> ExitStatus:
        """Raises Stopped on a request before the first picture."""
        if self._record:
            self._record.await_frames()
        follower = Follower(loaded, path, self._placement, ranks, self._stop, self.failed, self._record)
        self._follower = follower
        if self._request.folder.resume:
            follower.resume()
        while True:
            try:
                inputs = follower.follow()
                status = self._run_rounds(inputs, path, follower.has_checkpoint, ranks)
            except Stopped:
                if not follower.sketch:
                    raise
                follower.show("interrupted")
                self.has_begun = True
                self._tell_how_to_resume(path)
                return ExitStatus.INTERRUPTED
            if status != ExitStatus.DONE or not follower.has_more():
                return status
            log.info("More frames have come after all.")
            follower.resume()

    def _tell_how_to_resume(self, path: Path) -> None:
        reason = self._stop.cause or "a signal to another rank"
        log.warning("Stopped by %s. To go on, add: --resume --base-path %s", reason, shlex.quote(str(path)))

    def _run_rounds(self, inputs: Inputs, path: Path, resume: bool, ranks: Ranks) -> ExitStatus:
        """Raises Stopped on a request before the frames are read."""
        if self._record and (autos := inputs.loaded.design.autos()):
            self._record.open_early(f"Finding {', '.join(autos.values())}.")
        prepared = prepare(inputs, path, resume, ranks, self._stop, self.failed)
        model = self._follower.sketch.hand_over(prepared) if self._follower else None
        fitted = self._fit(prepared, ranks, model)
        del model
        self.has_begun = True
        while True:
            status, searched = self._judge(fitted, prepared)
            standing = replace(prepared.standing, searched=searched)
            if status != "completed" or not searched.goes_on_after(prepared.standing.searched):
                return self._conclude(fitted, replace(prepared, standing=standing), status)
            if not searched.starts_anew:
                prepared = prepare_round(standing, ranks, self._stop, earlier=prepared)
                model = model_after(fitted.problem.model, prepared.plan, prepared.scan, ranks)
                del fitted
                standing.progress.begin_next_stage()
            else:
                model = None
                del fitted, prepared
                release_memory()  # the frames are read again, and there may be no room for both
                outdated = searched.outdated_warnings()
                kept = [each for each in standing.progress.warnings if each.code not in outdated]
                standing = replace(
                    standing, progress=Progress(warnings=kept, train_s=standing.progress.train_s)
                )
                # A stop waits for the first step, so that there is a checkpoint of the new start.
                prepared = prepare_round(standing, ranks, StopRequest())
            fitted = self._fit(prepared, ranks, model)

    def _fit(self, prepared: Prepared, ranks: Ranks, model: Model | None = None) -> Fit:
        if record := self._record:
            summary = first_summary(
                prepared, record.name, record.provenance, self._placement, ranks, self._gpu_warnings
            )
            summary.live = self._follower.figures() if self._follower else None
            record.prepare_for(prepared.plan, summary)
        return fit(
            prepared.plan,
            prepared.scan,
            ranks,
            stop=self._stop,
            model=model,
            progress=prepared.standing.progress,
            checkpointer=prepared.checkpointer,
            observer=self._record,
        )

    def _save_result(self, fitted: Fit, path: Path) -> None:
        """On all ranks together, unless rank 0 has it already."""
        record = self._record
        if not fitted.problem.ranks.those_where(record is not None and not record.has_result):
            return
        result = None
        with self.failed.noting(path / RESULT_NAME):
            result = fitted.result()
        if record and result:
            record.save_result(result)
        fitted.problem.ranks.wait_for_first()

    def _decide(self, fitted: Fit, prepared: Prepared) -> Searched:
        """On rank 0 alone. May raise Stopped."""
        standing = prepared.standing
        searched = standing.searched
        record = self._record
        if not (record and record.has_result and record.result):
            return searched
        runner = TrialRunner(prepared.inputs, fitted.problem.ranks, self._stop, record.show_fit_under_trial)
        findings = self.verdict.examine(fitted, record.result, runner)
        if isinstance(self.verdict, MicroscopeVerdict):
            return self.verdict.with_twin_cured(searched, prepared.inputs, fitted)
        if findings and findings.evidence.is_poor and standing.progress.finishes_live_fit:
            log.info("The fit is poor, perhaps for its start during the scan, so it begins anew.")
            return replace(searched, rounds=searched.rounds + 1, starts_anew=True)
        if not findings or findings.is_short or self.verdict.followed or runner.design.search is False:
            return searched
        if searched.concluded_at_epoch == findings.epochs:  # and the run was only resumed
            return searched
        started_s = time.perf_counter()
        searched = Round(
            runner, standing.stated.design, frozenset(standing.found), searched, findings
        ).decide()
        if searched.tried != standing.searched.tried:
            spent_s = time.perf_counter() - started_s
            standing.timing["search_s"] = standing.timing.get("search_s", 0.0) + spent_s
            standing.progress.train_s += spent_s
        return searched

    def _judge(self, fitted: Fit, prepared: Prepared) -> tuple[Status, Searched]:
        """On all ranks together, after a round's last epoch."""
        self._display.hide_progress()
        kind = MicroscopeVerdict if fitted.problem.experiment.is_fourier else Verdict
        self.verdict = kind(precedent=self._request.precedent)
        ranks = fitted.problem.ranks
        searched = prepared.standing.searched
        cause = fitted.cut_short_by
        if isinstance(cause, Stopped):
            return "interrupted", searched
        self._save_result(fitted, prepared.standing.folder)
        if cause and self._record:
            log.error("Diverged: %s Check lr and the geometry. The result is the last good state.", cause)
        try:
            self.verdict.measure(fitted)
            if cause:
                return "diverged", searched
            return "completed", ranks.decided_by_first(lambda: self._decide(fitted, prepared), Searched)
        except Stopped:
            return "interrupted", searched

    def _fit_field(self, ranks: Ranks, prepared: Prepared) -> None:
        """On all ranks together, after the pilot tile. The whole field takes its place as the result."""
        standing = prepared.standing
        started_s = time.perf_counter()
        field = Field(prepared.inputs, prepared.checkpointer.identity, standing.folder)
        field.fit_tiles(ranks, self._stop)
        record = self._record
        if record and record.result:
            with self.failed.noting(standing.folder / RESULT_NAME):
                result = field.result(record.result)
                record.replace_result(result)
                assert isinstance(self.verdict, MicroscopeVerdict)
                self.verdict.add_tiles(result)
        ranks.wait_for_first()
        standing.timing["tiles_s"] = time.perf_counter() - started_s
        standing.progress.train_s += standing.timing["tiles_s"]

    def _conclude(self, fitted: Fit, prepared: Prepared, status: Status) -> ExitStatus:
        verdict = self.verdict
        standing = prepared.standing
        path = standing.folder
        prepared.checkpointer.searched = asdict(standing.searched)
        if status == "completed" and (self._request.frc or has_finished_halves(fitted, path)):
            try:
                find_resolution(verdict, fitted, path, self._stop, self.failed)
            except Stopped:
                status = "interrupted"
        is_resumable = fitted.trainer.save()
        if status == "completed" and prepared.inputs.source.field:
            try:
                self._fit_field(fitted.problem.ranks, prepared)
            except Stopped:
                status = "interrupted"
        if status != "completed" and prepared.inputs.source.field:
            verdict.warnings.append(PILOT_ONLY)
        # A job that is requeued without a checkpoint would never get further.
        exit_status = _EXIT_STATUS[status] if is_resumable else ExitStatus.FAILED
        fitted.trainer.state.guard.restore()  # half an epoch has not been checked, and may have blown up
        self._save_result(fitted, path)
        if not self._record:
            return exit_status
        self._record.summary.search = standing.searched.listed()
        if status == "completed" and self._record.has_result:
            self._record.check_projection()
            verdict.conclude(
                fitted, frozenset(standing.found), standing.searched, self._record.summary.warnings
            )
        self._record.finish(fitted.trainer.progress, status, verdict)
        if not self._record.has_result:
            again = " --resume will write the result." if is_resumable else ""
            self._report_failure(f"{self.failed.as_one()}{again}")
        elif self.failed:
            log.error("%s The result is whole, in %s.", self.failed.as_one(), path / RESULT_NAME)
        if exit_status == ExitStatus.INTERRUPTED and not self._request.is_in_series:
            self._tell_how_to_resume(path)
        return ExitStatus.FAILED if self.failed and exit_status == ExitStatus.DONE else exit_status
