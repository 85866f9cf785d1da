"""Rank 0's record of a run: the log, the summary, the result and its picture."""

import logging
import math
import threading
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from typing import Any

from ptyrecon.analysis.bowl import Descan, rules_out_drift
from ptyrecon.analysis.diagnostics.of_projection import diagnose_unwrapping
from ptyrecon.analysis.projection import at_a_glance, with_projection
from ptyrecon.analysis.refinement import describe_refinement
from ptyrecon.analysis.score import Scorer
from ptyrecon.cluster.devices import describe_device
from ptyrecon.design.loading import design_text
from ptyrecon.design.schema import DesignValues
from ptyrecon.engines.replay import why_no_graphs
from ptyrecon.io.files import FailedWrites, naming, replace_text
from ptyrecon.io.folder import (
    CHECKPOINT_NAME,
    DESIGN_NAME,
    FIGURE_NAME,
    LOG_NAME,
    REPORT_NAME,
    RESULT_NAME,
    SUMMARY_NAME,
)
from ptyrecon.io.projection import REFERENCE_TEXTS
from ptyrecon.io.provenance import provenance_now, provenance_text
from ptyrecon.io.result import Reconstruction, write_result
from ptyrecon.io.run_folder import RunFolder
from ptyrecon.io.summary import Status, Summary, SummaryFile
from ptyrecon.messages import GPUS_UNUSED, RunWarning, WriteError
from ptyrecon.model.corrections import datasets_of
from ptyrecon.model.model import Model
from ptyrecon.model.problem import Problem
from ptyrecon.plan.plan import Plan
from ptyrecon.report.display import Display
from ptyrecon.report.text import pairs
from ptyrecon.report.wording import sentence, verdict_text
from ptyrecon.run.pictures import Pictures, PreviewClock
from ptyrecon.run.request import Request
from ptyrecon.selection.verdict import Verdict
from ptyrecon.train.observer import Glimpse
from ptyrecon.train.outcome import outline_of
from ptyrecon.train.progress import Progress

log = logging.getLogger(__name__)

EVERY_STEP = logging.DEBUG - 1
_LOGGED_SCORES = ("loss", "misfit", "val_loss", "nrmse")


@dataclass
class Throughput:
    """Over whole epochs. The first also pays for planning the FFTs, so it counts only while it is alone."""

    epochs: int = 0
    frames: int = 0
    seconds: float = 0.0

    def add_epoch(self, frames: int, seconds: float) -> None:
        self.epochs += 1
        if self.epochs == 2:
            self.frames = 0
            self.seconds = 0.0
        self.frames += frames
        self.seconds += seconds


class Record:
    """The observer of a run's fit. It changes nothing that was in the folder until that fit begins."""

    summary: Summary
    _model: Model

    def __init__(self, folder: RunFolder, display: Display, failed: FailedWrites, request: Request) -> None:
        self.name = request.folder.exp_name or folder.path.resolve().name
        self.provenance = provenance_now(request.command)
        self._watching = request.watching
        self._epoch_s = math.inf  # until one has been timed
        self._is_preview_due = False
        self._pictures = Pictures(folder.path, failed)
        self._folder = folder
        self._display = display
        self._failed = failed
        self._writing = threading.Lock()  # a failure is reported from another thread
        self._has_begun = False
        self._is_introduced = False
        self._is_early = False  # whether it has opened a fresh folder before the fit
        self._scorer: Scorer | None = None
        self._throughput = Throughput()
        self._epoch_began_s: float | None = None  # None in an epoch that an earlier job began

    def open_early(self, headline: str) -> None:
        """A fresh folder gets its log and its page at once, for whoever waits on a long calibration."""
        if self._folder.holds(LOG_NAME, REPORT_NAME, SUMMARY_NAME, RESULT_NAME, CHECKPOINT_NAME):
            return
        self._is_early = True
        self._open_log()
        if self._watching.wants_pictures:
            self._pictures.announce(self.name, self.provenance, f"{headline} This page reloads itself.")

    def await_frames(self) -> None:
        self.open_early("Waiting for the first frames.")
        if self._watching.wants_pictures:  # now, rather than while frames pile up
            import ptyrecon.report.figure  # noqa: F401

    def withdraw(self) -> None:
        """A run that was refused or stopped before its fit leaves nothing."""
        for name in (LOG_NAME, REPORT_NAME) if self._is_early and not self._has_begun else ():
            (self._folder.path / name).unlink(missing_ok=True)

    def _open_log(self) -> None:
        self._display.log_to(self._folder.path / LOG_NAME, self._failed)
        log.debug("%s", provenance_text(self.provenance))

    def prepare_for(self, plan: Plan, summary: Summary) -> None:
        """Before each round. The summary's warnings so far are shown when the first begins."""
        self.summary = summary
        self.result: Reconstruction | None = None  # the last, with its projection
        self.has_result = False
        self._plan = plan
        self._previews = PreviewClock(plan.design.preview_interval_s)
        self._design_text = design_text(plan.resolved())
        self._file = SummaryFile(self._folder.path)

    def _projected(self, result: Reconstruction) -> Reconstruction:
        design = self._plan.design
        result = with_projection(result, design.empty_space)
        if self._plan.corrects_descan and design.refines("object") and design.refines("probe"):
            return Descan(result, self._plan.source.optics.padded_shape).settled(design.empty_space)
        return result

    def _write(self, status: Status = "running") -> None:
        with self._writing:
            if self.summary.status == "running":
                self.summary.status = status
            with self._failed.noting(self._folder.path / SUMMARY_NAME):
                self._file.write(self.summary)

    def _update(self, progress: Progress) -> None:
        self.summary.history = progress.history
        self.summary.epochs_done = progress.epochs_done
        self.summary.timing |= {"train_s": progress.train_s, "comm_s": progress.comm_s}
        self.summary.timing["sent_bytes_per_step"] = progress.sent_bytes_per_step
        if self._throughput.epochs:
            self.summary.timing["frames_per_s"] = self._throughput.frames / self._throughput.seconds

    def begin(self, problem: Problem, progress: Progress) -> None:
        self._model = problem.model
        if self._plan.source.truth is not None:
            self._scorer = Scorer(self._plan.source.truth, outline_of(problem.model))
        if problem.model.given_probe_scale is not None:
            self.summary.calibration["probe_scale"] = problem.model.given_probe_scale
        if travel := problem.model.corrections.get("travel"):
            self.summary.calibration["fly_moments"] = travel.shape()[0]
        if not self._has_begun:
            self._open_folder()
        if not self._is_introduced:
            self._introduce(problem, progress)
        self._write_design()
        if self._watching.wants_pictures:
            self._pictures.open_board(progress.epochs_done)
        self._epoch_began_s = None if progress.step else progress.train_s
        self._update(progress)
        self._write()
        if self._folder.path / SUMMARY_NAME in self._failed:  # then there is no room for a result either
            raise self._failed.as_one()
        if self._watching.wants_pictures and not self._folder.holds(RESULT_NAME):
            headline = "Running. This page reloads itself, and will show the image soon."
            self._pictures.announce(self.name, self.provenance, headline)

    def _open_folder(self) -> None:
        folder = self._folder
        self._has_begun = True
        with naming(folder.path):
            folder.begin()
        if folder.holds(SUMMARY_NAME) and not (folder.holds(CHECKPOINT_NAME) or self.summary.live):
            log.info("The earlier attempt left no checkpoint, so the run starts again.")
        if not self._is_early:
            self._open_log()

    def _write_design(self) -> None:
        folder = self._folder
        if folder.is_design_an_input:
            log.info("%s stays as it is. The report shows the design that applies now.", DESIGN_NAME)
            return
        with self._failed.noting(folder.path / DESIGN_NAME):
            replace_text(folder.path / DESIGN_NAME, self._design_text)

    def _introduce(self, problem: Problem, progress: Progress) -> None:
        self._is_introduced = True
        derived = self._plan.derived(problem.device.type)
        if progress.epochs_done or progress.step:
            log.info("Resuming after %d epochs and %d steps.", progress.epochs_done, progress.step)
        log.info(
            "Run %s on %d x %s", self._folder.path, self.summary.world_size, describe_device(problem.device)
        )
        log.info(
            "%d frames of %d x %d, in batches of %d; a pixel of %s; kernel %s",
            derived["num_frames"],
            *derived["frame_shape"],
            *(derived[key] for key in ("global_batch_size", "object_pixel", "kernel")),
        )
        if problem.device.type == "cuda" and (reason := why_no_graphs(problem)):
            log.info("Steps are not replayed as graphs, because %s.", reason)
        if self._plan.split:
            log.info("The object is split over the ranks.")
        for note in self._plan.source.notes:
            log.info("%s", note)
        if found := sentence(self.summary.calibration):
            log.info("Found: %s", found)
        log.debug("%s", pairs(derived))
        for warning in self.summary.warnings:
            if warning.code != GPUS_UNUSED:  # which was shown before the frames were read
                log.warning("%s", warning.message)

    def warn(self, warning: RunWarning) -> None:
        log.warning("%s", warning.message)
        self.summary.warnings.append(warning)

    def step_done(self, progress: Progress, steps_per_epoch: int) -> None:
        log.log(EVERY_STEP, "step %d of %d", progress.step, steps_per_epoch)
        epochs_done = progress.epochs_done + progress.step / steps_per_epoch
        self._display.show_progress(epochs_done, self.summary.epochs_planned)
        left_s = self._epoch_s * (self.summary.epochs_planned - epochs_done)
        self._is_preview_due = self._watching.wants_pictures and self._previews.is_worth_drawing(left_s)

    def wants_preview(self) -> bool:
        return self._is_preview_due

    def preview(self, glimpse: Glimpse) -> None:
        self._is_preview_due = False
        result = glimpse.result
        with self._previews.drawing(glimpse.gathering_s), suppress(WriteError):
            if result and result.is_whole:  # half an epoch has not been checked, and may have blown up
                self._pictures.draw(self._projected(result), self.summary, "running", self._design_text)
        self.summary.timing["preview_s"] = self._previews.spent_s

    def show_sketch(
        self,
        result: Reconstruction,
        summary: Summary,
        misfits: list[dict[str, Any]],
        design: DesignValues,
    ) -> None:
        """During the scan. The result is also what a resumed run goes on from."""
        path = self._folder.path
        self.summary = summary
        if not self._has_begun:
            self._open_folder()
        self._file = SummaryFile(path)
        glance = at_a_glance(result, design.empty_space)
        self._write()  # first, as a result without it could not be resumed
        with self._failed.noting(path / RESULT_NAME):
            write_result(glance if glance.thinned_by == 1 else result, path)
        if self._watching.wants_pictures:
            shown = replace(
                summary, history=misfits, final={"misfit": misfits[-1]["misfit"]} if misfits else {}
            )
            state = "live" if summary.status == "running" else summary.status
            self._pictures.draw(glance, shown, state, design_text(design.as_written()))

    def show_fit_under_trial(self) -> None:
        """Before each trial. The first picture comes at once, and later ones at the pace of previews."""
        is_due = self._previews.is_due or not self._folder.holds(FIGURE_NAME)
        if is_due and self.result and self._watching.wants_pictures:
            with self._previews.drawing():
                self._pictures.draw(self.result, self.summary, "trying", self._design_text)

    def wants_epochs_result(self) -> bool:
        return bool(self._scorer or self._watching.on_epoch or self._pictures.wants_board_image)

    def epoch_done(self, progress: Progress, step_sizes: dict[str, float], glimpse: Glimpse) -> None:
        entry = progress.history[-1]
        result = glimpse.result
        if self._scorer and result:
            entry |= self._scorer.scores(result)
        epoch_s = progress.train_s / progress.epochs_done
        if self._epoch_began_s is not None:
            epoch_s = progress.train_s - self._epoch_began_s
            self._throughput.add_epoch(entry["frames"], epoch_s)
        self._epoch_began_s = progress.train_s
        self._epoch_s = epoch_s
        self.summary.epochs_planned = progress.epochs_planned(self._plan.design.train_conf.stages)
        self._update(progress)
        self._write()
        self._pictures.add_epoch(entry, step_sizes, glimpse)
        planned = self.summary.epochs_planned
        left = timedelta(seconds=round(epoch_s * (planned - progress.epochs_done)))
        scores = {key: entry[key] for key in _LOGGED_SCORES if key in entry}
        log.info("epoch %d/%d  %s  %s left", entry["epoch"], planned, pairs(scores), left)
        if self._watching.on_epoch and result:
            self._watching.on_epoch(entry, lambda: self._projected(result.in_memory()))

    def _refinement(self, result: Reconstruction) -> dict[str, Any]:
        found = describe_refinement(result)
        for dataset in datasets_of(self._model):
            found |= dataset.describe(result) if dataset.name in result.corrections else {}
        return found

    def save_result(self, result: Reconstruction) -> None:
        """Once. It comes before all else that the end of a run writes, for which there may be no room."""
        path = self._folder.path / RESULT_NAME
        if self.has_result:
            return
        with self._failed.noting(path):
            self.result = self._projected(result)
            if self._plan.corrects_descan:
                removed = Descan(self.result, self._plan.source.optics.padded_shape).describe()
                self.summary.calibration = self.summary.calibration | removed
            write_result(self.result, path.parent)
            self.has_result = True
        if self.has_result:
            with naming(path.parent):
                self._folder.note_new_result()

    def replace_result(self, result: Reconstruction) -> None:
        """By one on another grid."""
        self.has_result = False
        self.save_result(result)
        if self._plan.source.truth is not None:
            self._scorer = Scorer(self._plan.source.truth, result)

    def check_projection(self) -> None:
        """What the saved result adds to the warnings so far, and takes from them."""
        result = self.result
        assert result and result.projection
        for warning in () if result.is_unwrapped else diagnose_unwrapping(result.projection):
            self.warn(warning)
        for warning in [each for each in self.summary.warnings if each.code == "beam_drift"]:
            drift_px = warning.evidence or 0.0
            if self.summary.calibration.get("descan_px", 0) > drift_px / 2 or rules_out_drift(
                result, drift_px
            ):
                log.info("The fitted object has settled the doubt about the beam's drift.")
                self.summary.warnings.remove(warning)

    def finish(self, progress: Progress, status: Status, verdict: Verdict) -> None:
        self._display.hide_progress()
        self._update(progress)
        if not self.has_result:
            return
        summary = self.summary
        result = self.result
        assert result and result.projection
        summary.reference = result.projection.describe()
        for warning in verdict.warnings:
            self.warn(warning)
        if verdict.correlation:
            summary.frc = {
                key: value for key, value in asdict(verdict.correlation).items() if isinstance(value, list)
            }
        summary.final = verdict.final | (self._scorer.scores(result) if self._scorer else {})
        summary.verdict = verdict.grade
        summary.cause = verdict.cause
        summary.refinement = self._refinement(result)
        if self._watching.wants_pictures or (status != "interrupted" and verdict.grade != "sound"):
            comparison = self._scorer.comparison(result) if self._scorer else None
            self._pictures.draw(result, summary, status, self._design_text, verdict.residuals, comparison)
        self._pictures.add_board_image(result, summary.epochs_done)
        if self._failed:
            summary.error = str(self._failed.as_one())
        self._write(status)  # last, so that whoever sees the status finds the files
        log.info(
            "%s after %d epochs: %s.", status.capitalize(), progress.epochs_done, sentence(summary.final)
        )
        log.info("The projected phase and amplitude are %s.", REFERENCE_TEXTS[result.projection.reference])
        if bowl_rad := summary.calibration.get("descan_bowl_rad"):
            log.info("A bowl of %.2g rad was taken for descan. data.descan: false keeps it.", bowl_rad)
        if verdict.grade:
            level = logging.INFO if verdict.grade == "sound" else logging.WARNING
            log.log(level, "%s", verdict_text(verdict.grade, verdict.cause))
        if not self._failed:
            log.info("The result is in %s; open report.html first.", self._folder.path)

    def fail(self, cause: str) -> None:
        if self._has_begun:
            self.summary.error = cause
            self._write("failed")
        self._pictures.announce_failure(cause)
