"""Finds out which rank raised, died or stalled, and ends the others.

A thread on each rank posts its pulse to the store. Rank 0's thread reads them all and gives the verdict.
This works while the main threads are stuck in a collective, which is when it is needed.
"""

import os
import threading
import time
from collections.abc import Callable
from typing import NoReturn

import torch.distributed as dist

from ptyrecon.cluster.meeting import Member, name_ranks
from ptyrecon.messages import ExitStatus

PULSE_S = 0.5
# Once a connection has broken, a rank that is silent for this long is taken for dead.
SILENCE_AFTER_BREAK_S = 3.0
VERDICT_WAIT_S = 12.0


class Watch:
    def __init__(
        self,
        store: dist.Store,
        rank: int,
        members: list[Member],
        step_timeout_s: float,
        report: Callable[[str], None],
    ) -> None:
        self.collectives = 0  # how many this rank has entered
        self._report = report
        self._store = store
        self._rank = rank
        self._members = members
        self._step_timeout_s = step_timeout_s
        self._own_error: str | None = None
        self._own_break: str | None = None
        self._finished = threading.Event()
        self._ending = threading.Lock()
        # Time is counted in pulses, so a job that was suspended as a whole accuses no one.
        self._seen = [(b"", b"")] * len(members)
        self._silent_s = [0.0] * len(members)
        self._behind_s = [0.0] * len(members)
        self._broken_s = 0.0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _describe(self, ranks: list[int]) -> str:
        return f"{name_ranks(ranks)} (on {self._members[ranks[0]].host})"

    def finish(self) -> None:
        self._finished.set()
        self._thread.join(VERDICT_WAIT_S)

    def raised(self, error: BaseException) -> NoReturn:
        self._own_error = f"{self._describe([self._rank])} raised {type(error).__name__}: {error}"
        self._await_verdict(self._own_error, is_reporter=True)

    def broke(self, error: BaseException) -> NoReturn:
        """A collective failed here, most likely because of another rank."""
        self._own_break = f"{self._describe([self._rank])} failed to communicate: {error}"
        self._await_verdict(f"{self._describe([0])} died or stalled, and no longer answers.", self._rank == 1)

    def _await_verdict(self, fallback: str, is_reporter: bool) -> NoReturn:
        time.sleep(VERDICT_WAIT_S)  # as a rule the thread ends the process well before
        self._end(fallback, is_reporter)

    def _end(self, verdict: str, is_reporter: bool) -> NoReturn:
        self._ending.acquire()
        try:
            if is_reporter:
                self._report(verdict)
            if self._rank == 0:
                # Only now, because a launcher may kill every rank as soon as one of them exits.
                self._store.set("verdict", verdict)
                time.sleep(3 * PULSE_S)
            elif not is_reporter:
                time.sleep(PULSE_S)
        finally:
            os._exit(ExitStatus.FAILED)  # the main thread may never return from its collective

    def _judge(self) -> str | None:
        if self._store.check(["error"]):
            return self._store.get("error").decode()
        ranks = range(len(self._members))
        pulses = [
            value.partition(b" ")[::2] for value in self._store.multi_get([f"pulse/{n}" for n in ranks])
        ]
        leader = max(int(collectives) for _, collectives in pulses)
        for rank, ((beat, collectives), (old_beat, old_collectives)) in enumerate(
            zip(pulses, self._seen, strict=True)
        ):
            is_behind = collectives == old_collectives and int(collectives) < leader
            self._silent_s[rank] = self._silent_s[rank] + PULSE_S if beat == old_beat else 0
            self._behind_s[rank] = self._behind_s[rank] + PULSE_S if is_behind else 0
        self._seen = pulses
        if late := [n for n in ranks if max(self._silent_s[n], self._behind_s[n]) > self._step_timeout_s]:
            return (
                f"{self._describe(late)} stalled or died: no progress for {self._step_timeout_s:g} s. "
                "If a step, or reading the frames, really takes that long, raise --step-timeout."
            )
        self._broken_s += PULSE_S * self._store.check(["break"])
        if self._broken_s and (dead := [n for n in ranks if self._silent_s[n] >= SILENCE_AFTER_BREAK_S]):
            return f"{self._describe(dead)} died. It crashed or was killed, perhaps for lack of memory."
        return self._store.get("break").decode() if self._broken_s > 2 * SILENCE_AFTER_BREAK_S else None

    def _run(self) -> None:
        beat = 0
        try:
            while not self._finished.wait(PULSE_S):
                beat += 1
                self._store.set(f"pulse/{self._rank}", f"{beat} {self.collectives}")
                for key, text in (("error", self._own_error), ("break", self._own_break)):
                    if text:
                        self._store.compare_set(key, "", text)  # the first one stands
                if self._rank == 0 and (verdict := self._judge()):
                    self._end(verdict, is_reporter=True)
                if self._store.check(["verdict"]):
                    self._end("", is_reporter=False)
        except RuntimeError:
            if not self._finished.wait(2 * PULSE_S):  # after the last collective, rank 0 is free to leave
                self._end(f"{self._describe([0])} died: it no longer answers.", is_reporter=self._rank == 1)
