"""Which kernel serves a stage. `--dry-run` and the run both ask here."""

from dataclasses import dataclass

from ptyrecon.kernels.base import Demands, Kernel, is_plain_asked_for
from ptyrecon.kernels.cpu.kernel import CompiledKernel
from ptyrecon.kernels.cuda.kernel import CudaKernel
from ptyrecon.kernels.reference import ReferenceKernel

FAST_KERNELS: dict[str, type[Kernel]] = {"cpu": CompiledKernel, "cuda": CudaKernel}


@dataclass(frozen=True)
class KernelChoice:
    kernel: type[Kernel]
    reason: str | None = None  # why it is not a fast one

    def __str__(self) -> str:
        return f"{self.kernel.name}, because {self.reason}" if self.reason else self.kernel.name


def select_kernel(demands: Demands) -> KernelChoice:
    if is_plain_asked_for():
        return KernelChoice(ReferenceKernel, "PTYRECON_KERNEL is plain")
    if demands.device_type not in FAST_KERNELS:
        return KernelChoice(ReferenceKernel, f"the device is {demands.device_type}")
    fast = FAST_KERNELS[demands.device_type]
    reason = fast.unsupported(demands)
    return KernelChoice(ReferenceKernel, reason) if reason else KernelChoice(fast)
