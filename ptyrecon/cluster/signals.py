"""Turns the signals that announce the end of a job into a request that the run can honour."""

import signal
from types import FrameType


class StopRequest:
    def __init__(self) -> None:
        self.signal_name: str | None = None

    def __bool__(self) -> bool:
        return self.signal_name is not None

    def listen(self) -> None:
        for name in ("SIGUSR1", "SIGUSR2", "SIGTERM", "SIGINT"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), self._note)

    def _note(self, number: int, frame: FrameType | None) -> None:
        self.signal_name = signal.Signals(number).name
        if number == signal.SIGINT:  # a second Ctrl-C means now
            signal.signal(signal.SIGINT, signal.SIG_DFL)


class Stopped(Exception):
    """Raised on every rank at the same point, once they have agreed to stop."""
