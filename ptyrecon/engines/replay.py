"""Repeats a fixed sequence of GPU work with one launch."""

import gc
import math
import re
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.linalg import vector_norm

from ptyrecon.cluster.devices import memory_share_bytes
from ptyrecon.data.counts import Resident
from ptyrecon.kernels.base import is_plain_asked_for
from ptyrecon.messages import RunWarning, gpu_fallback
from ptyrecon.model.problem import Problem

MAX_GRAPHS = 8
# Of what a run may fill. The check of a graph takes five copies of the object, out of the rest of the card.
MAX_OBJECT_SHARE = 0.03
FIRST_SAFE_ROCM = (7, 2, 1)
# Of a tensor's largest value. A GPU's sums have no fixed order.
TOLERANCE = 1e-3

Recorder = Callable[[Callable[[], None]], Callable[[], None]]


class GraphRecorder:
    """Records work as a CUDA graph, without running it. All its graphs share one scratch space."""

    # After a failed capture, torch's allocator may never learn that it has ended. So none is tried again.
    has_failed = False

    def __init__(self) -> None:
        gc.collect()  # an earlier stage's graphs must not be freed in the middle of a recording
        self._first: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream()

    def __call__(self, work: Callable[[], None]) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        pool = self._first.pool() if self._first else None
        usual_stream = torch.cuda.current_stream()
        try:
            # The mode lets NCCL's own thread go on making CUDA calls meanwhile.
            with torch.cuda.graph(graph, pool=pool, stream=self._stream, capture_error_mode="thread_local"):
                work()
        except RuntimeError:
            GraphRecorder.has_failed = True
            raise
        finally:
            torch.cuda.set_stream(usual_stream)  # torch does not, if the capture fails
        self._first = self._first or graph
        return graph.replay


def why_no_graphs(problem: Problem | None = None) -> str | None:
    """On a GPU. None if steps are recorded."""
    if is_plain_asked_for():
        return "PTYRECON_KERNEL is plain"
    if problem and not isinstance(problem.scan.counts, Resident):
        return "the frames are streamed by way of the host"
    if problem and problem.model.object.value.nbytes > MAX_OBJECT_SHARE * memory_share_bytes(
        problem.device, 1
    ):
        return "the object is too large for the copies that checking them takes"
    if torch.version.hip:
        # An older torch states only HIP's version, whose third number is not ROCm's.
        stated = getattr(torch.version, "rocm", None)
        numbers = re.findall(r"\d+", stated)[:3] if stated else torch.version.hip.split(".")[:2]
        if tuple(map(int, numbers)) < FIRST_SAFE_ROCM:
            return "before ROCm 7.2.1 RCCL can spoil their capture"
    return "an earlier capture failed" if GraphRecorder.has_failed else None


def recorder_for(problem: Problem) -> Recorder | None:
    if problem.device.type != "cuda" or why_no_graphs(problem):
        return None
    return GraphRecorder()


def _agree(replayed: Tensor, plain: Tensor) -> bool:
    """It overwrites the first. A single number is not judged, as its terms may happen to cancel."""
    if plain.numel() <= 1:
        return True
    return bool(vector_norm(replayed.sub_(plain), math.inf) <= TOLERANCE * vector_norm(plain, math.inf))


class Replay:
    """A small batch keeps a GPU busy for less time than Python takes to launch its kernels.

    So the second call of some work with the same arguments is recorded, checked against the work itself, and
    from then on replayed. Such work must change only `state`, and never wait for the device.
    """

    def __init__(self, record: Recorder | None, warnings: list[RunWarning]) -> None:
        self._state: Sequence[Tensor] = ()
        self._record = record
        self._warnings = warnings
        self._seen: set[tuple[Hashable, ...]] = set()
        self._replays: dict[tuple[Hashable, ...], Callable[[], None]] = {}

    def start_over(self, state: Sequence[Tensor]) -> None:
        """The work now has other memory, so what was recorded no longer serves. `state` may hold repeats."""
        self._state = list({tensor.data_ptr(): tensor for tensor in state if tensor.numel()}.values())
        self._seen.clear()
        self._replays.clear()

    def __call__(self, work: Callable[..., None], *arguments: Hashable, given: Hashable = None) -> None:
        """`given` is whatever else on the host decides what the work launches."""
        key = (work.__name__, given, *arguments)
        if key in self._replays:
            self._replays[key]()
        elif self._record and key in self._seen:
            self._record_and_check(self._record, partial(work, *arguments), key)
        else:
            work(*arguments)  # FFT plans cannot be made while recording
            self._seen.add(key)

    def _record_and_check(
        self, record: Recorder, work: Callable[[], None], key: tuple[Hashable, ...]
    ) -> None:
        """It leaves the state as the work itself does, and needs one copy of it meanwhile."""
        copies = [tensor.clone() for tensor in self._state]
        try:
            replay = record(work)
            self._restore(copies)
            replay()
        except RuntimeError as error:
            self._restore(copies)
            work()
            self._give_up(error)
            return
        for index, tensor in enumerate(self._state):
            before = copies[index]
            copies[index] = tensor.clone()
            tensor.copy_(before)
        work()
        if not all(tensor.sum().isfinite() for tensor in self._state):
            return  # a blown-up step, which proves nothing
        if all(map(_agree, copies, self._state)):
            self._replays = dict(list(self._replays.items())[1 - MAX_GRAPHS :]) | {key: replay}
        else:
            self._give_up("a replayed step differs from the plain one")

    def _restore(self, values: list[Tensor]) -> None:
        for tensor, value in zip(self._state, values, strict=True):
            tensor.copy_(value)

    def _give_up(self, cause: object) -> None:
        self._record = None
        self._replays = {}
        self._warnings.append(gpu_fallback("Replaying steps as CUDA graphs", cause))
