"""Rank 0's record of a run: the log, the summary, the result and its picture."""

import logging
import threading
from collections.abc import Callable
from dataclasses import asdict
from datetime import timedelta

from ptyrecon.analysis.refinement import describe_refinement
from ptyrecon.analysis.score import Scorer
from ptyrecon.data.truth import Truth
from ptyrecon.io.folder import RunFolder
from ptyrecon.io.result import Reconstruction, write_result
from ptyrecon.io.summary import Status, Summary, SummaryFile
from ptyrecon.messages import RunWarning
from ptyrecon.report.board import Board
from ptyrecon.report.display import Display
from ptyrecon.report.text import pairs
from ptyrecon.train.progress import Progress
from ptyrecon.workflows.verdict import Verdict

log = logging.getLogger(__name__)
EVERY_STEP = logging.DEBUG - 1


class Record:
    def __init__(
        self,
        folder: RunFolder,
        summary: Summary,
        display: Display,
        result: Callable[[], Reconstruction],
        truth: Truth | None,
    ) -> None:
        self.summary, self._folder, self._display, self._result = summary, folder, display, result
        self._file = SummaryFile(folder.path)
        self._writing = threading.Lock()  # a failure is reported from another thread
        self._scorer: Scorer | None = None
        self._whole_epochs: list[tuple[int, float]] = []  # frames and seconds: of the first, and of all later
        self._board: Board | None = None
        self._epoch_began_s: float | None = None
        if truth is not None:
            self._scorer = Scorer(truth, result())

    def _write(self, status: Status = "running") -> None:
        with self._writing:
            if self.summary.status == "running":
                self.summary.status = status
            self._file.write(self.summary)

    def _update(self, progress: Progress) -> None:
        self.summary.history, self.summary.epochs_done = progress.history, progress.epochs_done
        self.summary.timing |= {"train_s": progress.train_s, "comm_s": progress.comm_s}
        if self._whole_epochs:  # the first also pays for planning the FFTs, so it counts only while alone
            frames, seconds = self._whole_epochs[-1]
            self.summary.timing["frames_per_s"] = frames / seconds

    def begin(self, progress: Progress) -> None:
        self._board = Board.if_installed(self._folder.path, progress.epochs_done)
        self._epoch_began_s = None if progress.step else progress.train_s
        self._update(progress)
        self._write()

    def warn(self, warning: RunWarning) -> None:
        log.warning("%s", warning.message)
        self.summary.warnings.append(warning)

    def step_done(self, progress: Progress, steps_per_epoch: int) -> None:
        log.log(EVERY_STEP, "step %d of %d", progress.step, steps_per_epoch)
        self._display.show_progress(
            progress.epochs_done + progress.step / steps_per_epoch, self.summary.epochs_planned
        )

    def epoch_done(self, progress: Progress, step_sizes: dict[str, float]) -> None:
        entry, planned = progress.history[-1], self.summary.epochs_planned
        if self._scorer:
            entry |= self._scorer.scores(self._result())
        epoch_s = progress.train_s / progress.epochs_done
        if self._epoch_began_s is not None:
            epoch_s = progress.train_s - self._epoch_began_s
            frames, seconds = self._whole_epochs.pop() if len(self._whole_epochs) > 1 else (0, 0.0)
            self._whole_epochs.append((frames + entry["frames"], seconds + epoch_s))
        self._epoch_began_s = progress.train_s
        self._update(progress)
        self._write()
        if self._board:
            self._board.add_epoch(entry, step_sizes, self._result)
        left = timedelta(seconds=round(epoch_s * (planned - progress.epochs_done)))
        scores: dict[str, float] = {
            key: entry[key] for key in ("loss", "misfit", "val_loss", "nrmse") if key in entry
        }
        log.info("epoch %d/%d  %s  %s left", entry["epoch"], planned, pairs(scores), left)

    def finish(self, progress: Progress, status: Status, verdict: Verdict, design_text: str) -> None:
        # Only rank 0 needs matplotlib, which is slow to import.
        from ptyrecon.report.figure import write_figure
        from ptyrecon.report.page import Contents, write_report

        self._display.hide_progress()
        result = self._result()
        for warning in verdict.warnings:
            self.warn(warning)
        if verdict.correlation:
            self.summary.frc = {
                key: value for key, value in asdict(verdict.correlation).items() if isinstance(value, list)
            }
        self.summary.final = verdict.final | (self._scorer.scores(result) if self._scorer else {})
        self.summary.refinement = describe_refinement(result)
        self._update(progress)
        if self._board:
            self._board.close(result, progress.epochs_done)
        write_result(result, self._folder.path)
        comparison = self._scorer.comparison(result) if self._scorer else None
        write_figure(result, comparison, self.summary, status, self._folder.path)
        write_report(
            Contents(result, self.summary, status, verdict.residuals, design_text), self._folder.path
        )
        self._write(status)  # last, so that whoever sees the status finds the files
        outcome = pairs(self.summary.final)
        log.info("%s after %d epochs  %s", status.capitalize(), progress.epochs_done, outcome)
        log.info("The result is in %s; open report.html first.", self._folder.path)

    def fail(self, cause: str) -> None:
        self.summary.error = cause
        self._write("failed")
