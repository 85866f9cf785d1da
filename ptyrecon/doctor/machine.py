"""What a rank finds of its software and its device."""

import os
import platform

import torch

from ptyrecon.cluster.devices import describe_device
from ptyrecon.cluster.missing_gpus import unused_gpu_warnings
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.doctor.finding import Finding
from ptyrecon.version import __version__

# Variables that decide how ranks find their cards and each other.
SHOWN_PREFIXES = ("NCCL_", "GLOO_", "PTYRECON_KERNEL", "PYTORCH_")


def software() -> list[Finding]:
    build = "for CPUs only"
    if torch.version.hip:
        build = f"for ROCm, HIP {torch.version.hip}"
    elif torch.version.cuda:
        build = f"for CUDA {torch.version.cuda}"
    settings = [
        f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith(SHOWN_PREFIXES)
    ]
    return [
        Finding(
            "software", f"ptyrecon {__version__}, Python {platform.python_version()}, {platform.platform()}"
        ),
        Finding("torch", f"{torch.__version__}, built {build}"),
        *([Finding("environment", " ".join(settings))] if settings else []),
    ]


def device(ranks: Ranks, requested: str, facility_has_gpus: bool) -> list[Finding]:
    text = describe_device(ranks.device)
    if ranks.device.type == "cpu":
        unused = unused_gpu_warnings(requested, "cpu", facility_has_gpus)
        text += f", {torch.backends.cpu.get_cpu_capability()}"
        return [Finding("device", text), *(Finding("device", each.message, holds=False) for each in unused)]
    major, minor = torch.cuda.get_device_capability(ranks.device)
    memory_gb = torch.cuda.get_device_properties(ranks.device).total_memory / 1e9
    findings = [Finding("device", f"{text}, compute capability {major}.{minor}, {memory_gb:.0f} GB")]
    if ranks.backend == "gloo":
        slow = (
            "ranks share a GPU, or torch lacks NCCL, so their messages go by way of the host, which is slow"
        )
        findings.append(Finding("device", slow))
    return findings
