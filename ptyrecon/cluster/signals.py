"""Turns the signals that announce the end of a job into a request that the run can honour."""

import signal
from types import FrameType


class StopRequest:
    def __init__(self) -> None:
        self.cause: str | None = None

    def __bool__(self) -> bool:
        return self.cause is not None

    def listen(self, after_s: float | None) -> None:
        for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT, signal.SIGALRM):
            signal.signal(number, self._note)
        if after_s:
            signal.setitimer(signal.ITIMER_REAL, after_s)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.cause = "--stop-after" if number == signal.SIGALRM else signal.Signals(number).name
        if number == signal.SIGINT:  # a second Ctrl-C means now
            signal.signal(signal.SIGINT, signal.SIG_DFL)


class Stopped(Exception):
    """Raised on every rank at the same point, once they have agreed to stop."""
