"""Launches the waves' way to the far field and back: as one kernel each, or in passes."""

import math
from abc import ABC, abstractmethod

import torch

from ptyrecon.kernels.cuda.program import LINES_PER_BLOCK, PIXELS_PER_THREAD, Program, blocks_for
from ptyrecon.kernels.cuda.signatures import Arguments


class Sweeps(ABC):
    def __init__(self, program: Program, job: Arguments) -> None:
        self._program = program
        self._job = job
        self._waves = job.packed.frames * job.packed.modes

    @abstractmethod
    def forward(self) -> None:
        """Leave the far field in the job's `wave`."""

    @abstractmethod
    def back(self) -> None:
        """From the gradient by the far field, which the job's `wave` now holds, add to the unknowns'."""


class OnChip(Sweeps):
    def forward(self) -> None:
        self._program.launch("sweep_forward", self._waves, self._job)

    def back(self) -> None:
        self._program.launch("sweep_back", self._waves, self._job)


class InLines(Sweeps):
    def forward(self) -> None:
        self._pass("lines_illuminate")
        for index in range(self._job.packed.slices):
            self._job.update(slice=index)
            if index > 0:
                self._pass("lines_cross_gap")
            self._pass("lines_transmit")
        self._pass("lines_reach_far_field")

    def back(self) -> None:
        self._pass("lines_reach_far_field_back")
        for index in reversed(range(self._job.packed.slices)):
            self._job.update(slice=index)
            self._pass("lines_transmit_back")
            if index > 0:
                self._pass("lines_cross_gap_back")
        self._pass("lines_illuminate_back")

    def _pass(self, kernel: str) -> None:
        blocks_per_wave = self._program.build.window[0] // LINES_PER_BLOCK
        self._program.launch(kernel, self._waves * blocks_per_wave, self._job)


class InPasses(Sweeps):
    def forward(self) -> None:
        self._pass("pass_illuminate")
        for index in range(self._job.packed.slices):
            self._job.update(slice=index)
            if index > 0:
                self._pass("pass_cross_gap")
            self._between_ffts("pass_transmit")

    def back(self) -> None:
        for index in reversed(range(self._job.packed.slices)):
            self._job.update(slice=index)
            self._between_ffts("pass_transmit_back")
            if index > 0:
                self._pass("pass_cross_gap_back")
        self._pass("pass_illuminate_back")

    def _pass(self, kernel: str) -> None:
        height, width = self._program.build.window
        blocks_per_wave = blocks_for(math.ceil(height / PIXELS_PER_THREAD) * width)
        self._program.launch(kernel, self._waves * blocks_per_wave, self._job)

    def _between_ffts(self, kernel: str) -> None:
        """From a spectrum to a spectrum. Neither FFT is normalised, which would cost a pass."""
        job = self._job
        job.update(wave=torch.fft.ifft2(job.tensors["wave"], norm="forward").contiguous())
        self._pass(kernel)
        job.update(wave=torch.fft.fft2(job.tensors["wave"], norm="backward").contiguous())


def sweeps_of(program: Program, job: Arguments) -> Sweeps:
    if program.build.is_on_chip:
        return OnChip(program, job)
    return InLines(program, job) if program.build.is_in_lines else InPasses(program, job)
