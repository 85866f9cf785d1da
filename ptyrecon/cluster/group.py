"""The life of the process group: it starts, does its work, and ends on all ranks together."""

import logging
import socket
import time
from collections.abc import Callable
from datetime import timedelta
from functools import reduce
from operator import or_

import torch
import torch.distributed as dist

from ptyrecon.cluster.devices import choose_device, own_cores, share_cores, usable_gpus
from ptyrecon.cluster.launchers import Placement
from ptyrecon.cluster.meeting import Meeting, Member, RankFailure, meet, name_ranks
from ptyrecon.cluster.ranks import Ranks, shared_refusal
from ptyrecon.cluster.watch import Timeouts, Watch
from ptyrecon.messages import ExitStatus, InputError, WriteError

log = logging.getLogger(__name__)

# A backend cannot tell a busy rank from a dead one, so it leaves that to the watch.
BACKEND_PATIENCE = timedelta(days=20)
# Gloo's threads need the GIL to free their last tensors, and torch 2.6 holds it while it joins them.
BACKEND_SETTLING_S = 0.1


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
        visible_gpus = 0 if requested == "cpu" else usable_gpus()
        device = choose_device(requested, placement, visible_gpus)
        if device.type != "cuda":
            return device, Member(host, cores)
        torch.cuda.set_device(device)
        return device, Member(host, cores, str(torch.cuda.get_device_properties(device).uuid), visible_gpus)
    except InputError as error:
        refusal = str(error)
    except RuntimeError as error:
        refusal = f"the GPU cannot be used: {str(error).splitlines()[0]}. Free it, or use --device cpu."
    return torch.device("cpu"), Member(host, cores, refusal=refusal)


def start_failure(backend: str, error: Exception, own: Member, members: list[Member]) -> RankFailure:
    """NCCL puts its reason on the last line."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    cause = " ".join(dict.fromkeys((lines[0], lines[-1])))
    is_fenced_in = own.visible_gpus < sum(member.host == own.host for member in members)
    if backend == "nccl" and is_fenced_in:  # NCCL's issues 1066 and 1948
        cause += (
            " Each rank sees only its own GPU, so NCCL may not reach its neighbours'. "
            "Use --gpus-per-node in the place of --gpus-per-task, or add --gpu-bind=none to srun."
        )
    return RankFailure(f"{backend} could not start: {cause}")


def _start_group(meeting: Meeting, rank: int, device: torch.device) -> str:
    """Returns the backend."""
    members = meeting.members
    backend = choose_backend(members, dist.is_nccl_available())
    try:
        dist.init_process_group(
            backend, store=meeting.store, rank=rank, world_size=len(members), timeout=BACKEND_PATIENCE
        )
        if backend == "nccl":  # it connects in the first collective, which must be of all ranks
            dist.all_reduce(torch.zeros(1, device=device))
            torch.cuda.synchronize(device)
    except RuntimeError as error:
        raise start_failure(backend, error, members[rank], members) from None
    return backend


def _work_or_refuse(work: Callable[[Ranks], ExitStatus], ranks: Ranks, members: list[Member]) -> ExitStatus:
    try:
        _refuse_unfit(members)
        status = work(ranks)
    except InputError as error:
        status = ExitStatus.BAD_INPUT
        if ranks.is_first:
            log.error("%s", error)
    ranks.wait_for_first()  # a launcher may kill rank 0 in mid-write if another rank exits first
    ranks.barrier()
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
    store = None
    try:
        if not placement.is_alone:
            meeting = meet(placement, own, timeouts.startup_s)
            members = meeting.members
            store = meeting.store
            watch = Watch(meeting.watch_store, placement.rank, members, timeouts, report_failure)
            backend = _start_group(meeting, placement.rank, device)
            watch.begin_steps()
        share_cores(own, members)
        on_this_host = sum(member.host == own.host for member in members)
        ranks = Ranks(device, placement.rank, len(members), backend, watch, on_this_host, store)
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
