"""Whether a job in which torch can use no GPU was given some, and what keeps torch from them."""

import os
import re
from pathlib import Path

import torch

from ptyrecon.cluster.launchers import Environment, is_in_job
from ptyrecon.messages import GPUS_UNUSED, RunWarning

DEVICE_FOLDER = Path("/dev")
_DEVICE_FILES = {"NVIDIA": "nvidia[0-9]*", "AMD": "kfd"}
_BUILD_FOR = {"NVIDIA": "CUDA", "AMD": "ROCm"}
# Slurm sets these for either maker's cards, so they do not tell whose the cards are.
_VISIBLE_LISTS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_ALLOTTED_LISTS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS")
# A list starts with an index, such as 0, or with a UUID. "", "-1" and "NoDevFiles" name no GPU.
_NAMES_A_GPU = re.compile(r"\s*(\d|GPU-|MIG-)")
_OLD_DRIVER = re.compile(r"too old \(found version (\d+)\)")


def _makers() -> list[str]:
    """Of the GPUs that this process may open. A scheduler bars those of other jobs on the node."""
    return [
        maker
        for maker, pattern in _DEVICE_FILES.items()
        if any(os.access(path, os.R_OK | os.W_OK) for path in DEVICE_FOLDER.glob(pattern))
    ]


def _hiding(env: Environment) -> list[str]:
    return [name for name in _VISIBLE_LISTS if name in env and not _NAMES_A_GPU.match(env[name])]


def _sign_of_gpus(env: Environment, facility_has_gpus: bool) -> str | None:
    count = env.get("SLURM_GPUS_ON_NODE", "")
    if count.isdecimal() and int(count) > 0:
        return f"The job was given GPUs (SLURM_GPUS_ON_NODE={count})"
    for name in (*_ALLOTTED_LISTS, *_VISIBLE_LISTS):
        if _NAMES_A_GPU.match(env.get(name, "")):
            return f"The job was given GPUs ({name}={env[name]})"
    if facility_has_gpus and is_in_job(env):
        return "This facility's nodes have GPUs"
    # Whoever hides the GPUs of a machine means them to be left alone.
    if not _hiding(env) and (makers := _makers()):
        return f"This machine has an {makers[0]} GPU"
    return None


def _torch_build() -> str:
    if torch.version.hip:
        return "ROCm"
    return "CUDA" if torch.version.cuda else "CPU-only"


def _driver_complaint() -> str:
    """torch gives its reason only when it is made to start the GPUs."""
    try:
        torch.cuda.init()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0]
    return ""


def _driver_fault(build: str) -> str:
    complaint = _driver_complaint()
    if old := _OLD_DRIVER.search(complaint):
        major, rest = divmod(int(old[1]), 1000)
        served = f"CUDA {major}.{rest // 10}"
        return (
            f"the driver serves {served} at most, and torch was built for CUDA {torch.version.cuda}. "
            f"Install a build of torch for {served} or older, or have the driver updated."
        )
    said = f" ({complaint:.200})" if complaint else ""
    tool = "rocm-smi" if build == "ROCm" else "nvidia-smi"
    return (
        f"the {build} build of torch finds no card that it can use{said}. "
        f"Check that {tool} lists one under the same launcher, and that the driver is new enough for torch."
    )


def why_torch_sees_no_gpu(env: Environment) -> str:
    """The cause, as the end of a sentence, and then the cure."""
    build = _torch_build()
    makers = _makers()
    suitable = [_BUILD_FOR[maker] for maker in makers]
    ours = f"torch {torch.__version__} is a {build} build"
    if makers and build not in suitable:
        return f"{ours}, and the cards are {makers[0]}'s. Install a {suitable[0]} build of torch."
    if build == "CPU-only":
        return f"{ours}. Install a CUDA build of torch for NVIDIA's cards, or a ROCm build for AMD's."
    for name in _hiding(env):
        if build == "ROCm" or name == "CUDA_VISIBLE_DEVICES":  # ROCm heeds all three
            return f"{name}='{env[name]}' hides every card. Unset it, or ask the launcher for GPUs."
    return _driver_fault(build)


def why_gpus_are_unused(env: Environment, facility_has_gpus: bool = False) -> str | None:
    """For when torch can use no GPU: the sign of some, the cause and the cure. None if there is no sign."""
    sign = _sign_of_gpus(env, facility_has_gpus)
    return None if sign is None else f"{sign}, but {why_torch_sees_no_gpu(env)}"


def unused_gpu_warnings(requested: str, chosen: str, facility_has_gpus: bool) -> tuple[RunWarning, ...]:
    """One if `auto` has chosen the CPU in spite of a sign of GPUs, or else none."""
    has_fallen_back = requested == "auto" and chosen == "cpu"
    reason = why_gpus_are_unused(os.environ, facility_has_gpus) if has_fallen_back else None
    if reason is None:
        return ()
    message = f"Running on CPUs, not GPUs. {reason} If CPUs are meant, give --device cpu."
    return (RunWarning(GPUS_UNUSED, message),)
