"""Adds up the time spent in a recurring piece of work without waiting for the device."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._is_cuda = device.type == "cuda"
        self._total_s = 0.0
        self._pending: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        if self._is_cuda:
            start = torch.cuda.Event(enable_timing=True)
            end = torch.cuda.Event(enable_timing=True)
            start.record()
            yield
            end.record()
            self._pending.append((start, end))
        else:
            start_s = time.perf_counter()
            yield
            self._total_s += time.perf_counter() - start_s

    def take_s(self) -> float:
        """The time since the last call. This does wait for the device."""
        for start, end in self._pending:
            end.synchronize()
            self._total_s += start.elapsed_time(end) / 1e3
        total_s = self._total_s
        self._total_s = 0.0
        self._pending = []
        return total_s
