"""How much of its node's memory a job may use."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# Slurm states a limit in MiB, by one of these variables, for each of as many as the second one counts.
SLURM_LIMITS = {
    "SLURM_MEM_PER_NODE": None,
    "SLURM_MEM_PER_CPU": "SLURM_CPUS_ON_NODE",
    "SLURM_MEM_PER_GPU": "SLURM_GPUS_ON_NODE",
}


def _number(text: str) -> int:
    """Zero where there is none, which is also how Slurm writes that there is no limit."""
    return int(text) if text.strip().isdecimal() else 0


def _cgroup_limits() -> Iterator[int]:
    """Of this process's cgroup and of all above it, since a scheduler limits the job and not its task."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers:  # version 2
            root, limit_name = CGROUP_ROOT, "memory.max"
        elif "memory" in controllers.split(","):
            root, limit_name = CGROUP_ROOT / "memory", "memory.limit_in_bytes"
        else:
            continue
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            if os.access(limit := root / group / limit_name, os.R_OK):
                yield _number(limit.read_text())


def host_memory_bytes(env: Mapping[str, str]) -> int:
    """For all of the job's ranks on this node."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits()]
    for name, counted in SLURM_LIMITS.items():
        count = _number(env.get(counted, "")) if counted else 1
        limits.append(count * _number(env.get(name, "")) * 2**20)
    return min(filter(None, limits))
