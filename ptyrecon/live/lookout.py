"""Keeps looking at a scan's files, and says when the scan has ended. One rank does this for all."""

import time
from dataclasses import dataclass

from ptyrecon.data.scan_file import ScanFile
from ptyrecon.design.schema import DesignValues
from ptyrecon.live.arrival import Arrival, look
from ptyrecon.messages import InputError


@dataclass(frozen=True)
class Sighting:
    frames: int  # that may be used
    has_ended: bool = False
    is_whole: bool = False  # whether the files are then those of a finished scan


class Lookout:
    def __init__(self, design: DesignValues) -> None:
        self._design = design
        self._changed_s = time.monotonic()
        self._arrival = Arrival()
        self.file: ScanFile | None = None  # as last seen
        self.obstacle: InputError | None = None  # why the last look found nothing

    def _look(self, is_last: bool) -> None:
        before = self._arrival
        try:
            file = ScanFile.of(self._design)
            now = look(self._design, file, before.frames, is_last)
        except InputError as error:  # as for any file that is caught in the middle of a write
            self.obstacle = error
            return
        self._arrival = now
        self.file = file
        self.obstacle = None
        if (now.allocated, now.frames, now.paired) != (before.allocated, before.frames, before.paired):
            self._changed_s = time.monotonic()

    @property
    def is_silent(self) -> bool:
        return time.monotonic() - self._changed_s > self._design.live_timeout_s

    def look(self) -> Sighting:
        """Raises InputError if the time is up, and there is nothing to read."""
        self._look(is_last=False)
        if self.is_silent:
            self._look(is_last=True)
        arrival = self._arrival
        if self.obstacle and self.is_silent:
            waited = f"no {'new ' * bool(arrival.frames)}frame came in {self._design.live_timeout_s.text}"
            raise InputError(
                f"{waited}: {self.obstacle} If the scan only needs longer, raise live_timeout.",
                self.obstacle.key,
            )
        if not self.obstacle and (arrival.is_complete or self.is_silent):
            return Sighting(arrival.frames, has_ended=True, is_whole=arrival.is_complete)
        # The newest frame, or its position, may be half written.
        return Sighting(max(0, arrival.paired - 1))
