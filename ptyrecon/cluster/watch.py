"""Finds out which rank raised, died or stalled, and ends the others.

A thread on each rank posts its pulse to the store. Rank 0's thread reads them all and gives the verdict, and
the others mind rank 0. This also works while the main threads are stuck in a collective.
Nothing else limits a wait, so a rank may take any time over its work, as long as that work moves.
"""

import _thread
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

import torch.distributed as dist

from ptyrecon.cluster.meeting import Member, name_ranks
from ptyrecon.messages import ExitStatus

LONGEST_PULSE_S = 0.5
PULSES_PER_TIMEOUT = 8
# Once a connection has broken, a rank that is silent for this long is taken for dead.
SILENCE_AFTER_BREAK_S = 3.0
VERDICT_WAIT_S = 12.0


class Timeouts(NamedTuple):
    startup_s: float
    step_s: float


class Pulse(NamedTuple):
    beats: int = 0  # of the watch's thread, so the process lives
    moves: int = 0  # of the main thread, so its work goes on
    collectives: int = 0  # that the rank has entered

    @classmethod
    def of(cls, posted: bytes) -> "Pulse":
        return cls(*map(int, posted.split()))


class Moves:
    """Counts signs that the main thread runs Python, which it does not in a hung read, collective or GPU."""

    def __init__(self) -> None:
        self._count = 0
        self._is_main = threading.current_thread() is threading.main_thread()
        if self._is_main:
            signal.signal(signal.SIGVTALRM, lambda *_: self._note())

    def _note(self) -> None:
        self._count += 1

    def ask(self) -> int:
        """No real signal is sent, so no call is interrupted. The handler runs once the call has returned."""
        if self._is_main:
            _thread.interrupt_main(signal.SIGVTALRM)
        else:  # no other thread can be asked
            self._note()
        return self._count


class Watch:
    def __init__(
        self,
        store: dist.Store,
        rank: int,
        members: list[Member],
        timeouts: Timeouts,
        report: Callable[[str], None],
    ) -> None:
        """`store` is a connection of its own, since one that waits blocks all else on it."""
        self.collectives = 0  # how many this rank has entered
        self._report = report
        self._store = store
        self._rank = rank
        self._members = members
        self._timeouts = timeouts
        self._timeout_s = timeouts.startup_s
        self._pulse_s = min(LONGEST_PULSE_S, min(timeouts) / PULSES_PER_TIMEOUT)
        self._moves = Moves()
        self._own_error: str | None = None
        self._own_break: str | None = None
        self._finished = threading.Event()
        self._ending = threading.Lock()
        # Time is counted in pulses, so a job that was suspended as a whole accuses no one.
        self._seen = [Pulse()] * len(members)
        self._silent_s = [0.0] * len(members)
        self._stuck_s = [0.0] * len(members)
        self._broken_s = 0.0
        # The last rank is the least likely to share rank 0's node, and so its fate.
        self._speaks_for_first = rank == len(members) - 1
        self._thread = threading.Thread(target=self._exchange, daemon=True)
        self._thread.start()
        if rank:
            threading.Thread(target=self._mind_first, daemon=True).start()

    def _describe(self, ranks: list[int]) -> str:
        return f"{name_ranks(ranks)} (on {self._members[ranks[0]].host})"

    def _stalled(self, ranks: list[int]) -> str:
        cure = "one read, write or step really takes that long, raise --step-timeout"
        if not self.collectives:
            cure = "the backend really takes that long to start, raise --startup-timeout"
        return f"{self._describe(ranks)} stalled or died: no progress for {self._timeout_s:g} s. If {cure}."

    def begin_steps(self) -> None:
        """The backend has started."""
        self.collectives += 1
        self._timeout_s = self._timeouts.step_s
        self._stuck_s = [0.0] * len(self._members)

    def finish(self) -> None:
        self._finished.set()
        self._thread.join(VERDICT_WAIT_S)

    def raised(self, error: BaseException) -> NoReturn:
        self._own_error = f"{self._describe([self._rank])} raised {type(error).__name__}: {error}"
        self._await_verdict(self._own_error, is_reporter=True)

    def broke(self, error: BaseException) -> NoReturn:
        """A collective failed here, most likely because of another rank."""
        self._own_break = f"{self._describe([self._rank])} failed to communicate: {error}"
        fallback = f"{self._describe([0])} died or stalled, and no longer answers."
        self._await_verdict(fallback, self._speaks_for_first)

    def _await_verdict(self, fallback: str, is_reporter: bool) -> NoReturn:
        time.sleep(VERDICT_WAIT_S)  # as a rule a thread ends the process well before
        self._end(fallback, is_reporter)

    def _end(self, verdict: str, is_reporter: bool) -> NoReturn:
        self._ending.acquire()
        try:
            if is_reporter:
                self._report(verdict)
            if self._rank == 0:
                # Only now, because a launcher may kill every rank as soon as one of them exits.
                self._store.set("verdict", verdict)
                time.sleep(3 * self._pulse_s)
            elif not is_reporter:
                time.sleep(2 * self._pulse_s)
        finally:
            os._exit(ExitStatus.FAILED)  # the main thread may never return from its collective

    def _note(self, pulses: list[Pulse]) -> None:
        """Only the hindmost ranks can be stuck. The others may be waiting for them."""
        hindmost = min(pulse.collectives for pulse in pulses)
        for rank, (pulse, before) in enumerate(zip(pulses, self._seen, strict=True)):
            is_silent = pulse.beats == before.beats
            is_stuck = pulse.moves == before.moves and pulse.collectives == hindmost
            self._silent_s[rank] = self._silent_s[rank] + self._pulse_s if is_silent else 0
            self._stuck_s[rank] = self._stuck_s[rank] + self._pulse_s if is_stuck else 0
        self._seen = pulses

    def _judge(self) -> str | None:
        if self._store.check(["error"]):
            return self._store.get("error").decode()
        ranks = range(len(self._members))
        self._note(list(map(Pulse.of, self._store.multi_get([f"pulse/{rank}" for rank in ranks]))))
        if any(max(pair) >= self._timeout_s for pair in zip(self._silent_s, self._stuck_s, strict=True)):
            # Ranks that wait for a silent one may be level with it.
            silent = [rank for rank in ranks if self._silent_s[rank] >= self._timeout_s / 2]
            stuck = [rank for rank in ranks if self._stuck_s[rank] >= self._timeout_s / 2]
            return self._stalled(silent or stuck)
        self._broken_s += self._pulse_s * self._store.check(["break"])
        if self._broken_s and (dead := [n for n in ranks if self._silent_s[n] >= SILENCE_AFTER_BREAK_S]):
            return f"{self._describe(dead)} died. It crashed or was killed, perhaps for lack of memory."
        return self._store.get("break").decode() if self._broken_s > 2 * SILENCE_AFTER_BREAK_S else None

    def _exchange(self) -> None:
        beats = 0
        with suppress(RuntimeError):
            while not self._finished.wait(self._pulse_s):
                beats += 1
                self._store.set(f"pulse/{self._rank}", f"{beats} {self._moves.ask()} {self.collectives}")
                for key, text in (("error", self._own_error), ("break", self._own_break)):
                    if text:
                        self._store.compare_set(key, "", text)  # the first one stands
                if self._rank:
                    self._seen[0] = Pulse.of(self._store.get("pulse/0"))
                elif verdict := self._judge():
                    self._end(verdict, is_reporter=True)
                if self._store.check(["verdict"]):
                    self._end("", is_reporter=False)
        if not self._finished.wait(2 * LONGEST_PULSE_S):  # after the last collective, rank 0 is free to leave
            self._end(f"{self._describe([0])} died: it no longer answers.", self._speaks_for_first)

    def _mind_first(self) -> None:
        """In a thread of its own, as the store is rank 0's, and a frozen one holds up whoever calls it."""
        silent_s = 0.0
        before = self._seen[0]
        while not self._finished.wait(self._pulse_s):
            silent_s = silent_s + self._pulse_s if self._seen[0] == before else 0
            before = self._seen[0]
            if silent_s > self._timeout_s:
                self._end(self._stalled([0]), self._speaks_for_first)
