"""The summary and the report of a series, from the notes on its scans."""

import logging
import time
from dataclasses import replace

import torch

from ptyrecon.analysis.series.alignment import Alignment
from ptyrecon.analysis.series.outliers import find_outliers
from ptyrecon.cluster.launchers import Placement
from ptyrecon.design.loading import LoadedDesign, design_text
from ptyrecon.io.provenance import provenance_now
from ptyrecon.io.series_folder import SeriesFolder
from ptyrecon.io.series_summary import ScanEntry, SeriesSummary, mark_failed, write_series_summary
from ptyrecon.io.summary import Grade, Status
from ptyrecon.messages import RunWarning, listed
from ptyrecon.report.wording import verdict_text
from ptyrecon.series.assembly import Assembly, align_usable, usable
from ptyrecon.series.members import Roster
from ptyrecon.series.one_scan import as_listed
from ptyrecon.series.settled import read_settled

log = logging.getLogger(__name__)

# The other warnings tell of the job, or of scans that are not in the stack, and leave it sound.
DOUBTS = ("doubtful_scans", "outlying_scans", "alignment_unsure", "scans_not_aligned", "no_reference")
VOLUME_DOUBTS = ("narrow_angles", "specimen_cut", "no_joint_fit", "poor_joint_fit")
# A joint fit that comes near the noise answers the doubts of the separate scans, but for these causes.
MAX_ANSWERING_CHI2 = 3
UNSEEN_IN_FRAMES = (
    "beam_hidden",
    "beam_drift",
    "like_twin",
    "geometry_weak",
    "geometry_tie",
    "scale_in_doubt",
)


def _scan_warnings(entries: list[ScanEntry]) -> list[RunWarning]:
    kept = {entry.name for entry in usable(entries)}
    warnings = [
        RunWarning("scan_failed", f"{entry.name} is left out: {entry.error or f'its run {entry.status}.'}")
        for entry in entries
        if entry.error or entry.status == "diverged"
    ]
    groups = {
        "wrong_scans": (
            "are judged wrong, and left out",
            [each for each in entries if each.verdict == "wrong" and each.name not in kept],
        ),
        "doubtful_scans": (
            "are not judged sound by themselves; see their own reports",
            [each for each in entries if each.verdict != "sound" and each.name in kept],
        ),
        "outlying_scans": (
            "stand out from their neighbours",
            [each for each in entries if each.outlier and each.name in kept],
        ),
    }
    for code, (what, some) in groups.items():
        if some:
            message = f"These scans {what}: {listed([each.name for each in some])}."
            warnings.append(RunWarning(code, message, len(some)))
    return warnings


def _grade(summary: SeriesSummary) -> Grade:
    codes = {warning.code for warning in summary.warnings}
    stacked = [entry for entry in summary.scans if entry.in_stack]
    has_wrong = any(entry.verdict == "wrong" for entry in stacked)
    volume = summary.volume or {}
    if volume.get("method") == "joint" and volume["joint_chi2"] < MAX_ANSWERING_CHI2:
        is_doubtful = has_wrong or any(entry.cause in UNSEEN_IN_FRAMES for entry in stacked)
    elif has_wrong:
        return "wrong"
    else:
        is_doubtful = not codes.isdisjoint(DOUBTS)
    return "doubtful" if is_doubtful or not codes.isdisjoint(VOLUME_DOUBTS) else "sound"


class Overview:
    """Whoever writes it holds the folder's lock."""

    def __init__(
        self,
        folder: SeriesFolder,
        loaded: LoadedDesign,
        roster: Roster,
        job: Placement,
        job_warnings: tuple[RunWarning, ...],
        command: str,
    ) -> None:
        assert loaded.design.series
        self._folder = folder
        self._loaded = loaded
        self.roster = roster
        self._job_warnings = job_warnings
        self._started_s = time.monotonic()
        self.design_text = design_text(loaded.design.as_written())
        self._blank = SeriesSummary(
            purpose=loaded.design.series.purpose,
            status="running",
            design=loaded.name,
            facility=loaded.facility,
            exp_name=folder.path.name,
            launcher=job.launcher,
            world_size=job.world_size,
            provenance=provenance_now(command),
            absent_scans=roster.absent or None,
        )

    def _warnings(self, entries: list[ScanEntry]) -> list[RunWarning]:
        warnings = _scan_warnings(entries)
        if absent := list(self.roster.absent):
            message = f"These scans' files have gone, and the others keep their values: {listed(absent)}."
            warnings.append(RunWarning("scans_absent", message, len(absent)))
        if awaited := self.roster.awaited:
            message = (
                f"{awaited} more scans are listed, and are taken to come after these. "
                "Once they arrive, add --resume."
            )
            warnings.append(RunWarning("scans_awaited", message, awaited))
        return [*warnings, *self._job_warnings]

    def entries(self) -> list[ScanEntry]:
        """Anyone may read them."""
        entries = []
        for member in self.roster.members:
            note = self._folder.note_of(member.name)
            entries.append(as_listed(note.entry if note else ScanEntry(member.name), member))
        return entries

    def _summary(self, status: Status) -> SeriesSummary:
        entries = self.entries()
        reasons = find_outliers(entries, self._blank.purpose)
        for entry in entries:
            entry.outlier = reasons.get(entry.name)
        summary = replace(self._blank, status=status, scans=entries, warnings=self._warnings(entries))
        if settled := read_settled(self._folder.path):
            summary.settled_on = settled.scan
            summary.calibration = settled.found
            summary.searched = settled.searched
        return summary

    def _write(self, summary: SeriesSummary, draws: bool) -> None:
        if draws:
            from ptyrecon.report.series_page import write_series_report

            write_series_report(summary, self._folder, self.design_text)
        summary.timing = {"wall_s": time.monotonic() - self._started_s}
        write_series_summary(summary, self._folder.path)  # last, so that its reader finds the files

    def write(self, status: Status, draws: bool = True) -> None:
        self._write(self._summary(status), draws)

    def fail(self, cause: str) -> None:
        """As far as there is room to say so."""
        mark_failed(self._folder.path)
        summary = replace(self._summary("failed"), error=cause)
        for draws in (False, True):
            self._write(summary, draws)

    def stacked(self, device: torch.device) -> tuple[SeriesSummary, Alignment | None]:
        """Writes the stack, if any scan has a result, but not yet the summary."""
        summary = self._summary("running")
        if not usable(summary.scans):
            return summary, None
        alignment = align_usable(self._folder, summary, device)
        summary.warnings = self._warnings(summary.scans)
        Assembly(self._folder, summary, self._loaded.design.empty_space).write(alignment)
        log.info("Scans in the stack: %d.", sum(entry.in_stack for entry in summary.scans))
        return summary, alignment

    def restack(self, summary: SeriesSummary, alignment: Alignment) -> None:
        """The same scans, by a better alignment."""
        outdated = ("alignment_unsure", "scans_not_aligned")
        summary.warnings = [warning for warning in summary.warnings if warning.code not in outdated]
        Assembly(self._folder, summary, self._loaded.design.empty_space).write(alignment)

    def show(self, summary: SeriesSummary) -> None:
        """While more is to come."""
        self._write(summary, draws=True)

    def conclude(self, summary: SeriesSummary) -> SeriesSummary:
        """Once all is done that can be."""
        summary.status = "completed"
        if usable(summary.scans):
            summary.verdict = _grade(summary)
        else:
            summary.status = "failed"
            summary.error = f"no scan has a result. {summary.warnings[0].message}"
        self._write(summary, draws=True)
        if summary.verdict:
            self._folder.drop_replaced()
            for warning in summary.warnings:
                log.warning("%s", warning.message)
            level = logging.INFO if summary.verdict == "sound" else logging.WARNING
            log.log(level, "%s. %s", summary.tally, verdict_text(summary.verdict, None))
            log.info("The series is in %s; open report.html first.", self._folder.path)
        return summary
