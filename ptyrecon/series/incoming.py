"""Which scans of a live series are complete by now. Each process looks for itself."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ptyrecon.design.loading import LoadedDesign
from ptyrecon.design.paths import is_wildcard
from ptyrecon.live.lookout import Lookout
from ptyrecon.live.pacing import Obstacles, timed_out
from ptyrecon.messages import InputError
from ptyrecon.series.members import KEY, Member, Roster
from ptyrecon.series.settled import design_for


class Incoming:
    def __init__(self, loaded: LoadedDesign, list_scans: Callable[[], Roster]) -> None:
        self._loaded = loaded
        self._list_scans = list_scans
        self._listed = Roster([], 0)
        self._complete: dict[str, int] = {}  # their frames, by name
        self._under_way: dict[str, Lookout] = {}
        self._changed_s = time.monotonic()
        self._obstacles = Obstacles()
        self.has_ended = False

    def _check(self, member: Member, has_successor: bool) -> None:
        if member.name not in self._under_way:
            self._under_way[member.name] = Lookout(design_for(self._loaded, member).design)
            self._changed_s = time.monotonic()
        lookout = self._under_way[member.name]
        lookout.refresh()
        arrival = lookout.arrival
        # Not all files can say that they are complete, but the other scans show that too.
        is_closed = arrival.frames == arrival.positions > 0 and not (arrival.has_writer or lookout.obstacle)
        is_as_long = arrival.frames == max(self._complete.values(), default=0)
        if lookout.is_complete or (is_closed and (has_successor or is_as_long)):
            self._complete[member.name] = arrival.frames
            del self._under_way[member.name]
            self._changed_s = time.monotonic()

    def _as_left(self, member: Member) -> Member:
        """Once the series has ended."""
        lookout = self._under_way.get(member.name)
        if lookout is None:
            return member
        lookout.refresh(is_last=True)
        return member if lookout.arrival.is_whole else replace(member, frames=lookout.arrival.frames)

    def _has_frames(self, member: Member) -> bool:
        lookout = self._under_way.get(member.name)
        return member.name in self._complete or bool(lookout and lookout.arrival.frames)

    def _has_all(self) -> bool:
        """Only a list of files, angles or energies says how many there will be."""
        series = self._loaded.design.series
        assert series
        is_listed = not any(is_wildcard(Path(each)) for each in series.files or ())
        is_counted = bool(series.angles or series.energies or is_listed) and not self._listed.awaited
        return is_counted and all(each.name in self._complete for each in self._listed.members)

    def roster(self) -> Roster:
        """Of the complete scans; in the end, of all. Raises InputError if it ends with none."""
        obstacle = None
        try:
            self._listed = self._list_scans()
        except InputError as error:
            obstacle = error
        self._obstacles.note(obstacle)
        has_successor = False
        for member in reversed(self._listed.members):
            if member.name not in self._complete and member.path.exists():
                self._check(member, has_successor)
            has_successor |= self._has_frames(member)

        timeout_s = self._loaded.design.live_timeout_s
        silences_s = [
            time.monotonic() - self._changed_s,
            *(each.silent_s for each in self._under_way.values()),
        ]
        self.has_ended = min(silences_s) > timeout_s or (self._has_all() and not obstacle)
        if self.has_ended and (obstacle or not has_successor):
            raise timed_out(timeout_s, "scan", obstacle or InputError("none of the files has a frame.", KEY))
        if self.has_ended:
            return replace(self._listed, members=list(map(self._as_left, self._listed.members)))
        complete = [each for each in self._listed.members if each.name in self._complete]
        return replace(self._listed, members=complete, awaited=0)
