"""Keeps looking at a scan's files, and says when the scan has ended. One rank does this for all."""

import time
from dataclasses import dataclass

from ptyrecon.data.scan_file import ScanFile
from ptyrecon.design.schema import DesignValues
from ptyrecon.live.arrival import Arrival, look
from ptyrecon.live.pacing import timed_out
from ptyrecon.messages import InputError


@dataclass(frozen=True)
class Sighting:
    frames: int  # that may be used
    has_ended: bool = False
    is_complete: bool = False  # whether the files showed that, and not a timeout
    is_whole: bool = False  # these two are as in `Arrival`
    has_writer: bool = False


class Lookout:
    def __init__(self, design: DesignValues) -> None:
        self._design = design
        self._changed_s = time.monotonic()
        self._has_seen_writer = False
        self.arrival = Arrival()
        self.file: ScanFile | None = None  # as last seen
        self.obstacle: InputError | None = None  # why the last look found nothing

    def refresh(self, is_last: bool = False) -> None:
        before = self.arrival
        try:
            file = ScanFile.of(self._design)
            self.arrival = now = look(self._design, file, before.frames, is_last)
        except InputError as error:  # as for any file that is caught in the middle of a write
            self.obstacle = error
            return
        self.file = file
        self.obstacle = None
        self._has_seen_writer |= now.has_writer
        if (now.allocated, now.frames, now.paired) != (before.allocated, before.frames, before.paired):
            self._changed_s = time.monotonic()

    @property
    def is_complete(self) -> bool:
        """A closed file alone does not show it, since some writers open theirs anew for each frame."""
        arrival = self.arrival
        is_closed = arrival.is_whole and not (arrival.has_writer or self.obstacle)
        return is_closed and (arrival.is_full or self._has_seen_writer)

    @property
    def silent_s(self) -> float:
        return time.monotonic() - self._changed_s

    def look(self) -> Sighting:
        """Raises InputError if the time is up, and there is nothing to read."""
        timeout_s = self._design.live_timeout_s
        self.refresh()
        is_time_up = self.silent_s > timeout_s
        if is_time_up:
            self.refresh(is_last=True)
        arrival = self.arrival
        if self.obstacle and is_time_up:
            raise timed_out(timeout_s, "readable frame" if arrival.frames else "frame", self.obstacle)
        if is_time_up or self.is_complete:
            return Sighting(arrival.frames, True, self.is_complete, arrival.is_whole, arrival.has_writer)
        # The newest frame, or its position, may be half written.
        return Sighting(max(0, arrival.paired - 1))
