"""The collectives. One rank makes the same calls as many, with no process group.

All use the one default group, one after another: NCCL can hang if two groups are in flight together.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from enum import IntEnum
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from pydantic import TypeAdapter
from torch import Tensor

from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.cluster.meeting import RankFailure
from ptyrecon.cluster.packing import Parts, pack_
from ptyrecon.cluster.shared_memory import SharedMemory
from ptyrecon.cluster.signals import Stopped
from ptyrecon.cluster.stopwatch import Stopwatch
from ptyrecon.cluster.watch import Watch
from ptyrecon.messages import InputError

# A rank that waits for rank 0 asks again after this share of the time that it has waited, within limits.
NAP_SHARE = 0.02
NAPS_S = (0.001, 0.5)
Decision = TypeVar("Decision")


class Vote(IntEnum):
    """What any one rank can ask of all of them."""

    STOP = 0
    SAVE = 1
    SHOW = 2  # the object, to rank 0


def all_reduce_bytes(size_bytes: int, world_size: int) -> float:
    """What each rank sends, if the sum goes round a ring."""
    return 2 * size_bytes * (world_size - 1) / world_size


class Ranks:
    def __init__(
        self,
        device: torch.device,
        rank: int = 0,
        world_size: int = 1,
        backend: str = "none",
        watch: Watch | None = None,
        on_this_host: int = 1,
        store: dist.Store | None = None,
    ) -> None:
        self._store = store
        self._waits = 0  # for rank 0, so far
        self.on_this_host = on_this_host
        self.device = device
        self.rank = rank
        self.world_size = world_size
        self.backend = backend
        self.exchange_clock = Stopwatch(device)
        self.sent_bytes = 0.0  # so far; an all-reduce counts as a ring would send it
        self._watch = watch
        self._shared: SharedMemory | None = None
        self._own_votes = torch.zeros(len(Vote), device=device)
        self._all_votes = torch.zeros(len(Vote), device=device)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def share_memory(self, has_own_core: bool) -> None:
        """From now on, if all ranks are on the CPUs of one host."""
        if 1 < self.world_size == self.on_this_host and self.device.type == "cpu":
            self._shared = SharedMemory.between(
                self.rank,
                self.world_size,
                partial(self.text_from, 0),
                self.those_where,
                has_own_core,
            )

    def sum_(self, tensor: Tensor) -> Tensor:
        """Replace a tensor by its sum over all ranks."""
        if tensor.is_complex() or not tensor.is_contiguous():
            raise TypeError("collectives take real, contiguous tensors")
        self.sent_bytes += all_reduce_bytes(tensor.nbytes, self.world_size)
        self._together(partial(self._shared.sum_ if self._shared else dist.all_reduce, tensor))
        return tensor

    def from_each(self, own: Tensor) -> Tensor:
        """(ranks, ...): every rank's real tensor."""
        every = own.new_zeros(self.world_size, *own.shape)
        every[self.rank] = own
        return self.sum_(every)

    def summed(self, values: np.ndarray) -> np.ndarray:
        """The sum of an array over all ranks, as a new array."""
        return self.sum_(torch.from_numpy(values).to(self.device, copy=True)).cpu().numpy()

    def _together(self, collective: Callable[[], object]) -> None:
        if self._watch is None:
            return
        self._watch.collectives += 1
        try:
            collective()
        except RuntimeError as error:
            raise RankFailure(str(error).splitlines()[0]) from error

    def buffer(self, shapes: dict[str, tuple[int, ...]], dtype: torch.dtype) -> FlatBuffer:
        return FlatBuffer({"votes": (len(Vote),), **shapes}, dtype, self.device)

    def all_reduce(self, buffer: FlatBuffer) -> None:
        """Sum a buffer over all ranks in one all-reduce. The votes ride along; no GPU is awaited."""
        buffer["votes"].copy_(self._own_votes)
        with self.exchange_clock.running():
            self.sum_(buffer.flat)
        self._all_votes.add_(buffer["votes"])

    def swap(self, leaving: Parts, sizes: dict[int, int], dtype: torch.dtype) -> dict[int, Tensor]:
        """Send a message to some ranks, and get one of a known size from some, to be read at once.

        Every rank calls it, even one with no message.
        """
        self.sent_bytes += sum(part.nbytes for parts in leaving.values() for part in parts)
        received: dict[int, Tensor] = {}
        with self.exchange_clock.running():
            self._together(lambda: received.update(self._swapped(leaving, sizes, dtype)))
        return received

    def _swapped(self, leaving: Parts, sizes: dict[int, int], dtype: torch.dtype) -> dict[int, Tensor]:
        received: dict[int, Tensor] = {}
        if self._shared:
            leaving, received = self._shared.swap(leaving, sizes, dtype)
        place = self.device if self.backend == "nccl" else "cpu"  # gloo sends only from the host
        operations = []
        for peer in sorted(sizes.keys() - received.keys()):
            received[peer] = torch.empty(sizes[peer], dtype=dtype, device=place)
            operations.append(dist.P2POp(dist.irecv, received[peer], peer))
        for peer, parts in leaving.items():
            message = torch.empty(sum(part.numel() for part in parts), dtype=dtype, device=place)
            operations.append(dist.P2POp(dist.isend, pack_(message, parts), peer))
        for work in dist.batch_isend_irecv(operations) if operations else ():
            work.wait()
        return {peer: received[peer].to(self.device) for peer in sizes}

    def vote(self, vote: Vote) -> None:
        self._own_votes[vote].fill_(1)

    def take_votes(self, among: Iterable[Vote] = tuple(Vote)) -> set[Vote]:
        """The votes exchanged since they were last taken: the same on ranks that call this at one point."""
        counts = self._all_votes.tolist()
        cast = {vote for vote in among if counts[vote]}
        for vote in cast:
            self._own_votes[vote].zero_()
            self._all_votes[vote].zero_()
        return cast

    def those_where(self, condition: bool) -> list[int]:
        """The ranks on which a condition holds."""
        if self._watch is None:
            return [self.rank] if condition else []
        return self.from_each(torch.tensor(float(condition), device=self.device)).nonzero().flatten().tolist()

    def barrier(self) -> None:
        self.those_where(False)

    def wait_for_first(self) -> None:
        """After long work of rank 0's. The others sleep, as a collective would keep core and GPU spinning."""
        self._waits += 1
        self._together(self._pass_gate)

    def _pass_gate(self) -> None:
        assert self._store
        key = f"gate/{self._waits}"
        if self.is_first:
            self._store.set(key, "open")
        started_s = time.monotonic()
        while not self._store.check([key]):
            time.sleep(np.clip(NAP_SHARE * (time.monotonic() - started_s), *NAPS_S))

    def decided_by_first(self, decide: Callable[[], Any], kind: type[Decision]) -> Decision:
        """The dataclass that rank 0 works out alone, on every rank. So are its refusal, and its stop."""
        text = ""
        with self.refusing_together(), suppress(Stopped):
            try:
                text = json.dumps(asdict(decide())) if self.is_first else ""
            finally:
                self.wait_for_first()
        if text := self.text_from(0, text):
            return TypeAdapter(kind).validate_json(text)
        raise Stopped

    def text_from(self, rank: int, text: str) -> str:
        """The text that `rank` passed, on every rank."""
        own = text.encode(errors="surrogateescape") if self.rank == rank else b""
        length = torch.tensor([len(own)], device=self.device)
        self._together(lambda: dist.broadcast(length, rank))
        # One more byte, as a backend need not accept an empty tensor.
        codes = torch.tensor(list(own.ljust(int(length) + 1)), dtype=torch.uint8, device=self.device)
        self._together(lambda: dist.broadcast(codes, rank))
        return bytes(codes[:-1].tolist()).decode(errors="surrogateescape")

    def first_text(self, text: str | None) -> str | None:
        """That of the first rank that has one, on every rank."""
        those = self.those_where(text is not None)
        return self.text_from(those[0], text or "") if those else None

    @contextmanager
    def refusing_together(self) -> Iterator[None]:
        """Raise on all ranks the bad input that any of them meets inside. No collective may run inside."""
        refusal = None
        try:
            yield
        except InputError as error:
            refusal = [str(error), error.key]
        if refusers := self.those_where(refusal is not None):
            message, key = json.loads(self.text_from(refusers[0], json.dumps(refusal)))
            raise shared_refusal(refusers[0], message, key)


def shared_refusal(rank: int, message: str, key: str | None = None) -> InputError:
    return InputError(f"on rank {rank}: {message}" if rank else message, key)
