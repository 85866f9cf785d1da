"""The kernel that serves everything: it runs the forward model's operators as they are written."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from ptyrecon.kernels.base import Demands, Kernel
from ptyrecon.physics.batch import Batch, Gradients, SharedValues
from ptyrecon.physics.comparisons import FIGURES, Comparison
from ptyrecon.physics.operator import Chunk, Setup, forward_through, vjp_through

# The size of the waves worked on at once: a CPU wants them in cache, a GPU wants to be filled.
CPU_CHUNK_BYTES = 2**20
GPU_CHUNK_BYTES = 2**28
# A bound on the waves that the backward pass keeps, one for each slice.
MAX_KEPT_BYTES = 2**31


def frames_per_chunk(wave_bytes: int, slices: int, device_type: str) -> int:
    """How many frames the kernel takes at once, given the size of one frame's modes."""
    budget = CPU_CHUNK_BYTES if device_type == "cpu" else GPU_CHUNK_BYTES
    return max(1, min(budget, MAX_KEPT_BYTES // slices) // wave_bytes)


def in_chunks(batch: Batch, shared: SharedValues, setup: Setup) -> Iterator[Batch]:
    """With their corners on the shared object."""
    wave_bytes = shared["probe"].nbytes * (len(shared["object_modes"]) if "object_modes" in shared else 1)
    wave_bytes *= batch.moments
    return batch.on_object_of(shared).split(frames_per_chunk(wave_bytes, setup.slices, setup.device.type))


class ReferenceKernel(Kernel):
    name = "plain"

    @classmethod
    def unsupported(cls, demands: Demands) -> str | None:
        return None

    def expected_counts(self, shared: SharedValues, batch: Batch) -> Iterator[tuple[Batch, Tensor]]:
        for part in in_chunks(batch, shared, self.setup):
            chunk = Chunk(shared, part, Gradients())
            wave = forward_through(self.forward_model.to_detector, shared["probe"], chunk)
            yield part, self.forward_model.detector.expected(wave, chunk)

    @torch.inference_mode()
    def run(
        self, shared: SharedValues, batches: Iterable[Batch], comparison: Comparison, gradients: Gradients
    ) -> Tensor:
        sums = torch.zeros(FIGURES, dtype=torch.float64, device=self.setup.device)
        gradients.clear_()
        for batch in batches:
            for part in in_chunks(batch, shared, self.setup):
                if figures := self._forward_backward(Chunk(shared, part, gradients), comparison):
                    sums[: len(figures)] += torch.stack(figures)
        for total in gradients.overwritten().values():
            self.complete_(total)
        return sums

    def complete_(self, total: Tensor) -> None:
        """The operators add up derivatives by complex values, dL/dψ."""
        if total.is_complex():
            torch.view_as_real(total.conj_physical_()).mul_(2)

    def _forward_backward(self, chunk: Chunk, comparison: Comparison) -> list[Tensor]:
        """Add to the chunk's derivatives, and return the first of its figures."""
        wave, pullback = vjp_through(self.forward_model.to_detector, chunk.values["probe"], chunk)
        figures, by_wave = comparison(wave, chunk, self.forward_model.detector)
        if chunk.gradients:
            by_probe = pullback(by_wave)
            if "probe" in chunk.gradients:
                chunk.add_derivative("probe", by_probe)
        return figures
