"""The step on the probe after a batch: in plain torch, and the same in a CUDA kernel."""

import math

import torch
from torch import Tensor

from ptyrecon.engines.momentum import MOMENTUM, nesterov_
from ptyrecon.engines.preconditioners.probe_shape import ProbeShape
from ptyrecon.engines.preconditioners.step_sizes import StepSizes
from ptyrecon.kernels.cuda.program import blocks_for
from ptyrecon.kernels.cuda.signatures import Arguments
from ptyrecon.model.problem import Problem

PUPIL_PARTS = 32  # that a GPU sums at once


class ProbeStep:
    def __init__(
        self, problem: Problem, sizes: StepSizes, velocity: Tensor, merged: int, boldness: float
    ) -> None:
        """A step's gradient is that of `merged` batches."""
        self._probe = problem.model.probe
        self._program = problem.program
        self._sizes = sizes
        self._velocity = velocity
        self._merged = merged
        is_shaped = boldness > 0 and not problem.experiment.is_near
        self._shape = ProbeShape(problem.scan, boldness) if is_shaped else None

    def take(self, gradient: Tensor) -> None:
        """It is real-split, and may be overwritten."""
        step = gradient.mul_(self._sizes.probe * self._sizes.pace / self._merged)
        if self._shape:
            self._shape.weigh_(torch.view_as_complex(step), self._probe.as_complex)
        nesterov_(self._probe.value, self._velocity, step, MOMENTUM)


class CudaProbeStep(ProbeStep):
    def take(self, gradient: Tensor) -> None:
        assert self._program is not None
        modes, *window = self._probe.as_complex.shape
        job = Arguments(
            "ProbeStep",
            self._program.device,
            modes=modes,
            gain=1 / self._merged,
            momentum=MOMENTUM,
            size=self._sizes.probe,
            pace=self._sizes.pace,
            gradient=gradient,
            spectrum=self._probe.value,
            velocity=self._velocity,
        )
        if self._shape:
            job.update(
                weak_extra=self._shape.weak_extra,
                brightness_extra=self._shape.brightness_extra,
                parts=PUPIL_PARTS,
                moments=gradient.new_empty(PUPIL_PARTS, 2, dtype=torch.float64),
            )
            self._program.launch("measure_pupil", PUPIL_PARTS, job)
        self._program.launch("step_probe", blocks_for(math.prod(window)), job)


def best_probe_step(problem: Problem) -> type[ProbeStep]:
    return CudaProbeStep if problem.program else ProbeStep
