"""The fused kernel: the loss of some frames and its gradients, by a hand-written adjoint.

The backward pass carries dL/dψ, the conjugate of the gradient. It then needs only the transposes of the
forward operations, and nothing is conjugated until the very end.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce

import torch
from torch import Tensor

from ptyrecon.messages import RunWarning
from ptyrecon.physics.batch import Batch, Gradients
from ptyrecon.physics.detector import Detector
from ptyrecon.physics.noise import Noise, amplitude_error, poisson_deviance
from ptyrecon.physics.patches import IndexedPatches, Patches, ViewPatches
from ptyrecon.physics.projection import Reflection, fit_waves, reflect_waves
from ptyrecon.physics.propagation import FarField, FreeSpace, NearField, ProbeShift

# The size of the waves worked on at once: a CPU wants them in cache, a GPU wants to be filled.
CPU_CHUNK_BYTES = 2**20
GPU_CHUNK_BYTES = 2**29
# A bound on the waves that the backward pass keeps, one for each slice.
MAX_KEPT_BYTES = 2**31

# Turns the (frames, modes, y, x) wave at the detector into dL/dψ, and returns figures to be summed.
Comparison = Callable[[Tensor, Batch], Tensor]


def frames_per_chunk(wave_bytes: int, slices: int, device_type: str) -> int:
    """How many frames the kernel takes at once, given the size of one frame's modes."""
    budget = CPU_CHUNK_BYTES if device_type == "cpu" else GPU_CHUNK_BYTES
    return max(1, min(budget, MAX_KEPT_BYTES // slices) // wave_bytes)


def _sum_modes(waves: Tensor) -> Tensor:
    """Σ over the modes of (frames, modes, y, x) waves, which it may overwrite."""
    return reduce(Tensor.add_, waves.unbind(1)) if waves.is_cpu else waves.sum(1)


class Kernel:
    """The forward model of one experiment. `transmission` is (slices, object y, object x) and
    `spectrum` is (modes, y, x), the unitary FFT of the probe; both are complex.
    """

    def __init__(
        self, slice_propagator: Tensor, detector: Detector, near_propagator: Tensor | None = None
    ) -> None:
        """The (y, x) complex propagator also sets the frame shape, the precision and the device."""
        self.window = (slice_propagator.shape[0], slice_propagator.shape[1])
        self.dtype, self.device = slice_propagator.dtype.to_real(), slice_propagator.device
        self.to_detector = FarField(self.window) if near_propagator is None else NearField(near_propagator)
        self.shift = ProbeShift(self.window, self.to_detector.gain, self.dtype, self.device)
        self.between_slices = FreeSpace(slice_propagator)
        self.detector = detector
        self.warnings: list[RunWarning] = []  # for whoever runs it to take
        self.patch_type: type[Patches] = ViewPatches if self.device.type == "cpu" else IndexedPatches

    def patches(self, corners: Tensor, canvas: Tensor) -> Patches:
        return self.patch_type(corners, self.window, canvas.shape[-1])

    def _chunks(
        self, transmission: Tensor, spectrum: Tensor, batches: Iterable[Batch]
    ) -> Iterator[tuple[Batch, Patches, Tensor]]:
        """A few frames at a time, with their patches and phase ramps."""
        size = frames_per_chunk(spectrum.nbytes, len(transmission), self.device.type)
        for batch in filter(len, batches):
            for chunk, ramps in zip(batch.split(size), self.shift.ramps(batch.shifts_px, size), strict=True):
                yield chunk, self.patches(chunk.corners, transmission), ramps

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

    def modelled(
        self, transmission: Tensor, spectrum: Tensor, batches: Iterable[Batch]
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Forward only: the expected and the measured (frames, y, x) counts, a chunk at a time."""
        layers = transmission.unbind()
        for chunk, patches, ramps in self._chunks(transmission, spectrum, batches):
            _, leaving = self._through_object(layers, self.shift.forward(spectrum, ramps), patches)
            model = self.detector.intensity(self.to_detector.forward(leaving, ramps)[0], chunk.flux)
            yield model, self.detector.counts(chunk.counts, self.dtype)

    @torch.inference_mode()
    def evaluate(self, transmission: Tensor, spectrum: Tensor, batches: Iterable[Batch]) -> Tensor:
        """[Poisson deviance, amplitude error, counts], in float64."""
        sums = torch.zeros(3, dtype=torch.float64, device=self.device)
        for model, counts in self.modelled(transmission, spectrum, batches):
            sums += torch.stack(
                [poisson_deviance(model, counts), amplitude_error(model, counts), counts.sum()]
            )
        return sums

    @torch.inference_mode()
    def loss(self, transmission: Tensor, spectrum: Tensor, batches: Iterable[Batch], noise: Noise) -> Tensor:
        total = torch.zeros((), dtype=torch.float64, device=self.device)
        for model, counts in self.modelled(transmission, spectrum, batches):
            total += noise(model, counts)[0]
        return total

    def loss_and_gradients(
        self, transmission: Tensor, spectrum: Tensor, batches: Iterable[Batch], noise: Noise, out: Gradients
    ) -> Tensor:
        """Overwrite `out` with the gradients of the summed loss; return [loss, amplitude error, counts]."""
        compare = partial(self.detector.compare, noise=noise, out=out)
        return self._forward_backward(transmission, spectrum, batches, compare, out, figures=3)

    def reflect_waves(
        self,
        transmission: Tensor,
        spectrum: Tensor,
        batches: Iterable[Batch],
        how: Reflection,
        by_transmission: Tensor,
    ) -> Tensor:
        """Update the difference map's waves, and give the gradient of the model's distance from them."""
        compare = partial(reflect_waves, detector=self.detector, how=how)
        return self._forward_backward(
            transmission, spectrum, batches, compare, Gradients(by_transmission), figures=5
        )

    def fit_waves(
        self, transmission: Tensor, spectrum: Tensor, batches: Iterable[Batch], waves: Tensor, out: Gradients
    ) -> None:
        self._forward_backward(
            transmission, spectrum, batches, partial(fit_waves, waves=waves), out, figures=0
        )

    @torch.inference_mode()
    def _forward_backward(
        self,
        transmission: Tensor,
        spectrum: Tensor,
        batches: Iterable[Batch],
        compare: Comparison,
        out: Gradients,
        figures: int,
    ) -> Tensor:
        """The gradients of any loss of the wave at the detector, and the sum of the comparison's figures."""
        sums = torch.zeros(figures, dtype=torch.float64, device=self.device)
        out.clear_()
        layers = transmission.unbind()
        layer_gradients = () if out.transmission is None else out.transmission.unbind()
        for chunk, patches, ramps in self._chunks(transmission, spectrum, batches):
            # Arrays are dropped early, so that their memory is used again while it is still in cache.
            passed, wave = self._through_object(layers, self.shift.forward(spectrum, ramps), patches)
            wave, shifted_back = self.to_detector.forward(wave, ramps)
            sums += compare(wave, chunk)
            wave = self.to_detector.transpose(wave, ramps, None if out.shifts_px is None else shifted_back)
            for index in reversed(range(len(layers))):
                patch, incident = passed.pop()
                if layer_gradients:
                    patches.scatter(_sum_modes(incident.mul_(wave)), layer_gradients[index])
                wave.mul_(patch)
                del patch, incident
                if index:
                    wave = self.between_slices.transpose(wave)
            self._to_probe(wave, spectrum, ramps, shifted_back, chunk.rows, out)
            del wave
        out.conjugate_()
        return sums

    def _to_probe(
        self,
        back: Tensor,
        spectrum: Tensor,
        ramps: Tensor,
        shifted_back: Tensor | None,
        rows: Tensor,
        out: Gradients,
    ) -> None:
        if out.probe_spectrum is None and out.shifts_px is None:
            return
        shares = self.shift.transpose(back, ramps)
        if out.probe_spectrum is not None:
            # A CPU's chunk is so short that sum() costs more than it saves.
            for share in shares.unbind() if shares.is_cpu else [shares.sum(0)]:
                out.probe_spectrum.add_(share)
        if out.shifts_px is not None:
            by_log_ramp = (
                shares.mul_(spectrum) if shifted_back is None else shares.mul_(spectrum).sub_(shifted_back)
            )
            out.shifts_px[rows] = self.shift.shift_gradient(_sum_modes(by_log_ramp))
