"""Repeats a fixed sequence of GPU work with one launch."""

import gc
from collections.abc import Callable, Hashable

import torch


class Replay:
    """Calls `work`, which for the same arguments must read and write the same tensors, keep none that it
    makes, and never wait for the device.

    A small batch keeps a GPU busy for less time than it takes Python to launch its hundreds of kernels. So
    on a GPU the second call with the same arguments is recorded as a CUDA graph, and later ones replay it.
    """

    def __init__(self, work: Callable[..., None], device: torch.device) -> None:
        self._work, self._is_cuda = work, device.type == "cuda"
        self._seen: set[tuple[Hashable, ...]] = set()
        self._graphs: dict[tuple[Hashable, ...], torch.cuda.CUDAGraph] = {}

    def __call__(self, *arguments: Hashable) -> None:
        if not (self._is_cuda and arguments in self._seen):
            self._work(*arguments)  # FFT plans cannot be made while recording
            self._seen.add(arguments)
            return
        if arguments not in self._graphs:
            self._graphs[arguments] = self._record(arguments)
        self._graphs[arguments].replay()

    def _record(self, arguments: tuple[Hashable, ...]) -> torch.cuda.CUDAGraph:
        if not self._graphs:
            gc.collect()  # an earlier stage's graphs must not be freed in the middle of a recording
        graph = torch.cuda.CUDAGraph()
        pool = next((other.pool() for other in self._graphs.values()), None)  # one scratch space for all
        # The mode lets NCCL's own thread go on making CUDA calls meanwhile.
        with torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"):
            self._work(*arguments)
        return graph
