"""Sums over the ranks of one host through shared memory, which is several times quicker than sockets."""

import mmap
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from itertools import cycle
from pathlib import Path

import torch
from torch import Tensor

FOLDER = Path("/dev/shm")


def _mapped(path: Path, size: int, is_new: bool) -> mmap.mmap | None:
    """None where there is no such folder, no room in it, or another container's."""
    with suppress(OSError):
        file = os.open(path, os.O_RDWR | (os.O_CREAT | os.O_EXCL) * is_new, 0o600)
        try:
            if is_new:
                os.posix_fallocate(file, 0, size)  # or a full folder would kill whoever first writes
            return mmap.mmap(file, size)
        finally:
            os.close(file)
    return None


class SharedSums:
    """Each rank adds up its own stretch of all ranks' values, in the order of the ranks."""

    def __init__(self, memory: mmap.mmap, like: Tensor, rank: int, world_size: int) -> None:
        slots = torch.frombuffer(memory, dtype=like.dtype).view(-1, len(like))
        self._rank = rank
        self._pairs = cycle(slots.split(2)) if world_size == 2 else None
        self._own = slots[rank]
        self._sums = slots[-1]
        *self._stretches, self._summed = slots.tensor_split(world_size, 1)[rank]

    @classmethod
    def between(
        cls,
        like: Tensor,
        rank: int,
        world_size: int,
        from_first: Callable[[str], str],
        anywhere: Callable[[bool], object],
    ) -> "SharedSums | None":
        """On all ranks together. `from_first` broadcasts a text; `anywhere` is an OR over the ranks."""
        size = max(4, world_size + 1) * like.nbytes
        path = FOLDER / f"ptyrecon-{uuid.uuid4().hex}"
        memory = _mapped(path, size, is_new=True) if rank == 0 else None
        try:
            named = Path(from_first(str(path)))
            memory = memory if rank == 0 else _mapped(named, size, is_new=False)
            return None if anywhere(memory is None) or memory is None else cls(memory, like, rank, world_size)
        finally:
            path.unlink(missing_ok=True)

    def sum_(self, values: Tensor, barrier: Callable[[], object]) -> None:
        if self._pairs:  # two ranks each add all, and save a barrier by taking turns between two places
            pair = next(self._pairs)
            pair[self._rank].copy_(values)
            barrier()
            values.add_(pair[1 - self._rank])
            return
        self._own.copy_(values)
        barrier()
        first, second, *others = self._stretches
        torch.add(first, second, out=self._summed)
        for stretch in others:
            self._summed.add_(stretch)
        barrier()
        values.copy_(self._sums)
