"""The GPU or the cores that a rank may use."""

import os
from collections.abc import Mapping

import torch

from ptyrecon.cluster.launchers import Placement
from ptyrecon.problems import InputError


def choose_device(requested: str, placement: Placement, visible_gpus: int) -> torch.device:
    if requested == "cpu" or (requested == "auto" and visible_gpus == 0):
        return torch.device("cpu")
    if visible_gpus == 0:
        raise InputError(
            "--device cuda: torch sees no GPU. Choose cpu or auto, or install a CUDA build of torch."
        )
    # A launcher shows a task either its own GPU alone, or all of the node's.
    return torch.device("cuda", placement.local_rank % visible_gpus)


def thread_count(env: Mapping[str, str], local_size: int, own_cores: int, node_cores: int) -> int:
    """A rank's share of the node, within the cores that the launcher bound it to."""
    stated = env.get("OMP_NUM_THREADS", "").partition(",")[0]
    if stated.isdecimal() and int(stated) > 0:
        return int(stated)
    return max(1, min(own_cores, node_cores // local_size))


def share_cores(placement: Placement) -> None:
    node_cores = os.cpu_count() or 1
    own_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else node_cores
    threads = thread_count(os.environ, placement.local_size, own_cores, node_cores)
    # torch's own default is the number of physical cores, beyond which threads do not help.
    torch.set_num_threads(
        threads if "OMP_NUM_THREADS" in os.environ else min(threads, torch.get_num_threads())
    )
