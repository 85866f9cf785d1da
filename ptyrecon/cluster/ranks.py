"""The only module that calls torch.distributed. One rank runs the same calls with no process group."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor

from ptyrecon.cluster.launchers import Placement
from ptyrecon.problems import InputError


class Ranks:
    def __init__(self, placement: Placement, device: torch.device) -> None:
        self.rank, self.world_size, self.launcher = placement.rank, placement.world_size, placement.launcher
        self.device = device
        self.backend = "none"
        self.comm_s = 0.0

    @classmethod
    @contextmanager
    def joined(cls, placement: Placement, device: torch.device) -> Iterator["Ranks"]:
        ranks = cls(placement, device)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if placement.world_size == 1:
            yield ranks
            return
        ranks.backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
        address = f"tcp://{placement.master_address}:{placement.master_port}"
        dist.init_process_group(ranks.backend, address, rank=ranks.rank, world_size=ranks.world_size)
        try:
            yield ranks
        finally:
            dist.destroy_process_group()

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def sum_(self, tensor: Tensor) -> Tensor:
        """Replace a tensor by its sum over all ranks."""
        if tensor.is_complex() or not tensor.is_contiguous():
            raise TypeError("collectives take real, contiguous tensors")
        if self.backend != "none":
            start = time.perf_counter()
            dist.all_reduce(tensor)
            self.comm_s += time.perf_counter() - start
        return tensor

    def text_from(self, rank: int, text: str) -> str:
        """The text that `rank` passed, on every rank."""
        own = text.encode(errors="backslashreplace") if self.rank == rank else b""
        length = int(self.sum_(torch.tensor([len(own)], device=self.device)))
        codes = torch.tensor(list(own.ljust(length, b"\0")), dtype=torch.uint8, device=self.device)
        return bytes(self.sum_(codes).tolist()).decode()

    @contextmanager
    def refusing_together(self) -> Iterator[None]:
        """Raise on all ranks the bad input that any of them meets inside. No collective may run inside."""
        message = None
        try:
            yield
        except InputError as error:
            message = str(error)
        refused = torch.zeros(self.world_size, device=self.device)
        refused[self.rank] = message is not None
        if refusers := self.sum_(refused).nonzero().flatten().tolist():
            seen_by_some = refusers[0] > 0
            where = f"on rank {refusers[0]}: " if seen_by_some else ""
            raise InputError(where + self.text_from(refusers[0], message or ""))
