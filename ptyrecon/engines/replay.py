"""Repeats a fixed sequence of GPU work with one launch."""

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
            pool = next((graph.pool() for graph in self._graphs.values()), None)  # one scratch space for all
            # The mode lets NCCL's own thread go on making CUDA calls meanwhile.
            with torch.cuda.graph(
                graph := torch.cuda.CUDAGraph(), pool=pool, capture_error_mode="thread_local"
            ):
                self._work(*arguments)
            self._graphs[arguments] = graph
        self._graphs[arguments].replay()
