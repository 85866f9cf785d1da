"""When to draw a run that is still going."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

AUTO_INTERVAL_S = 30.0
MIN_AUTO_LEFT_S = 40.0  # nearer to the end, the final pictures come soon enough
MAX_AUTO_SHARE = 0.025  # of the run's time


class PreviewClock:
    def __init__(self, interval_s: float | None, auto_interval_s: float = AUTO_INTERVAL_S) -> None:
        """None stands for `auto`, which waits longer where drawing is slow."""
        self._auto_interval_s = auto_interval_s
        self._interval_s = interval_s
        self._due_s = time.monotonic() + (interval_s or auto_interval_s)
        self.spent_s = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_s

    def is_worth_drawing(self, left_s: float) -> bool:
        """The wait after a drawing pays for it, so `auto` draws only if there is still time for one."""
        return self.is_due and (self._interval_s is not None or left_s > MIN_AUTO_LEFT_S)

    @contextmanager
    def drawing(self, gathering_s: float = 0.0) -> Iterator[None]:
        started_s = time.monotonic() - gathering_s
        yield
        now_s = time.monotonic()
        self.spent_s += now_s - started_s
        affordable_s = (now_s - started_s) / MAX_AUTO_SHARE
        self._due_s = now_s + (self._interval_s or max(self._auto_interval_s, affordable_s))
