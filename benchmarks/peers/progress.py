"""The clock around a peer's epochs."""

import time
from collections.abc import Callable

from peers.problem import Estimate


class Progress:
    """An adapter calls `start` when it has set up, and `end_epoch` after each epoch."""

    def __init__(self, hand_over: Callable[[Estimate, list[float]], None]) -> None:
        """`hand_over` gets each estimate and the epochs' times so far, while the clock is stopped."""
        self._hand_over = hand_over
        self._epoch_s: list[float] = []

    def start(self) -> None:
        self._started_s = time.perf_counter()

    def end_epoch(self, estimate: Estimate) -> None:
        self._epoch_s.append(time.perf_counter() - self._started_s)
        self._hand_over(estimate, self._epoch_s)
        self.start()
