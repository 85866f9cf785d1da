"""Which scans of a live series are complete by now. Each process looks for itself."""

import time
from collections.abc import Callable
from dataclasses import replace

from ptyrecon.design.loading import LoadedDesign
from ptyrecon.io.growing import growing_files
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
        self._complete: set[str] = set()
        self._under_way: dict[str, Lookout] = {}
        self._changed_s = time.monotonic()
        self._obstacles = Obstacles()
        self.has_ended = False

    def _check(self, member: Member, has_successor: bool) -> None:
        if member.name not in self._under_way:
            self._under_way[member.name] = Lookout(design_for(self._loaded, member).design)
            self._changed_s = time.monotonic()
        lookout = self._under_way[member.name]
        with growing_files():
            lookout.refresh()
        arrival = lookout.arrival
        # Not all files can say that they are closed, but a later scan's frames show that too.
        is_over = arrival.is_complete or (has_successor and arrival.frames == arrival.positions > 0)
        if is_over and not lookout.obstacle:
            self._complete.add(member.name)
            del self._under_way[member.name]
            self._changed_s = time.monotonic()

    def _has_frames(self, member: Member) -> bool:
        lookout = self._under_way.get(member.name)
        return member.name in self._complete or bool(lookout and lookout.arrival.frames)

    def _has_all(self) -> bool:
        """Only a list of files, angles or energies says how many there will be."""
        series = self._loaded.design.series
        assert series
        members = self._listed.members
        is_counted = (
            series.angles or series.energies or {str(each.path) for each in members} == {*series.files}
        )
        return bool(
            is_counted
            and members
            and not self._listed.awaited
            and self._complete >= {each.name for each in members}
        )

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
        members = [each for each in self._listed.members if self.has_ended or each.name in self._complete]
        return replace(self._listed, members=members, awaited=self._listed.awaited * self.has_ended)
