"""Which of the three kernels serves an experiment."""

from torch import Tensor

from ptyrecon.kernels.cpu.kernel import CompiledKernel, why_plain_kernel
from ptyrecon.kernels.cpu.library import is_plain_asked_for
from ptyrecon.kernels.cuda import FusedKernel
from ptyrecon.kernels.reference import Kernel
from ptyrecon.physics.detector import Detector


def best_kernel(slice_propagator: Tensor, detector: Detector, near_propagator: Tensor | None) -> Kernel:
    plain, is_near = Kernel(slice_propagator, detector, near_propagator), near_propagator is not None
    if plain.device.type == "cuda" and not (is_near or is_plain_asked_for()):
        return FusedKernel(slice_propagator, detector)
    if plain.device.type == "cpu" and why_plain_kernel(plain.window, plain.dtype, is_near) is None:
        return CompiledKernel(slice_propagator, detector)
    return plain
