"""The GPU or the cores that a rank may use."""

import os
from collections.abc import Mapping

import torch

from ptyrecon.cluster.host_memory import host_memory_bytes
from ptyrecon.cluster.launchers import Placement
from ptyrecon.cluster.meeting import Member
from ptyrecon.cluster.missing_gpus import why_torch_sees_no_gpu
from ptyrecon.messages import InputError

USABLE_MEMORY_SHARE = 0.8


def choose_device(requested: str, placement: Placement, visible_gpus: int) -> torch.device:
    if requested == "cpu" or (requested == "auto" and visible_gpus == 0):
        return torch.device("cpu")
    if visible_gpus == 0:
        cause = why_torch_sees_no_gpu(os.environ)
        raise InputError(f"--device cuda: torch sees no GPU, as {cause} To run on CPUs, give --device cpu.")
    # A launcher shows a task either its own GPU alone, or all of the node's.
    return torch.device("cuda", placement.local_rank % visible_gpus)


def usable_gpus() -> int:
    # A driver that is too old for this torch still lets it count the cards.
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def require_alive(device: torch.device, culprit: str) -> None:
    """After a kernel has faulted, every later call of CUDA fails, and seems to be the cause."""
    if device.type != "cuda":
        return
    try:
        torch.cuda.synchronize(device)
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise OSError(
            f"the {culprit} faulted, and this process can no longer use the GPU: {cause}. "
            "Run with PTYRECON_KERNEL=plain, and please report this."
        ) from None


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU with {torch.get_num_threads()} thread{'s' * (torch.get_num_threads() > 1)}"


def memory_share_bytes(device: torch.device, ranks_on_host: int) -> float:
    """What a rank may fill: most of its GPU, or of its share of what node, container and Slurm allow."""
    if device.type == "cuda":
        return USABLE_MEMORY_SHARE * torch.cuda.get_device_properties(device).total_memory
    return USABLE_MEMORY_SHARE * host_memory_bytes(os.environ) / ranks_on_host


def own_cores() -> int:
    """The cores that this process may run on, one bit for each."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return sum(1 << core for core in cores)


def thread_count(env: Mapping[str, str], own: Member, members: list[Member]) -> int:
    """A rank's cores, divided among the ranks that the launcher has bound to them."""
    stated = env.get("OMP_NUM_THREADS", "").partition(",")[0]
    if stated.isdecimal() and int(stated) > 0:
        return int(stated)
    sharers = sum(other.host == own.host and bool(other.cores & own.cores) for other in members)
    return max(1, own.cores.bit_count() // sharers)


def share_cores(own: Member, members: list[Member]) -> None:
    threads = thread_count(os.environ, own, members)
    # torch's own default is the number of physical cores, beyond which threads do not help.
    torch.set_num_threads(
        threads if "OMP_NUM_THREADS" in os.environ else min(threads, torch.get_num_threads())
    )
