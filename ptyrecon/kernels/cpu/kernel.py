"""The compiled far-field kernel, of kernel.c."""

import ctypes
import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from ptyrecon.kernels.cpu.library import address, library, why_not_compiled
from ptyrecon.kernels.reference import Kernel
from ptyrecon.physics.batch import Batch, Gradients
from ptyrecon.physics.detector import Detector
from ptyrecon.physics.noise import NOISE_MODELS, Noise
from ptyrecon.physics.projection import Reflection

# As in job.h.
_COMPARISONS = ("amplitude", "poisson", "gaussian", "deviance", "reflect waves", "fit waves")
_FIGURES = 5
_SIZES = "frames slices modes height width canvas_height canvas_width threads comparison is_fresh"
_ARRAYS = """turns_y turns_x transmission spectrum transfer good background counts corners rows shifts_px flux
    waves figures modelled by_transmission by_spectrum by_background by_shift by_log_flux memory"""
_NOISE_NAMES = {noise: name for name, noise in NOISE_MODELS.items()}
_TYPES = {"corners": torch.int64, "rows": torch.int64, "figures": torch.float64}
# Counts are converted to float32 this many bytes at a time.
CHUNK_BYTES = 2**22
# More threads than this would need more memory for their waves.
MAX_WORK_BYTES = 2**31


class _Job(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in _SIZES.split()),
        ("allowed_error", ctypes.c_double),
        *((name, ctypes.c_void_p) for name in _ARRAYS.split()),
    )


def why_plain_kernel(window: tuple[int, int], dtype: torch.dtype, is_near: bool) -> str | None:
    """None if the compiled kernel serves this experiment on a CPU."""
    if is_near:
        return "the propagation is near"
    if any(side % 8 or pow(2 * 3 * 5 * 7, side, side) for side in window):
        return "a frame's side is not a multiple of 8, or has a prime factor above 7"
    return why_not_compiled(dtype)


class CompiledKernel(Kernel):
    def __init__(self, slice_propagator: Tensor, detector: Detector) -> None:
        super().__init__(slice_propagator, detector)
        angles = (torch.arange(side, dtype=torch.float64) * (2 * math.pi / side) for side in self.window)
        turns_y, turns_x = (torch.exp(1j * angle).to(torch.complex64) for angle in angles)
        self._fixed = {"turns_y": turns_y, "turns_x": turns_x, "transfer": self.between_slices.transfer}
        self._fixed_or_none = {"good": detector.good, "background": detector.background}
        self._memory = torch.empty(0)

    def _chunks_of(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        size = max(torch.get_num_threads(), CHUNK_BYTES // (4 * math.prod(self.window)))
        for batch in filter(len, batches):
            yield from batch.split(size) if len(batch) > size else [batch]

    def _run(self, state: tuple[Tensor, Tensor], chunk: Batch, job: _Job, **arrays: Tensor | None) -> Tensor:
        """The figures of one chunk, summed."""
        transmission, spectrum = (tensor.contiguous() for tensor in state)
        job.slices, job.canvas_height, job.canvas_width = transmission.shape
        job.frames, job.modes, (job.height, job.width), job.threads = (
            len(chunk),
            len(spectrum),
            self.window,
            1,
        )
        affordable = MAX_WORK_BYTES // library().memory_bytes(ctypes.byref(job))
        job.threads = max(1, min(torch.get_num_threads(), len(chunk), affordable))
        if self._memory.nbytes < (needed := library().memory_bytes(ctypes.byref(job))):
            self._memory = torch.empty(needed // 4)  # torch aligns it to 64 bytes
        figures = torch.zeros(len(chunk), _FIGURES, dtype=torch.float64)
        arrays |= self._fixed | self._fixed_or_none
        arrays |= {
            "transmission": transmission,
            "spectrum": spectrum,
            "figures": figures,
            "memory": self._memory,
        }
        arrays |= {"counts": chunk.counts.float(), "corners": chunk.corners.contiguous(), "rows": chunk.rows}
        arrays |= {"shifts_px": chunk.shifts_px.contiguous(), "flux": chunk.flux}
        for name, tensor in arrays.items():
            setattr(job, name, address(tensor, _TYPES.get(name, torch.float32)))
        if library().run(ctypes.byref(job)):
            raise IndexError("a frame's window is not on the canvas")
        return figures.sum(0)

    def _sweep(
        self,
        state: tuple[Tensor, Tensor],
        batches: Iterable[Batch],
        comparison: str,
        out: Gradients,
        waves: Tensor | None = None,
        **settings: float,
    ) -> Tensor:
        out.clear_()
        job, sums = (
            _Job(comparison=_COMPARISONS.index(comparison), **settings),
            torch.zeros(_FIGURES).double(),
        )
        arrays = {"by_transmission": out.transmission, "by_spectrum": out.probe_spectrum, "waves": waves}
        arrays |= {"by_background": out.background, "by_shift": out.shifts_px, "by_log_flux": out.log_flux}
        for chunk in self._chunks_of(batches):
            sums += self._run(state, chunk, job, **arrays)
        return sums

    def modelled(
        self, transmission: Tensor, spectrum: Tensor, batches: Iterable[Batch]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        for chunk in self._chunks_of(batches):
            model = torch.zeros(len(chunk), *self.window)
            self._run((transmission, spectrum), chunk, _Job(), modelled=model)
            yield model, self.detector.counts(chunk.counts, self.dtype)

    def evaluate(self, transmission: Tensor, spectrum: Tensor, batches: Iterable[Batch]) -> Tensor:
        return self._sweep((transmission, spectrum), batches, "deviance", Gradients())[:3]

    def loss(self, transmission: Tensor, spectrum: Tensor, batches: Iterable[Batch], noise: Noise) -> Tensor:
        return self.loss_and_gradients(transmission, spectrum, batches, noise, Gradients())[0]

    def loss_and_gradients(
        self, transmission: Tensor, spectrum: Tensor, batches: Iterable[Batch], noise: Noise, out: Gradients
    ) -> Tensor:
        return self._sweep((transmission, spectrum), batches, _NOISE_NAMES[noise], out)[:3]

    def reflect_waves(
        self,
        transmission: Tensor,
        spectrum: Tensor,
        batches: Iterable[Batch],
        how: Reflection,
        by_transmission: Tensor,
    ) -> Tensor:
        settings = {"is_fresh": how.is_fresh, "allowed_error": how.allowed_error}
        out = Gradients(by_transmission)
        return self._sweep((transmission, spectrum), batches, "reflect waves", out, how.waves, **settings)

    def fit_waves(
        self, transmission: Tensor, spectrum: Tensor, batches: Iterable[Batch], waves: Tensor, out: Gradients
    ) -> None:
        self._sweep((transmission, spectrum), batches, "fit waves", out, waves)
