"""The life of the process group: it starts, does its work, and ends on all ranks together."""

import logging
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import reduce
from operator import or_

import torch
import torch.distributed as dist

from ptyrecon.cluster.devices import choose_device, own_cores, share_cores, usable_gpus
from ptyrecon.cluster.launchers import Placement
from ptyrecon.cluster.meeting import Member, RankFailure, meet, name_ranks
from ptyrecon.cluster.ranks import Ranks, shared_refusal
from ptyrecon.cluster.watch import Watch
from ptyrecon.messages import ExitStatus, InputError, WriteError

log = logging.getLogger(__name__)

# The backend waits this much longer than the watch, which can name the culprit.
BACKEND_GRACE_S = 10
# Gloo's threads need the GIL to free their last tensors, and torch 2.6 holds it while it joins them.
BACKEND_SETTLING_S = 0.1


@dataclass(frozen=True)
class Timeouts:
    startup_s: float
    step_s: float

    @property
    def of_backend(self) -> timedelta:
        return timedelta(seconds=self.step_s + BACKEND_GRACE_S)


def choose_backend(members: list[Member], has_nccl: bool) -> str:
    """NCCL needs a GPU of its own for each rank."""
    gpus = [member.gpu for member in members]
    return "nccl" if has_nccl and None not in gpus and len(set(gpus)) == len(gpus) else "gloo"


def _refuse_unfit(members: list[Member]) -> None:
    for rank, member in enumerate(members):
        if member.refusal:
            raise shared_refusal(rank, member.refusal)
    without = [rank for rank, member in enumerate(members) if member.gpu is None]
    if 0 < len(without) < len(members):
        raise InputError(
            f"only some ranks see a GPU: not {name_ranks(without)}. Give each one, or use --device cpu."
        )


def _own_device(requested: str, placement: Placement) -> tuple[torch.device, Member]:
    """The device, made current, and what the other ranks are told of it."""
    host = socket.gethostname()
    cores = own_cores()
    try:
        device = choose_device(requested, placement, 0 if requested == "cpu" else usable_gpus())
        if device.type != "cuda":
            return device, Member(host, cores)
        torch.cuda.set_device(device)
        return device, Member(host, cores, str(torch.cuda.get_device_properties(device).uuid))
    except InputError as error:
        refusal = str(error)
    except RuntimeError as error:
        refusal = f"the GPU cannot be used: {str(error).splitlines()[0]}. Free it, or use --device cpu."
    return torch.device("cpu"), Member(host, cores, refusal=refusal)


def _start_group(
    placement: Placement, own: Member, timeouts: Timeouts, report_failure: Callable[[str], None]
) -> tuple[list[Member], str, Watch]:
    store, members = meet(placement, own, timeouts.startup_s)
    backend = choose_backend(members, dist.is_nccl_available())
    try:
        dist.init_process_group(
            backend, store=store, rank=placement.rank, world_size=len(members), timeout=timeouts.of_backend
        )
    except RuntimeError as error:
        raise RankFailure(f"rank {placement.rank} could not start {backend}: {error}") from None
    return members, backend, Watch(store, placement.rank, members, timeouts.step_s, report_failure)


def _work_or_refuse(work: Callable[[Ranks], ExitStatus], ranks: Ranks, members: list[Member]) -> ExitStatus:
    try:
        _refuse_unfit(members)
        status = work(ranks)
    except InputError as error:
        status = ExitStatus.BAD_INPUT
        if ranks.is_first:
            log.error("%s", error)
    ranks.barrier()  # a launcher may kill rank 0 in mid-write if another rank exits first
    return status


def _cause_of(error: Exception, rank: int) -> str:
    if not isinstance(error, OSError | MemoryError | torch.OutOfMemoryError):  # a fault of ours
        log.exception("on rank %d", rank)
    return str(error) if isinstance(error, WriteError) else f"{type(error).__name__}: {error}"


def run_alone(
    work: Callable[[Ranks], ExitStatus], report_failure: Callable[[str], None], ranks: Ranks
) -> ExitStatus:
    """Like `run_together`, for a process that has its device and its cores, and is now on its own."""
    try:
        return _work_or_refuse(work, ranks, [])
    except Exception as error:
        report_failure(_cause_of(error, ranks.rank))
        return ExitStatus.FAILED


def run_together(
    work: Callable[[Ranks], ExitStatus],
    report_failure: Callable[[str], None],
    placement: Placement,
    requested_device: str,
    timeouts: Timeouts,
) -> ExitStatus:
    """Run `work` on every rank. It may raise an InputError only on all ranks at once.

    Any other error ends them all, after one rank has passed the cause to `report_failure`.
    """
    device, own = _own_device(requested_device, placement)
    members = [own]
    backend = "none"
    watch = None
    try:
        if not placement.is_alone:
            members, backend, watch = _start_group(placement, own, timeouts, report_failure)
        share_cores(own, members)
        on_this_host = sum(member.host == own.host for member in members)
        ranks = Ranks(device, placement.rank, len(members), backend, watch, on_this_host, timeouts.of_backend)
        all_cores = reduce(or_, (member.cores for member in members))
        ranks.share_memory(has_own_core=on_this_host <= all_cores.bit_count())
        status = _work_or_refuse(work, ranks, members)
    except RankFailure as failure:
        if watch:
            watch.broke(failure)
        report_failure(str(failure))
        return ExitStatus.FAILED
    except Exception as error:
        cause = _cause_of(error, placement.rank)
        if watch:
            watch.raised(error)
        report_failure(cause)
        return ExitStatus.FAILED
    if watch:
        watch.finish()
        time.sleep(BACKEND_SETTLING_S)
        dist.destroy_process_group()
    return status
