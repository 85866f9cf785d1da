"""The life of the process group: it starts, does its work, and ends on all ranks together."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from ptyrecon.cluster.devices import choose_device, share_cores
from ptyrecon.cluster.launchers import Placement
from ptyrecon.cluster.meeting import Member, RankFailure, meet, name_ranks
from ptyrecon.cluster.ranks import CollectiveError, Ranks, shared_refusal
from ptyrecon.cluster.watch import Watch
from ptyrecon.problems import ExitStatus, InputError

log = logging.getLogger(__name__)

# The backend waits this much longer than the watch, which can name the culprit.
BACKEND_GRACE_S = 10


@dataclass(frozen=True)
class Timeouts:
    startup_s: float
    step_s: float


def choose_backend(members: list[Member], has_nccl: bool) -> str:
    """NCCL needs a GPU of its own for each rank."""
    gpus = [member.gpu for member in members]
    return "nccl" if has_nccl and None not in gpus and len(set(gpus)) == len(gpus) else "gloo"


def _refusal_among(members: list[Member]) -> InputError | None:
    for rank, member in enumerate(members):
        if member.refusal:
            return shared_refusal(rank, member.refusal)
    without = [rank for rank, member in enumerate(members) if member.gpu is None]
    if 0 < len(without) < len(members):
        return InputError(
            f"only some ranks see a GPU: not {name_ranks(without)}. Give each one, or use --device cpu."
        )
    return None


def _own_device(requested: str, placement: Placement) -> tuple[torch.device, str | None]:
    """The device, made current, and the GPU's unique id."""
    device = choose_device(requested, placement, torch.cuda.device_count() if requested != "cpu" else 0)
    if device.type != "cuda":
        return device, None
    torch.cuda.set_device(device)
    return device, str(torch.cuda.get_device_properties(device).uuid)


def _refuse(error: InputError, rank: int) -> ExitStatus:
    if rank == 0:
        log.error("%s", error)
    return ExitStatus.BAD_INPUT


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
    share_cores(placement)
    device, gpu, refusal, watch = torch.device("cpu"), None, None, None
    try:
        device, gpu = _own_device(requested_device, placement)
    except InputError as error:
        refusal = str(error)
    members, backend = [Member("", gpu, refusal)], "none"
    if not placement.is_alone:
        try:
            store, members = meet(placement, gpu, refusal, timeouts.startup_s)
        except RankFailure as failure:
            report_failure(str(failure))
            return ExitStatus.FAILED
        watch = Watch(store, placement.rank, members, timeouts.step_s)
        watch.report = report_failure
        backend = choose_backend(members, dist.is_nccl_available())
        patience = timedelta(seconds=timeouts.step_s + BACKEND_GRACE_S)
        dist.init_process_group(
            backend, store=store, rank=placement.rank, world_size=len(members), timeout=patience
        )
        watch.start()

    ranks = Ranks(device, placement.rank, placement.world_size, backend, watch)
    try:
        try:
            shared = _refusal_among(members)
            status = _refuse(shared, ranks.rank) if shared else work(ranks)
        except InputError as error:
            status = _refuse(error, ranks.rank)
        ranks.barrier()  # a launcher may kill rank 0 in mid-write if another rank exits first
    except Exception as error:
        if watch and isinstance(error, CollectiveError):
            watch.broke(error)
        log.log(
            logging.INFO if isinstance(error, OSError) else logging.ERROR,
            "rank %d:",
            ranks.rank,
            exc_info=True,
        )
        if watch:
            watch.raised(error)
        report_failure(f"{type(error).__name__}: {error}")
        return ExitStatus.FAILED
    if watch:
        watch.finish()
        dist.destroy_process_group()
    return status
