"""Sums and messages between the ranks of one host through shared memory, many times quicker than sockets.

Each rank has two outboxes, and uses them in turn. It fills one, waits until all ranks have filled theirs,
and reads the others'. By the time it fills that one again, all have finished reading it.
"""

import fcntl
import mmap
import os
import platform
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ptyrecon.cluster.packing import Parts, pack_

FOLDER = Path("/dev/shm")
MAX_OUTBOX_BYTES = 2**22
MAX_TOTAL_BYTES = 2**25  # a container may have only twice this
LINE_BYTES = 64  # of the cache
# Up to this size every rank adds up all values itself, which saves a wait.
SMALL_SUM_BYTES = 2**14
# Waking from sleep takes as long as a small step, so a rank first waits awake.
AWAKE_S = 0.01
NAP_S = 0.0005
NAPS_PER_CHECK = 200


def _outbox_bytes(world_size: int) -> int:
    return min(MAX_OUTBOX_BYTES, MAX_TOTAL_BYTES // (2 * world_size)) // LINE_BYTES * LINE_BYTES


def _opened(path: Path, size: int, is_new: bool) -> int | None:
    """None where there is no such folder, no room in it, or another container's."""
    with suppress(OSError):
        file = os.open(path, os.O_RDWR | (os.O_CREAT | os.O_EXCL) * is_new, 0o600)
        if is_new:
            os.posix_fallocate(file, 0, size)  # or a full folder would kill whoever first writes
        return file
    return None


class SharedMemory:
    """Its methods run on all ranks together, and raise a RuntimeError if one of those is lost."""

    def __init__(self, file: int, rank: int, world_size: int, has_own_core: bool) -> None:
        self._file = file
        self._rank = rank
        self._world_size = world_size
        self._awake_s = AWAKE_S * has_own_core
        fcntl.lockf(file, fcntl.LOCK_EX, 1, rank)  # which goes with the process, and so tells the others
        memory = mmap.mmap(file, 0)
        boxes_bytes = 2 * world_size * _outbox_bytes(world_size)
        boxes = torch.frombuffer(memory, dtype=torch.uint8, count=boxes_bytes)
        self._outboxes = [list(turn) for turn in boxes.view(2, world_size, -1)]  # by turn and rank
        numbers = np.frombuffer(memory, np.int64, offset=boxes_bytes)
        self._arrivals = numbers[:world_size]  # how often each rank has come to wait
        # (turn, sender, receiver): where in the outbox a message begins, or -1 if it did not fit.
        self._starts = numbers[world_size:].reshape(2, world_size, world_size)
        self._turn = 0

    @classmethod
    def between(
        cls,
        rank: int,
        world_size: int,
        from_first: Callable[[str], str],
        anywhere: Callable[[bool], object],
        has_own_core: bool,
    ) -> "SharedMemory | None":
        """`from_first` broadcasts a text, and `anywhere` is an OR over the ranks."""
        if platform.machine() != "x86_64":  # elsewhere, another core may see writes out of order
            return None
        size = 2 * world_size * _outbox_bytes(world_size) + 8 * world_size * (1 + 2 * world_size)
        path = FOLDER / f"ptyrecon-{uuid.uuid4().hex}"
        file = _opened(path, size, is_new=True) if rank == 0 else None
        try:
            named = Path(from_first(str(path)))
            file = file if rank == 0 else _opened(named, size, is_new=False)
            shared = None if file is None else cls(file, rank, world_size, has_own_core)
            return None if anywhere(shared is None) else shared
        finally:
            path.unlink(missing_ok=True)

    def sum_(self, values: Tensor) -> None:
        """In the order of the ranks, so that all get the very same numbers."""
        for chunk in values.view(-1).split(len(self._outboxes[0][0]) // values.itemsize):
            copies = [box[: chunk.nbytes].view(chunk.dtype) for box in self._next_outboxes()]
            copies[self._rank].copy_(chunk)
            self._wait_for_all()
            if self._world_size == 2:
                chunk.add_(copies[1 - self._rank])
            elif chunk.nbytes <= SMALL_SUM_BYTES:
                torch.sum(torch.stack(copies), 0, out=chunk)
            else:
                self._sum_by_stretches_(chunk, copies)

    def _sum_by_stretches_(self, chunk: Tensor, copies: list[Tensor]) -> None:
        """Each rank adds up one stretch, and leaves that in its outbox."""
        stretches = [copy.tensor_split(self._world_size) for copy in copies]
        total = torch.stack([of_rank[self._rank] for of_rank in stretches]).sum(0)
        stretches[self._rank][self._rank].copy_(total)
        self._wait_for_all()
        torch.cat([of_rank[rank] for rank, of_rank in enumerate(stretches)], out=chunk)

    def swap(
        self, leaving: Parts, sizes: dict[int, int], dtype: torch.dtype
    ) -> tuple[Parts, dict[int, Tensor]]:
        """Returns what did not fit in the outbox, and those of the messages of these sizes that came.

        They must be read before the next call.
        """
        outboxes = self._next_outboxes()
        starts = self._starts[self._turn]
        own = outboxes[self._rank].view(dtype)
        used = 0
        unsent = {}
        for peer, parts in leaving.items():
            size = sum(part.numel() for part in parts)
            if used + size > len(own):
                starts[self._rank, peer] = -1
                unsent[peer] = parts
                continue
            starts[self._rank, peer] = used
            pack_(own[used : used + size], parts)
            used += size
        self._wait_for_all()
        came = {peer: int(starts[peer, self._rank]) for peer in sizes if starts[peer, self._rank] >= 0}
        return unsent, {peer: outboxes[peer].view(dtype)[at : at + sizes[peer]] for peer, at in came.items()}

    def _next_outboxes(self) -> list[Tensor]:
        self._turn = 1 - self._turn
        return self._outboxes[self._turn]

    def _wait_for_all(self) -> None:
        self._arrivals[self._rank] += 1
        count = self._arrivals[self._rank]
        awake_until_s = time.perf_counter() + self._awake_s
        naps = 0
        while self._arrivals.min() < count:
            if time.perf_counter() < awake_until_s:
                os.sched_yield()
                continue
            time.sleep(NAP_S)
            naps += 1
            if naps % NAPS_PER_CHECK == 0:
                self._check_others(count)

    def _check_others(self, count: int) -> None:
        for rank in np.flatnonzero(self._arrivals < count).tolist():
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(self._file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, rank)
                if self._arrivals[rank] < count:
                    raise RuntimeError(f"rank {rank} has gone")
