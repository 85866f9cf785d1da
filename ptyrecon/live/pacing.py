"""The clocks of a live run."""

import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from ptyrecon.design.units import Quantity
from ptyrecon.messages import InputError

log = logging.getLogger(__name__)

POLL_S = 0.1
MAX_DELAY_S = 5.0


class Chore:
    """Work that recurs beside the fit. It leaves the fit most of the time."""

    def __init__(self, rest_over_work: float, least_rest_s: float = 0.0, first_rest_s: float = 0.0) -> None:
        self._rest_over_work = rest_over_work
        self._least_rest_s = least_rest_s
        self._due_s = time.monotonic() + first_rest_s
        self.spent_s = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due_s

    @contextmanager
    def doing(self, done_s: float = 0.0) -> Iterator[None]:
        """`done_s` is what the work has taken already."""
        started_s = time.monotonic() - done_s
        try:
            yield
        finally:
            now_s = time.monotonic()
            self.spent_s += now_s - started_s
            self._due_s = now_s + max(self._least_rest_s, self._rest_over_work * (now_s - started_s))


class Delay:
    """How long frames wait for their first fit, from when they are seen. It says when that is too long."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[int, float]] = deque()  # how many frames had arrived, and by when
        self._is_behind = False

    def note_arrived(self, frames: int) -> None:
        if not self._waiting or frames > self._waiting[-1][0]:
            self._waiting.append((frames, time.monotonic()))

    def note_fitted(self, frames: int) -> None:
        while self._waiting and self._waiting[0][0] <= frames:
            self._waiting.popleft()
        if not self._waiting:
            if self._is_behind:
                log.info("The fit has caught up.")
            self._is_behind = False
        elif not self._is_behind and time.monotonic() - self._waiting[0][1] > MAX_DELAY_S:
            behind = self._waiting[-1][0] - frames
            log.warning("The fit is %d frames behind the detector. It drops none, and will catch up.", behind)
            self._is_behind = True


class Obstacles:
    """Tells why the frames cannot be read, once that has lasted. Most causes pass with the next write."""

    def __init__(self) -> None:
        self._since_s: float | None = None
        self._told: set[str | None] = set()  # by the keys that they blame

    def note(self, obstacle: InputError | None, level: int = logging.INFO) -> None:
        now_s = time.monotonic()
        self._since_s = (self._since_s or now_s) if obstacle else None
        if (
            obstacle
            and self._since_s
            and now_s - self._since_s > MAX_DELAY_S
            and obstacle.key not in self._told
        ):
            self._told.add(obstacle.key)
            log.log(level, "Still waiting: %s%s", f"{obstacle.key}: " if obstacle.key else "", obstacle)


def timed_out(timeout: Quantity, awaited: str, obstacle: InputError) -> InputError:
    message = f"no {awaited} came in {timeout.text}: {obstacle} If it only needs longer, raise live_timeout."
    return InputError(message, obstacle.key)
