"""Turns the signals that announce the end of a job into a request that the run can honour."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


class StopRequest:
    def __init__(self) -> None:
        self.cause: str | None = None
        self._second_interrupt: Any = signal.SIG_DFL

    def __bool__(self) -> bool:
        return self.cause is not None

    def listen(self, after_s: float | None) -> None:
        for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGALRM):
            signal.signal(number, self._note)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            signal.signal(signal.SIGHUP, self._note)
        if after_s:
            signal.setitimer(signal.ITIMER_REAL, after_s)

    @contextmanager
    def on_interrupt(self) -> Iterator[None]:
        """Listen for Ctrl-C or a notebook's stop button for a while. Only the main thread can."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        self._second_interrupt = signal.signal(signal.SIGINT, self._note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, self._second_interrupt)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.cause = "--stop-after" if number == signal.SIGALRM else signal.Signals(number).name
        if number == signal.SIGINT:  # a second Ctrl-C means now
            signal.signal(signal.SIGINT, self._second_interrupt)


class Stopped(Exception):
    """Raised on every rank at the same point, once they have agreed to stop."""
