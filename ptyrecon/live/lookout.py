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
    is_whole: bool = False  # these two are as in `Arrival`
    is_closed: bool = False


class Lookout:
    def __init__(self, design: DesignValues) -> None:
        self._design = design
        self._changed_s = time.monotonic()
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
        if (now.allocated, now.frames, now.paired) != (before.allocated, before.frames, before.paired):
            self._changed_s = time.monotonic()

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
        if is_time_up or (arrival.is_complete and not self.obstacle):
            return Sighting(arrival.frames, True, arrival.is_whole, arrival.is_closed)
        # The newest frame, or its position, may be half written.
        return Sighting(max(0, arrival.paired - 1))
