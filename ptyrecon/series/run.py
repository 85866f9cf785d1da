"""One process's way through a series.

Ranks agree on the folder, and then part. From there on they are like the tasks of a job array: each takes
the next scan that nobody has, and reconstructs it alone. So no scan depends on who ran it, and a process
that dies holds up no other. Only for a joint fit of the volume do they meet again.
"""

import logging
import shlex
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ptyrecon.cluster.group import run_alone, run_together
from ptyrecon.cluster.launchers import Placement
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.io.files import FailedWrites, is_same_file, replace_text
from ptyrecon.io.folder import DESIGN_NAME, LOG_NAME, SHARED_NAME
from ptyrecon.io.growing import growing_files
from ptyrecon.io.series_folder import SeriesFolder, choose_folder, locked
from ptyrecon.io.series_summary import ScanEntry, is_series, mark_failed, read_series_summary
from ptyrecon.live.pacing import Chore
from ptyrecon.messages import ExitStatus, InputError, WriteError
from ptyrecon.plan.memory import budget_of
from ptyrecon.report.display import Display
from ptyrecon.run.pictures import PreviewClock
from ptyrecon.run.request import Request, warn_of_unused_gpus
from ptyrecon.series.attempts import Attempts
from ptyrecon.series.conclusion import Conclusion
from ptyrecon.series.incoming import Incoming
from ptyrecon.series.joint.need import check_beforehand
from ptyrecon.series.members import Member, Roster, roster_of
from ptyrecon.series.one_scan import open_first
from ptyrecon.series.overview import Overview
from ptyrecon.series.settled import (
    Settled,
    read_settled,
    refuse_changes,
    settle,
)

log = logging.getLogger(__name__)

POLL_S = 0.2
# A launcher may kill all ranks when one ends, so a rank that stops waits so long for the others to save.
MAX_PARTING_S = 60.0
SUMMARY_INTERVAL_S = 1.0
REST_OVER_STACKING = 2  # in a live series, so many times as long is spent between two stacks as on one
MAX_WRONG_FIRST_SCANS = 3  # then the series is settled on one of them after all


class SeriesRun:
    _loaded: LoadedDesign
    _folder: SeriesFolder
    _members: list[Member]
    _overview: Overview
    _together: Ranks  # kept, since its meeting point serves again
    _alone: Ranks
    _attempts: Attempts

    def __init__(self, request: Request, placement: Placement, stop: StopRequest) -> None:
        self._request = request
        self._placement = placement
        self._stop = stop
        self._display = Display(request.verbosity, placement.rank == 0, request.shows_errors)
        self.path: Path | None = None
        self.has_begun = False
        self._incoming: Incoming | None = None  # while a live series goes on
        self._stacking = Chore(REST_OVER_STACKING)
        self._stacked = 0  # how many scans were done when its stack was last made
        self._shared_conclusion: Conclusion | None = None  # one that is left to several ranks

    @property
    def error(self) -> str:
        return self._display.last_error or "the series ended on another rank, whose output names the cause."

    def execute(self) -> ExitStatus:
        request = self._request
        try:
            with growing_files(isinstance(request.design, LoadedDesign) and request.design.design.live):
                status = run_together(
                    self._meet, log.error, self._placement, request.device, request.timeouts
                )
                if status == ExitStatus.DONE:
                    status = run_alone(self._work, log.error, self._alone)
                return self._meet_again(self._shared_conclusion) if self._shared_conclusion else status
        finally:
            self._display.close()

    def _meet(self, ranks: Ranks) -> ExitStatus:
        with ranks.refusing_together():
            self._loaded = loaded = self._request.loaded()
        assert loaded.design.series
        gpu_warnings = warn_of_unused_gpus(self._request, loaded, ranks)
        with loaded.origins.cited():
            with ranks.refusing_together():
                roster = self._first_arrivals() if loaded.design.live else self._roster()
            if ranks.those_where(not roster.members):
                log.warning("Stopped while waiting for the first scan. Nothing was changed.")
                return ExitStatus.INTERRUPTED
            with ranks.refusing_together():
                if ranks.is_first:
                    first = open_first(loaded, roster)
                    budget_bytes = budget_of(loaded.design, ranks)
                    check_beforehand(
                        loaded.design, first.source, roster.expected, ranks.world_size, budget_bytes
                    )
                    self.path = self._choose_folder(roster.members)
        self.path = Path(ranks.text_from(0, str(self.path)))
        self._folder = SeriesFolder(self.path)
        self._members = roster.members
        self._overview = Overview(
            self._folder, loaded, roster, self._placement, gpu_warnings, self._request.command
        )
        self._together = ranks
        self._alone = Ranks(ranks.device, on_this_host=ranks.on_this_host)
        self._attempts = self._new_attempts()
        return ExitStatus.DONE

    def _new_attempts(self) -> Attempts:
        return Attempts(
            self._request,
            self._loaded,
            self._folder,
            self._members,
            self._placement.launcher,
            self._alone,
            self._stop,
            self._display,
        )

    def _first_arrivals(self) -> Roster:
        """It is empty if a stop was requested."""
        log.info("Waiting for the first scan, for up to %s.", self._loaded.design.live_timeout_s.text)
        self._incoming = Incoming(self._loaded, self._roster)
        while not (roster := self._incoming.roster()).members and not self._stop:
            time.sleep(POLL_S)
        return roster

    def _roster(self) -> Roster:
        loaded = self._loaded
        choice = self._request.folder
        assert loaded.design.series
        folder = choice.preferred(loaded.design.base_path, loaded.name)
        earlier = None
        if (choice.resume or choice.overwrite) and is_series(folder):
            with suppress(InputError):  # a damaged summary is written anew
                earlier = read_series_summary(folder)
        return roster_of(loaded.design.series, earlier, choice.resume)

    def _choose_folder(self, members: list[Member]) -> Path:
        loaded = self._loaded
        choice = self._request.folder
        inputs = loaded.input_files | {
            f"series.files.{index}": each.path for index, each in enumerate(members)
        }
        folder = choose_folder(choice.preferred(loaded.design.base_path, loaded.name), choice, inputs)
        if settled := read_settled(folder.path):
            refuse_changes(folder.path, settled, loaded.design)
        return folder.path

    def _settle(self) -> None:
        """On the first scan that is not judged wrong. By the holder of the folder's lock."""
        done: list[ScanEntry] = []
        for member in filter(self._attempts.is_untried, self._members):
            log.info("Settling geometry, model and probe on %s.", member.name)
            with locked(self._folder.claim_of(member.name)):
                entry = self._attempts.make(member)
            if entry.status == "completed":
                done.append(entry)
            is_good = entry.status == "completed" and entry.verdict != "wrong"
            if self._stop or is_good or len(done) == MAX_WRONG_FIRST_SCANS:
                break
        if done and not self._stop:
            best = min(done, key=lambda entry: (entry.verdict == "wrong", entry.chi2))
            precedent = self._attempts.precedents[best.name]
            settle(self._folder.path, self._loaded, self._folder.run_of(best.name), precedent)

    def _begin(self) -> Settled | None:
        """Waits until this process or another has settled the series. None if that cannot be done."""
        is_announced = self._placement.rank != 0
        while not self._stop:
            settled = read_settled(self._folder.path)
            if settled and is_announced and not self._attempts.is_outdated(settled):
                return settled
            with locked(self._folder.path) as is_mine:
                if is_mine:
                    if not (is_announced and is_series(self._folder.path)):
                        self._announce()
                    if (settled := read_settled(self._folder.path)) and self._attempts.is_outdated(settled):
                        log.info("The input of %s has changed, so all scans are done again.", settled.scan)
                        (self._folder.path / SHARED_NAME).unlink()
                    if not read_settled(self._folder.path):
                        self._settle()
                    return read_settled(self._folder.path)
            time.sleep(POLL_S)
        return None

    def _announce(self) -> None:
        path = self._folder.path
        self._overview.write("running", draws=False)
        if not is_same_file(self._loaded.origins.path, path / DESIGN_NAME):
            replace_text(path / DESIGN_NAME, self._overview.design_text)
        self._overview.write("running")

    def _take_scans(self) -> int:
        """One pass over the series. Returns how many scans were in other hands."""
        start = self._placement.rank * len(self._members) // self._placement.world_size
        members = self._members[start:] + self._members[:start]
        # A scan that was begun and never ended may be what killed the job, so it comes last.
        members.sort(key=lambda member: self._folder.note_of(member.name) is not None)
        taken = 0
        for member in filter(self._attempts.is_pending, members):
            if self._stop:
                break
            with locked(self._folder.claim_of(member.name)) as is_mine:
                taken += not is_mine
                if is_mine and self._attempts.is_pending(member):
                    self._attempts.make(member)
            self._refresh()
        return taken

    def _update_stack(self) -> None:
        if self._placement.rank != 0 or not self._stacking.is_due:
            return
        done = sum(not self._attempts.is_pending(member) for member in self._members)
        if done != self._stacked:
            with self._stacking.doing(), locked(self._folder.path) as is_mine:
                if is_mine:
                    summary, _ = self._overview.stacked(self._alone.device)
                    self._overview.show(summary)
                    self._stacked = done

    def _follow(self, incoming: Incoming) -> None:
        """Takes the scans as they are completed, until the series has ended."""
        while not (incoming.has_ended or self._stop):
            if not self._attempts.settled and any(map(self._attempts.is_untried, self._members)):
                self._attempts.settled = self._begin()
                self._open_log()
            if self._attempts.settled:
                self._take_scans()
                self._update_stack()
            time.sleep(POLL_S)
            with self._loaded.origins.cited():
                self._overview.roster = incoming.roster()
            self._members = self._attempts.members = self._overview.roster.members
        self._incoming = None
        self._attempts = self._new_attempts()  # which sees if a scan has grown since it was taken

    def _open_log(self) -> None:
        if is_series(self._folder.path):
            self._display.log_to(self._folder.path / LOG_NAME, FailedWrites())

    def _refresh(self) -> None:
        if self._incoming:
            self._update_stack()
            return
        for clock, draws in ((self._page_clock, True), (self._summary_clock, False)):
            if clock.is_due:
                with clock.drawing(), locked(self._folder.path) as is_mine:
                    if is_mine and any(map(self._attempts.is_pending, self._members)):
                        self._overview.write("running", draws)

    def _part(self) -> ExitStatus:
        deadline_s = time.monotonic() + MAX_PARTING_S * (not self._placement.is_alone)
        while time.monotonic() < deadline_s and self._folder.is_worked_in():
            time.sleep(POLL_S)
        with locked(self._folder.path) as is_mine:
            if is_mine and self._placement.rank == 0:
                self._overview.write("interrupted")
        folder = shlex.quote(str(self._folder.path))
        log.warning(
            "Stopped by %s. To go on, add: --resume --base-path %s",
            self._stop.cause or "a signal to another rank",
            folder,
        )
        return ExitStatus.INTERRUPTED

    def _conclude(self, conclusion: Conclusion, ranks: Ranks) -> ExitStatus:
        try:
            conclusion.execute(ranks)
        except Stopped:
            return self._part()
        return ExitStatus.DONE

    def _report_failure(self, cause: str) -> None:
        log.error("%s", cause)
        with suppress(OSError):
            mark_failed(self._folder.path)

    def _meet_again(self, conclusion: Conclusion) -> ExitStatus:
        request = self._request
        placement = replace(
            self._placement,
            world_size=min(self._placement.world_size, conclusion.most_ranks),
            launcher_serves_store=True,
            attempt=f"{self._placement.attempt}/joint",
        )
        if placement.rank >= placement.world_size:
            return ExitStatus.DONE
        work = partial(self._conclude, conclusion)
        status = run_together(work, self._report_failure, placement, request.device, request.timeouts)
        if conclusion.has_begun or placement.rank != 0:
            return status
        log.warning("Rank 0 goes on alone.")
        return run_alone(work, self._report_failure, self._alone)

    def _work(self, _: Ranks) -> ExitStatus:
        self.has_begun = True
        try:
            return self._work_through()
        except WriteError as error:  # the next scan would fare no better
            cause = f"{error} {self._folder.what_is_kept()}"
            log.error("%s", cause)
            with suppress(OSError), locked(self._folder.path) as is_mine:
                if is_mine:
                    self._overview.fail(cause)
            return ExitStatus.FAILED

    def _work_through(self) -> ExitStatus:
        self._page_clock = PreviewClock(self._loaded.design.preview_interval_s)
        self._summary_clock = PreviewClock(None, SUMMARY_INTERVAL_S)
        if self._incoming:
            log.info("Series %s: following its scans.", self._folder.path)
            self._follow(self._incoming)
        log.info("Series %s: %d scans.", self._folder.path, len(self._members))
        self._attempts.settled = settled = self._begin()
        self._open_log()
        while settled and self._take_scans() and not self._stop:
            # A task of an array leaves the stack to the last one. Ranks stay, in case one of them dies.
            if self._placement.is_alone and any(map(self._attempts.is_pending, self._members)):
                log.info("The remaining scans are in other jobs' hands. The last to end writes the stack.")
                return ExitStatus.DONE
            time.sleep(POLL_S)
        if self._stop:
            return self._part()
        conclusion = Conclusion(self._loaded, self._folder, self._overview, self._stop)
        if min(self._placement.world_size, conclusion.most_ranks) > 1:
            self._shared_conclusion = conclusion
        elif self._placement.rank == 0:
            return self._conclude(conclusion, self._alone)
        return ExitStatus.DONE
