"""What a run shows in its folder, from its start on: the page, the picture and TensorBoard's curves."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from ptyrecon.analysis.diagnostics.residuals import Residuals
from ptyrecon.analysis.score import Comparison
from ptyrecon.garbage import uncollected
from ptyrecon.io.files import FailedWrites
from ptyrecon.io.folder import FIGURE_NAME, REPORT_NAME
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.summary import Status, Summary
from ptyrecon.live.pacing import Chore
from ptyrecon.report.board import Board
from ptyrecon.report.html import banner, write_page
from ptyrecon.train.observer import Glimpse

BOARD_INTERVAL_S = 5.0
AUTO_INTERVAL_S = 30.0
MIN_AUTO_LEFT_S = 40.0  # nearer to the end, the final pictures come soon enough
MAX_AUTO_SHARE = 0.025  # of the run's time


class PreviewClock(Chore):
    def __init__(self, interval_s: float | None, auto_interval_s: float = AUTO_INTERVAL_S) -> None:
        """None stands for `auto`, which waits longer where drawing is slow."""
        rest_s = interval_s or auto_interval_s
        super().__init__(0 if interval_s else 1 / MAX_AUTO_SHARE, rest_s, first_rest_s=rest_s)
        self._interval_s = interval_s

    def is_worth_drawing(self, left_s: float) -> bool:
        """The wait after a drawing pays for it, so `auto` draws only if there is still time for one."""
        return self.is_due and (self._interval_s is not None or left_s > MIN_AUTO_LEFT_S)

    def drawing(self, gathering_s: float = 0.0) -> AbstractContextManager[None]:
        return self.doing(done_s=gathering_s)


class Pictures:
    def __init__(self, folder: Path, failed: FailedWrites) -> None:
        self._folder = folder
        self._failed = failed
        self._board: Board | None = None
        self._board_clock = PreviewClock(None, BOARD_INTERVAL_S)
        self._heading: tuple[str, Mapping[str, str]] | None = None  # of a page that reloads itself

    def announce(
        self, name: str, provenance: Mapping[str, str], headline: str, status: Status = "running"
    ) -> None:
        """A page without pictures. It is no loss if there is no room for it."""
        with suppress(OSError):
            parts = [banner(status, headline, (), ())]
            write_page(self._folder, name, provenance, parts, reloads=status == "running")
            self._heading = name, provenance

    def announce_failure(self, cause: str) -> None:
        if self._heading:
            self.announce(*self._heading, f"Failed: {cause}", "failed")

    @uncollected()
    def draw(
        self,
        result: Reconstruction,
        summary: Summary,
        status: str,
        design_text: str,
        residuals: Residuals | None = None,
        comparison: Comparison | None = None,
    ) -> None:
        # Only rank 0 needs matplotlib, which is slow to import.
        from ptyrecon.report.figure import write_figure
        from ptyrecon.report.page import Contents, write_report

        self._heading = summary.exp_name, summary.provenance
        with self._failed.noting(self._folder / FIGURE_NAME):
            write_figure(result, comparison, summary, status, self._folder)
        with self._failed.noting(self._folder / REPORT_NAME):
            write_report(Contents(result, summary, status, residuals, design_text), self._folder)

    def open_board(self, epochs_done: int) -> None:
        self._board = Board.if_installed(self._folder, epochs_done, self._failed)

    @property
    def wants_board_image(self) -> bool:
        return self._board is not None and self._board_clock.is_due

    def add_epoch(self, entry: Mapping[str, Any], step_sizes: Mapping[str, float], glimpse: Glimpse) -> None:
        if self._board:
            self._board.add_epoch(entry, step_sizes)
        if glimpse.result and self.wants_board_image:
            with self._board_clock.drawing(glimpse.gathering_s):
                self.add_board_image(glimpse.result, entry["epoch"])

    def add_board_image(self, result: Reconstruction, epoch: int) -> None:
        if self._board:
            self._board.draw(result, epoch)
