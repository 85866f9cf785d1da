"""The fused kernel: the loss of a batch of frames and its gradients, by a hand-written adjoint.

The backward pass carries dL/dψ, the conjugate of the gradient. It then needs only the transposes of the
forward operations, and nothing is conjugated until the very end.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from ptyrecon.physics.detector import Detector
from ptyrecon.physics.noise import Noise, amplitude_error, poisson_deviance
from ptyrecon.physics.patches import IndexedPatches, Patches, ViewPatches
from ptyrecon.physics.propagation import FarField, FreeSpace, ProbeShift

# The size of the waves worked on at once: a CPU wants them in cache, a GPU wants to be filled.
CPU_CHUNK_BYTES = 2**20
GPU_CHUNK_BYTES = 2**29
# A bound on the waves that the backward pass keeps, one for each slice.
MAX_KEPT_BYTES = 2**31


@dataclass(frozen=True)
class Batch:
    counts: Tensor  # (frames, y, x) in their stored type, zero frequency at [0, 0]
    corners: Tensor  # (frames, 2) int64, the object pixel under each window's pixel [0, 0]
    shifts_px: Tensor  # (frames, 2), the rest of each position, within ±0.5

    def __len__(self) -> int:
        return len(self.counts)


@dataclass(frozen=True)
class Gradients:
    """Where the kernel writes. As in torch, a complex gradient is dL/dRe + i·dL/dIm."""

    transmission: Tensor  # (slices, object y, object x) complex
    probe_spectrum: Tensor  # (modes, y, x) complex


def frames_per_chunk(wave_bytes: int, slices: int, device_type: str) -> int:
    """How many frames the kernel takes at once, given the size of one frame's modes."""
    budget = CPU_CHUNK_BYTES if device_type == "cpu" else GPU_CHUNK_BYTES
    return max(1, min(budget, MAX_KEPT_BYTES // slices) // wave_bytes)


def _sum_modes(waves: Tensor) -> Tensor:
    """Σ over the modes of (frames, modes, y, x) waves, which it may overwrite."""
    return reduce(Tensor.add_, waves.unbind(1)) if waves.is_cpu else waves.sum(1)


class Kernel:
    """The forward model of one experiment. `transmission` is (slices, object y, object x) and
    `probe_spectrum` is (modes, y, x), the unitary FFT of the probe; both are complex.
    """

    def __init__(self, slice_propagator: Tensor, good: Tensor | None) -> None:
        """The (y, x) complex propagator also sets the frame shape, the precision and the device."""
        self.window = (slice_propagator.shape[0], slice_propagator.shape[1])
        self.dtype, self.device = slice_propagator.dtype.to_real(), slice_propagator.device
        self.to_detector = FarField(self.window)
        self.shift = ProbeShift(self.window, self.to_detector.gain, self.dtype, self.device)
        self.between_slices = FreeSpace(slice_propagator)
        self.detector = Detector(good)
        self.patch_type: type[Patches] = ViewPatches if self.device.type == "cpu" else IndexedPatches

    def patches(self, corners: Tensor, canvas: Tensor) -> Patches:
        return self.patch_type(corners, self.window, canvas.shape[-1])

    def _chunks(
        self, transmission: Tensor, probe_spectrum: Tensor, batch: Batch
    ) -> Iterator[tuple[Patches, Tensor, Tensor]]:
        """The patches, phase ramps and stored counts of a few frames at a time."""
        if len(batch) == 0:
            return
        size = frames_per_chunk(probe_spectrum.nbytes, len(transmission), self.device.type)
        ramps = self.shift.ramps(batch.shifts_px, size)
        for corners, ramp, counts in zip(
            batch.corners.split(size), ramps, batch.counts.split(size), strict=True
        ):
            yield self.patches(corners, transmission), ramp, counts

    def _through_object(
        self, layers: Sequence[Tensor], wave: Tensor, patches: Patches
    ) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
        """For each slice its patches and the wave that falls on it; and the exit wave."""
        passed: list[tuple[Tensor, Tensor]] = []
        for layer in layers:
            if passed:
                wave = self.between_slices.forward(wave)
            patch = patches.gather(layer)[:, None]
            passed.append((patch, wave))
            wave = wave * patch
        return passed, wave

    def _compare(self, wave: Tensor, stored_counts: Tensor, noise: Noise) -> Tensor:
        """Return [loss, amplitude error, counts], and turn the wave into the loss's derivative by it."""
        model, counts = self.detector.intensity(wave), self.detector.counts(stored_counts, self.dtype)
        statistics = amplitude_error(model, counts), counts.sum()
        loss, slope = noise(model, counts)
        self.detector.send_back(wave, slope)
        return torch.stack([loss, *statistics])

    @torch.inference_mode()
    def evaluate(self, transmission: Tensor, probe_spectrum: Tensor, batch: Batch) -> Tensor:
        """Forward only: the batch's [Poisson deviance, amplitude error, counts], in float64."""
        sums = torch.zeros(3, dtype=torch.float64, device=self.device)
        layers = transmission.unbind()
        for patches, ramps, counts in self._chunks(transmission, probe_spectrum, batch):
            _, leaving = self._through_object(layers, self.shift.forward(probe_spectrum, ramps), patches)
            model = self.detector.intensity(self.to_detector.forward(leaving))
            counts = self.detector.counts(counts, self.dtype)
            sums += torch.stack(
                [poisson_deviance(model, counts), amplitude_error(model, counts), counts.sum()]
            )
        return sums

    @torch.inference_mode()
    def loss_and_gradients(
        self, transmission: Tensor, probe_spectrum: Tensor, batch: Batch, noise: Noise, out: Gradients
    ) -> Tensor:
        """Overwrite `out` with the gradients of the summed loss; return [loss, amplitude error, counts]."""
        sums = torch.zeros(3, dtype=self.dtype, device=self.device)
        layers, layer_gradients = transmission.unbind(), out.transmission.zero_().unbind()
        out.probe_spectrum.zero_()
        for patches, ramps, counts in self._chunks(transmission, probe_spectrum, batch):
            # Arrays are dropped early, so that their memory is used again while it is still in cache.
            passed, wave = self._through_object(layers, self.shift.forward(probe_spectrum, ramps), patches)
            wave = self.to_detector.forward(wave)
            sums += self._compare(wave, counts, noise)
            wave = self.to_detector.transpose(wave)
            for index in reversed(range(len(layers))):
                patch, incident = passed.pop()
                patches.scatter(_sum_modes(incident.mul_(wave)), layer_gradients[index])
                wave.mul_(patch)
                del patch, incident
                if index:
                    wave = self.between_slices.transpose(wave)
            self.shift.transpose(wave, ramps, out.probe_spectrum)
            del wave
        for gradient in (out.transmission, out.probe_spectrum):
            torch.view_as_real(gradient.conj_physical_()).mul_(2)
        return sums
