"""The compiled kernel, of kernel.c."""

import ctypes
import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from ptyrecon.kernels.base import INDIRECT, Demands, Kernel
from ptyrecon.kernels.cpu.grid import PackedTaps, StripTaps
from ptyrecon.kernels.cpu.library import address, library, why_not_compiled
from ptyrecon.physics import noise
from ptyrecon.physics.batch import Batch, Gradients, SharedValues, curvature_of
from ptyrecon.physics.comparisons import FIGURES, Comparison, FitCounts, ReflectWaves
from ptyrecon.physics.forward_model import ForwardModel

# All that the kernel knows, in the order of job.h.
UNKNOWNS = (
    *("object", "probe", "positions", "flux", "background", "beam_shift", "tilt", "thickness", "blur"),
    *("point_spread", "object_modes", "probe_weights", "probe_basis", "travel", "flare"),
)
_LOSSES = (noise.amplitude, noise.poisson, noise.gaussian, noise.deviance)
_REFLECT_WAVES = len(_LOSSES)
_FIT_WAVES = _REFLECT_WAVES + 1
_SIZES = """frames slices probe_modes specimen_modes basis_probes height width canvas_height canvas_width
    frame_height frame_width oversample spread_height spread_width threads comparison is_near colours
    moments"""
_ARRAYS = """ratios strengths emphasis turns_y turns_x radices_y radices_x good saturation is_recorded
    counts corners rows waves figures modelled memory"""

MAX_RADIX = 257  # as in fft.h
SPARE_TURNS = 2  # an odd butterfly may read so many too far
# Counts are converted to float32 this many bytes at a time.
CHUNK_BYTES = 2**22
# More threads than this would need more memory for their waves.
MAX_WORK_BYTES = 2**31


class _Unknown(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_void_p) for name in ("value", "gradient", "curvature"))


class _Job(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in _SIZES.split()),
        *((name, ctypes.c_double) for name in ("kept_share", "allowed_error", "pupil_floor")),
        *((name, ctypes.c_double * 2) for name in ("gap_rad", "near_rad")),
        *((name, _Unknown) for name in UNKNOWNS),
        *((name, PackedTaps) for name in ("along_x", "along_y")),
        *((name, ctypes.c_void_p) for name in _ARRAYS.split()),
    )


def _radices(side: int) -> list[int]:
    """The stages of its FFT. A prime factor that has no butterfly is left out."""
    # The last stage needs no turns, so the largest power of two goes there.
    last = math.gcd(side, 8)
    left = side // last
    radices = []
    while left % 2 == 0:
        radices.append(8 if left in (8, 32) else math.gcd(left, 4))
        left //= radices[-1]
    for prime in range(3, MAX_RADIX + 1, 2):
        while left % prime == 0:
            radices.append(prime)
            left //= prime
    return [*radices, last] if last > 1 else radices


def _turns(side: int) -> Tensor:
    """The roots of unity, and then the odd stages' tables. See `Axis` in fft.h."""
    cycles = [torch.arange(side, dtype=torch.float64) / side]
    for radix in _radices(side):
        if radix % 2:
            steps = torch.arange(1, radix // 2 + 1, dtype=torch.float64)
            cycles.append(steps.outer(steps).flatten() / radix)
    return torch.exp(2j * math.pi * torch.cat([*cycles, torch.zeros(SPARE_TURNS)])).to(torch.complex64)


def _job_for(comparison: Comparison) -> _Job:
    if isinstance(comparison, FitCounts):
        return _Job(comparison=_LOSSES.index(comparison.noise))
    if isinstance(comparison, ReflectWaves):
        return _Job(
            comparison=_REFLECT_WAVES,
            waves=address(comparison.kept),
            kept_share=comparison.kept_share,
            allowed_error=comparison.allowed_error,
        )
    return _Job(comparison=_FIT_WAVES, waves=address(comparison.kept))


class CompiledKernel(Kernel):
    name = "compiled"

    def __init__(self, forward_model: ForwardModel) -> None:
        super().__init__(forward_model)
        self._turns_y, self._turns_x = map(_turns, self.setup.window)
        self._radices_y, self._radices_x = (torch.tensor(_radices(side)) for side in self.setup.window)
        self._ratios = torch.tensor(self.setup.colours.ratios, dtype=torch.float32)
        grid = self.setup.detector_grid
        self._grid = (StripTaps(grid.along_x), StripTaps(grid.along_y)) if grid else ()
        self._memory = torch.empty(0)

    @classmethod
    def unsupported(cls, demands: Demands) -> str | None:
        if demands.keeps_waves and demands.is_near:
            return "the engine is dm, and the propagation is near"
        if unknown := demands.corrections.difference(UNKNOWNS, INDIRECT):
            return f"the {cls.name} kernel does not model {min(unknown)}"
        if any(math.prod(_radices(side)) != side for side in demands.window):
            return f"a frame's side has a prime factor above {MAX_RADIX}"
        return why_not_compiled(demands.dtype)

    def expected_counts(self, shared: SharedValues, batch: Batch) -> Iterator[tuple[Batch, Tensor]]:
        for part in self._split(batch):
            expected = torch.empty(len(part), *self.setup.frame_shape)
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

    def complete_(self, total: Tensor) -> None:
        """It adds up the gradients themselves."""

    def _split(self, batch: Batch) -> Iterator[Batch]:
        frame_bytes = torch.float32.itemsize * math.prod(self.setup.frame_shape)
        return batch.split(max(torch.get_num_threads(), CHUNK_BYTES // frame_bytes))

    def _give_threads_and_memory(self, job: _Job) -> None:
        job.threads = 1
        affordable = MAX_WORK_BYTES // library().memory_bytes(ctypes.byref(job))
        job.threads = max(1, min(torch.get_num_threads(), job.frames, affordable))
        needed_bytes = library().memory_bytes(ctypes.byref(job))
        if self._memory.nbytes < needed_bytes:
            self._memory = torch.empty(needed_bytes // torch.float32.itemsize)  # torch aligns it to 64 bytes
        job.memory = address(self._memory)

    def _describe_experiment(self, job: _Job, shared: SharedValues) -> None:
        setup = self.setup
        job.slices, job.canvas_height, job.canvas_width = shared["object"].shape
        job.probe_modes, job.height, job.width = shared["probe"].shape
        job.specimen_modes = shared["object_modes"].shape[0] if "object_modes" in shared else 1
        job.basis_probes = shared["probe_basis"].shape[0] if "probe_basis" in shared else 0
        if "point_spread" in shared:
            job.spread_height, job.spread_width = shared["point_spread"].shape
        job.frame_height, job.frame_width = setup.frame_shape
        job.oversample = setup.oversample
        job.pupil_floor = setup.pupil_floor
        job.gap_rad = setup.gap_rad
        job.is_near = setup.near_rad is not None
        job.near_rad = setup.near_rad or (0, 0)
        job.colours = len(setup.colours)
        job.ratios = address(self._ratios)
        job.strengths = address(setup.strengths)
        job.emphasis = address(setup.emphasis)
        if self._grid:
            job.along_x, job.along_y = (taps.packed() for taps in self._grid)
        job.turns_y = address(self._turns_y)
        job.turns_x = address(self._turns_x)
        job.radices_y = address(self._radices_y, torch.int64)
        job.radices_x = address(self._radices_x, torch.int64)
        job.good = address(setup.good)
        job.saturation = address(setup.saturation)

    def _run_job(self, job: _Job, shared: SharedValues, batch: Batch, gradients: Gradients) -> Tensor:
        """The figures of a few frames, summed."""
        job.frames = len(batch)
        job.moments = batch.moments
        self._describe_experiment(job, shared)
        # The job holds only addresses, so every array needs a name until it has run.
        given = {**shared, **batch.own_values}
        values = {name: value.contiguous() for name, value in given.items() if name != "origin"}
        counts = batch.counts.float()
        corners = batch.on_object_of(shared).corners.contiguous()
        figures = torch.zeros(len(batch), FIGURES, dtype=torch.float64)
        for name, value in values.items():
            unknown = getattr(job, name)
            unknown.value = address(value)
            unknown.gradient = address(gradients.get(name))
            unknown.curvature = address(gradients.get(curvature_of(name)))
        self._give_threads_and_memory(job)
        job.is_recorded = address(batch.is_recorded)
        job.counts = address(counts)
        job.corners = address(corners, torch.int64)
        job.rows = address(batch.rows, torch.int64)
        job.figures = address(figures, torch.float64)
        if library().run(ctypes.byref(job)):
            raise IndexError("a frame's window is not on the canvas")
        return figures.sum(0)
