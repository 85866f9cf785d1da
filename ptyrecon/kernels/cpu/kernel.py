"""The compiled far-field kernel, of kernel.c."""

import ctypes
import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from ptyrecon.kernels.base import Demands, Kernel
from ptyrecon.kernels.cpu.library import address, library, why_not_compiled
from ptyrecon.physics import noise
from ptyrecon.physics.batch import Batch, Gradients, SharedValues, curvature_of
from ptyrecon.physics.comparisons import FIGURES, Comparison, FitCounts, ReflectWaves
from ptyrecon.physics.forward_model import ForwardModel

# All that the kernel knows, in the order of job.h.
UNKNOWNS = ("object", "probe", "positions", "flux", "background", "beam_shift")
_LOSSES = (noise.amplitude, noise.poisson, noise.gaussian, noise.deviance)
_REFLECT_WAVES = len(_LOSSES)
_FIT_WAVES = _REFLECT_WAVES + 1
_SIZES = "frames slices modes height width canvas_height canvas_width threads comparison is_fresh"
_ARRAYS = "turns_y turns_x transfer good is_recorded counts corners rows waves figures modelled memory"

# Its FFT works on so many lines at once, and has butterflies for these primes.
LANES = 8
PRIMES = (2, 3, 5, 7)
# Counts are converted to float32 this many bytes at a time.
CHUNK_BYTES = 2**22
# More threads than this would need more memory for their waves.
MAX_WORK_BYTES = 2**31


class _Unknown(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_void_p) for name in ("value", "gradient", "curvature"))


class _Job(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in _SIZES.split()),
        ("allowed_error", ctypes.c_double),
        *((name, _Unknown) for name in UNKNOWNS),
        *((name, ctypes.c_void_p) for name in _ARRAYS.split()),
    )


def _can_transform(side: int) -> bool:
    has_small_factors = pow(math.prod(PRIMES), side, side) == 0
    return side % LANES == 0 and has_small_factors


def _roots_of_unity(side: int) -> Tensor:
    angles_rad = torch.arange(side, dtype=torch.float64) * (2 * math.pi / side)
    return torch.exp(1j * angles_rad).to(torch.complex64)


def _job_for(comparison: Comparison) -> _Job:
    if isinstance(comparison, FitCounts):
        return _Job(comparison=_LOSSES.index(comparison.noise))
    if isinstance(comparison, ReflectWaves):
        return _Job(
            comparison=_REFLECT_WAVES,
            waves=address(comparison.kept),
            is_fresh=comparison.is_fresh,
            allowed_error=comparison.allowed_error,
        )
    return _Job(comparison=_FIT_WAVES, waves=address(comparison.kept))


class CompiledKernel(Kernel):
    name = "compiled"

    def __init__(self, forward_model: ForwardModel) -> None:
        super().__init__(forward_model)
        self._turns_y, self._turns_x = map(_roots_of_unity, self.setup.window)
        self._memory = torch.empty(0)

    @classmethod
    def unsupported(cls, demands: Demands) -> str | None:
        if demands.is_near:
            return "the propagation is near"
        if unknown := demands.corrections.difference(UNKNOWNS):
            return f"the {cls.name} kernel does not model {min(unknown)}"
        if not all(map(_can_transform, demands.window)):
            return f"a frame's side is not a multiple of {LANES}, or has a prime factor above {max(PRIMES)}"
        return why_not_compiled(demands.dtype)

    def expected_counts(self, shared: SharedValues, batch: Batch) -> Iterator[tuple[Batch, Tensor]]:
        for part in self._split(batch):
            expected = torch.zeros(len(part), *self.setup.window)
            self._run_job(_Job(modelled=address(expected)), shared, part, Gradients())
            yield part, expected

    def run(
        self, shared: SharedValues, batches: Iterable[Batch], comparison: Comparison, gradients: Gradients
    ) -> Tensor:
        sums = torch.zeros(FIGURES, dtype=torch.float64)
        job = _job_for(comparison)
        gradients.clear_()
        for batch in batches:
            for part in self._split(batch):
                sums += self._run_job(job, shared, part, gradients)
        return sums

    def _split(self, batch: Batch) -> Iterator[Batch]:
        frame_bytes = torch.float32.itemsize * math.prod(self.setup.window)
        return batch.split(max(torch.get_num_threads(), CHUNK_BYTES // frame_bytes))

    def _give_threads_and_memory(self, job: _Job) -> None:
        job.threads = 1
        affordable = MAX_WORK_BYTES // library().memory_bytes(ctypes.byref(job))
        job.threads = max(1, min(torch.get_num_threads(), job.frames, affordable))
        needed_bytes = library().memory_bytes(ctypes.byref(job))
        if self._memory.nbytes < needed_bytes:
            self._memory = torch.empty(needed_bytes // torch.float32.itemsize)  # torch aligns it to 64 bytes
        job.memory = address(self._memory)

    def _run_job(self, job: _Job, shared: SharedValues, batch: Batch, gradients: Gradients) -> Tensor:
        """The figures of a few frames, summed."""
        job.frames = len(batch)
        job.slices, job.canvas_height, job.canvas_width = shared["object"].shape
        job.modes, job.height, job.width = shared["probe"].shape
        self._give_threads_and_memory(job)

        # The job holds only addresses, so every array needs a name until it has run.
        values = {name: value.contiguous() for name, value in {**shared, **batch.own_values}.items()}
        counts = batch.counts.float()
        corners = batch.corners.contiguous()
        figures = torch.zeros(len(batch), FIGURES, dtype=torch.float64)
        for name, value in values.items():
            unknown = getattr(job, name)
            unknown.value = address(value)
            unknown.gradient = address(gradients.get(name))
            unknown.curvature = address(gradients.get(curvature_of(name)))
        job.turns_y = address(self._turns_y)
        job.turns_x = address(self._turns_x)
        job.transfer = address(self.forward_model.free_space.transfer)
        job.good = address(self.setup.good)
        job.is_recorded = address(batch.is_recorded)
        job.counts = address(counts)
        job.corners = address(corners, torch.int64)
        job.rows = address(batch.rows, torch.int64)
        job.figures = address(figures, torch.float64)
        if library().run(ctypes.byref(job)):
            raise IndexError("a frame's window is not on the canvas")
        return figures.sum(0)
