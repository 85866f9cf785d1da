"""Which scans of a series are still to be done, and one process's attempts at them."""

import gc
import logging
from dataclasses import replace

from ptyrecon.cluster.launchers import Placement
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.io.folder import CHECKPOINT_NAME, RESULT_NAME, FolderChoice
from ptyrecon.io.series_folder import Note, SeriesFolder
from ptyrecon.io.series_summary import ScanEntry
from ptyrecon.messages import ExitStatus, InputError
from ptyrecon.report.display import Display
from ptyrecon.report.text import pairs
from ptyrecon.run.request import Request, Watching
from ptyrecon.run.run import Run
from ptyrecon.selection.verdict import Precedent
from ptyrecon.series.members import Member
from ptyrecon.series.one_scan import opened, with_outcome
from ptyrecon.series.settled import Settled
from ptyrecon.series.stamps import Stamp

log = logging.getLogger(__name__)


class Attempts:
    def __init__(
        self,
        request: Request,
        loaded: LoadedDesign,
        folder: SeriesFolder,
        members: list[Member],
        launcher: str,
        alone: Ranks,
        stop: StopRequest,
        display: Display,
    ) -> None:
        self._request = request
        self._loaded = loaded
        self._folder = folder
        self.members = members
        self._launcher = launcher
        self._alone = alone
        self._stop = stop
        self._display = display
        notes = (folder.note_of(member.name) for member in members)
        self._earlier = {note.attempt for note in notes if note}  # than this job
        self._unchanged: set[str] = set()  # those of them that need not be made again
        self.settled: Settled | None = None  # until it is, each attempt is one to settle on
        self.precedents: dict[str, Precedent] = {}  # of those attempts

    def is_pending(self, member: Member) -> bool:
        """A scan that has failed gets one attempt in each job."""
        note = self._folder.note_of(member.name)
        if note is None or note.entry.status == "running":
            return True
        if note.attempt not in self._earlier or note.attempt in self._unchanged:
            return False
        if self._has_ended_well(note) and Stamp(self._loaded, member).is_as_noted(note):
            self._unchanged.add(note.attempt)
        return note.attempt not in self._unchanged

    def _has_ended_well(self, note: Note) -> bool:
        has_result = (self._folder.run_of(note.entry.name) / RESULT_NAME).exists()
        return note.entry.status not in ("failed", "running") and has_result and self._started_as_now(note)

    def _started_as_now(self, note: Note) -> bool:
        """From the settings and the probe that the series has now."""
        settled = self.settled
        return bool(settled and (note.is_settling or note.settled_as == settled.identity))

    def _run(self, member: Member, is_changed: bool) -> ScanEntry:
        """Raises InputError if the scan cannot be opened, and WriteError if its files cannot be written."""
        settled = self.settled
        folder = self._folder.run_of(member.name)
        with self._loaded.origins.cited(), self._display.paused():
            entry, loaded, file = opened(self._loaded, member, settled, self._folder.path)
        # A full disk may leave a result without its checkpoint.
        is_stuck = (folder / RESULT_NAME).exists() and not (folder / CHECKPOINT_NAME).exists()
        starts_anew = is_changed or is_stuck
        request = replace(
            self._request,
            design=loaded,
            file=file,
            folder=FolderChoice(exact_path=str(folder), overwrite=starts_anew, resume=not starts_anew),
            shows_errors=False,
            is_in_series=True,
            is_silent=settled is not None and self._request.verbosity < 2,
            watching=Watching(wants_pictures=settled is None),
            precedent=settled.precedent if settled else None,
        )
        with self._display.paused():
            run = Run(request, Placement(self._launcher), self._stop)
            status = run.execute(self._alone)
        if run.failed:
            raise run.failed.as_one()
        if status == ExitStatus.INTERRUPTED:
            return replace(entry, status="running")
        if status in (ExitStatus.BAD_INPUT, ExitStatus.FAILED):
            return replace(entry, status="failed", error=run.error)
        if status == ExitStatus.DONE and not settled:
            self.precedents[member.name] = run.verdict.as_precedent()
        return with_outcome(entry, folder)

    def make(self, member: Member) -> ScanEntry:
        """By the holder of the scan's lock."""
        settled = self.settled
        earlier = self._folder.note_of(member.name)
        stamp = Stamp(self._loaded, member)
        note = Note(ScanEntry(member.name, "running"), stamp.brief, settled is None, dates=stamp.dates)
        note.settled_as = settled.identity if settled else ""
        try:
            note.checksum = stamp.checksum(earlier)
            has_new_input = bool(earlier and stamp.differs_from(earlier))
            if has_new_input:
                log.info("%s is done again, since its input has changed.", member.name)
            elif earlier and self._has_ended_well(earlier):  # and its files were only copied
                self._folder.write_note(replace(note, entry=earlier.entry, is_settling=earlier.is_settling))
                return earlier.entry
            started = (earlier.is_settling, earlier.settled_as) if earlier else None
            is_changed = has_new_input or started not in (None, (note.is_settling, note.settled_as))
            if not is_changed:  # or a kill would leave the earlier run under the new stamp
                self._folder.write_note(note)
            note.entry = self._run(member, is_changed)
        except InputError as error:
            note.entry = ScanEntry(member.name, "failed", error=str(error))
        gc.collect()  # a run's parts refer to each other, and would otherwise pile up with their frames
        if note.entry.status != "running":
            self._note(note)
        return note.entry

    def _note(self, note: Note) -> None:
        self._folder.write_note(note)
        entry = note.entry
        figures = {key: getattr(entry, key) for key in ("verdict", "cause", "chi2", "error")}
        known = {key: value for key, value in figures.items() if value is not None}
        log.info("%s: %s  %s", entry.name, entry.status, pairs(known))

    def is_untried(self, member: Member) -> bool:
        """In this job."""
        note = self._folder.note_of(member.name)
        return note is None or note.entry.status != "failed" or note.attempt in self._earlier

    def is_outdated(self, settled: Settled) -> bool:
        """What was settled on a wrong table or mask is wrong for every scan."""
        member = next((each for each in self.members if each.name == settled.scan), None)
        note = self._folder.note_of(settled.scan)
        if not (member and note and member.path.exists()):
            return False
        return Stamp(self._loaded, member).differs_from(note)
