"""From a launcher's environment variables to this process's place among the ranks."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from ptyrecon.cluster.hostlist import first_host

Environment = Mapping[str, str]

# Slurm gives its own steps (batch, extern, interactive) ids just below 2³².
_MAX_SLURM_STEP_ID = 2**31


@dataclass(frozen=True)
class Placement:
    launcher: str = "none"
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_size: int = 1
    master_address: str = "127.0.0.1"
    master_port: int = 29500


def _job_port(job: str) -> int:
    """A port that differs between jobs and lies below the range that Linux hands out by itself."""
    return 10000 + zlib.crc32(job.encode()) % 22000


def _torchrun(env: Environment) -> Placement | None:
    if not ("RANK" in env and "WORLD_SIZE" in env and "MASTER_ADDR" in env):
        return None
    size = int(env["WORLD_SIZE"])
    local_rank, local_size = int(env.get("LOCAL_RANK", 0)), int(env.get("LOCAL_WORLD_SIZE", size))
    address, port = env["MASTER_ADDR"], int(env.get("MASTER_PORT", 29500))
    return Placement("torchrun", int(env["RANK"]), size, local_rank, local_size, address, port)


def _slurm(env: Environment) -> Placement | None:
    step, size = env.get("SLURM_STEP_ID"), env.get("SLURM_STEP_NUM_TASKS")
    if step is None or size is None or int(step) >= _MAX_SLURM_STEP_ID or size != env.get("SLURM_NTASKS"):
        return None
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", env["SLURM_STEP_TASKS_PER_NODE"])
    tasks_by_node = [int(tasks) for tasks, nodes in groups for _ in range(int(nodes or 1))]
    return Placement(
        "slurm",
        int(env["SLURM_PROCID"]),
        int(size),
        int(env["SLURM_LOCALID"]),
        tasks_by_node[int(env["SLURM_NODEID"])],
        env.get("MASTER_ADDR") or first_host(env["SLURM_STEP_NODELIST"]),
        int(env.get("MASTER_PORT") or _job_port(f"{env['SLURM_JOB_ID']}.{step}")),
    )


def find_placement(env: Environment) -> Placement:
    return _torchrun(env) or _slurm(env) or Placement()
