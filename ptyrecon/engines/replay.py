"""Repeats a fixed sequence of GPU work with one launch."""

from collections.abc import Callable

import torch


class Replay:
    """Calls `work`, which must read and write the same tensors every time and never wait for the device.

    A small batch keeps a GPU busy for less time than it takes Python to launch its hundreds of kernels. So
    on a GPU the second call is recorded as a CUDA graph, and all later ones replay it.
    """

    def __init__(self, work: Callable[[], None], device: torch.device) -> None:
        self._work, self._is_cuda = work, device.type == "cuda"
        self._is_warm = False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if not (self._is_cuda and self._is_warm):
            self._work()  # FFT plans cannot be made while recording
            self._is_warm = True
            return
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            # NCCL's own thread goes on making CUDA calls meanwhile.
            with torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._work()
        self._graph.replay()
