"""From a launcher's environment variables to this process's place among the ranks."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ptyrecon.cluster.hostlist import first_compute_host, first_host
from ptyrecon.messages import InputError, RunWarning

Environment = Mapping[str, str]
ReadFile = Callable[[str], str]

LOOPBACK = "127.0.0.1"
# Slurm gives its own steps (batch, extern, interactive) ids just below 2³².
_MAX_SLURM_STEP_ID = 2**31
# Each list is complete in itself; the ones that a large job may lack come last.
_LSF_HOST_FILES = ("LSB_DJOB_RANKFILE", "LSB_DJOB_HOSTFILE")
_LAUNCH_COMMANDS = {"SLURM_JOB_ID": "srun", "LSB_JOBID": "jsrun", "PBS_JOBID": "mpiexec"}
_JOB_IDS = ("SLURM_JOB_ID", "LSB_JOBID", "LSB_JOBINDEX", "PBS_JOBID", "PALS_APID", "PMIX_NAMESPACE")


@dataclass(frozen=True)
class Placement:
    launcher: str = "none"
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    master_address: str = LOOPBACK
    master_port: int = 29500
    # torchrun's agent serves the meeting point; otherwise rank 0 does.
    launcher_serves_store: bool = False
    attempt: str = "0"
    warnings: tuple[RunWarning, ...] = ()

    @property
    def is_alone(self) -> bool:
        return self.world_size == 1


def read_host_file(path: str) -> str:
    """The file's text, or nothing where it cannot be seen, as inside a container."""
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def is_in_job(env: Environment) -> bool:
    return any(variable in env for variable in _LAUNCH_COMMANDS)


def _number(env: Environment, *names: str, default: int | None = None) -> int:
    """The first of these variables that is set."""
    name = next((name for name in names if env.get(name)), None)
    if name is None:
        if default is None:
            raise InputError(f"the launcher did not set {' or '.join(names)}. Export it in the job script.")
        return default
    if not env[name].isdecimal():
        raise InputError(f"the environment variable {name} is '{env[name]}'. It must be a whole number.")
    return int(env[name])


def _port(env: Environment, step: str = "") -> int:
    """The user's port, or one that differs between jobs and lies below those that Linux hands out itself."""
    job = ".".join(env.get(name, "") for name in _JOB_IDS) + step
    return _number(env, "MASTER_PORT", default=10000 + zlib.crc32(job.encode()) % 22000)


def _allocation_head(env: Environment, read: ReadFile) -> str | None:
    """The scheduler's first compute node, where an MPI launcher puts rank 0."""
    lsf_lists = [read(env[name]).split() for name in _LSF_HOST_FILES if name in env]
    lsf_lists += [env.get("LSB_MCPU_HOSTS", "").split()[::2], env.get("LSB_HOSTS", "").split()]
    if hosts := next(filter(None, lsf_lists), None):
        return first_compute_host(hosts)
    if "PBS_NODEFILE" in env and (hosts := read(env["PBS_NODEFILE"]).split()):
        return hosts[0]
    return first_host(env["SLURM_JOB_NODELIST"]) if "SLURM_JOB_NODELIST" in env else None


def _mpi_style(
    launcher: str, rank: int, size: int, local_rank: int, local_size: int, env: Environment, read: ReadFile
) -> Placement:
    """These launchers name no master, so it comes from the scheduler."""
    address = env.get("MASTER_ADDR") or (LOOPBACK if local_size == size else _allocation_head(env, read))
    if address is None:
        raise InputError(
            f"{launcher} started {size} ranks on several nodes, but no scheduler names the first node. "
            "Export MASTER_ADDR with the host name of rank 0."
        )
    return Placement(launcher, rank, size, local_rank, address, _port(env))


def _torchrun(env: Environment, read: ReadFile) -> Placement | None:
    if not ("RANK" in env and "WORLD_SIZE" in env and "MASTER_ADDR" in env):
        return None
    if "TORCHELASTIC_RUN_ID" not in env and is_in_job(env):
        return None  # not torchrun's own, so likely left over from the shell that submitted this job
    return Placement(
        "torchrun",
        _number(env, "RANK"),
        _number(env, "WORLD_SIZE"),
        _number(env, "LOCAL_RANK", default=0),
        env["MASTER_ADDR"],
        _port(env),
        launcher_serves_store=env.get("TORCHELASTIC_USE_AGENT_STORE") == "True",
        attempt=env.get("TORCHELASTIC_RESTART_COUNT", "0"),
    )


def _jsrun_or_open_mpi(env: Environment, read: ReadFile) -> Placement | None:
    if "JSM_NAMESPACE_RANK" not in env and "OMPI_COMM_WORLD_RANK" not in env:
        return None
    rank, size, local_rank, local_size = (
        _number(env, f"JSM_NAMESPACE_{name}", f"OMPI_COMM_WORLD_{name}", default=default)
        for name, default in (("RANK", None), ("SIZE", None), ("LOCAL_RANK", 0), ("LOCAL_SIZE", 0))
    )
    return _mpi_style(
        "jsrun" if "JSM_NAMESPACE_RANK" in env else "mpirun", rank, size, local_rank, local_size, env, read
    )


def _pals(env: Environment, read: ReadFile) -> Placement | None:
    # srun sets PMI_RANK too, and on Cray systems even PALS_RANKID.
    if not ("PALS_RANKID" in env or "PMI_RANK" in env) or _is_slurm_task(env):
        return None
    rank = _number(env, "PALS_RANKID", "PMI_RANK")
    size = _number(env, "PMI_SIZE", "WORLD_SIZE")
    local_rank = _number(env, "PALS_LOCAL_RANKID", "PMI_LOCAL_RANK", "MPI_LOCALRANKID", default=0)
    local_size = _number(env, "PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE", "MPI_LOCALNRANKS", default=0)
    return _mpi_style("pals", rank, size, local_rank, local_size, env, read)


def _is_slurm_task(env: Environment) -> bool:
    """A batch script also has a task's number and count, but no step of its own."""
    if _number(env, "SLURM_STEP_ID", default=_MAX_SLURM_STEP_ID) >= _MAX_SLURM_STEP_ID:
        return False
    size = env.get("SLURM_STEP_NUM_TASKS")
    # MPICH's mpiexec runs its ranks below one helper task a node.
    return size is not None and size == env.get("SLURM_NTASKS") == env.get("PMI_SIZE", size)


def _slurm(env: Environment, read: ReadFile) -> Placement | None:
    if not _is_slurm_task(env):
        return None
    nodes = env.get("SLURM_STEP_NODELIST") or env.get("SLURM_JOB_NODELIST", LOOPBACK)
    return Placement(
        "slurm",
        _number(env, "SLURM_PROCID"),
        _number(env, "SLURM_STEP_NUM_TASKS"),
        _number(env, "SLURM_LOCALID", default=0),
        env.get("MASTER_ADDR") or first_host(nodes),
        _port(env, env["SLURM_STEP_ID"]),
    )


def _alone(env: Environment) -> Placement:
    for variable, command in _LAUNCH_COMMANDS.items():
        if variable in env:
            message = (
                f"Running alone inside job {env[variable]}. Start the command with {command} for more ranks."
            )
            return Placement(warnings=(RunWarning("no_launcher", message),))
    return Placement()


def find_placement(env: Environment, read: ReadFile = read_host_file) -> Placement:
    """The innermost launcher comes first: each leaves the variables of the ones around it in place."""
    detectors = [_torchrun, _jsrun_or_open_mpi, _pals, _slurm]
    placement = next(filter(None, (detect(env, read) for detect in detectors)), None) or _alone(env)
    if not placement.rank < placement.world_size or not 0 < placement.master_port < 2**16:
        raise InputError(
            f"{placement.launcher}'s variables give rank {placement.rank} of {placement.world_size} and port "
            f"{placement.master_port}, which cannot be. Unset those left over from another job."
        )
    return placement
