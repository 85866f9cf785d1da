"""The kernel for a GPU: whole batches, with all pointwise work between two FFTs compiled into one pass.

The compiler fuses real tensors but not complex ones, so those passes take real-split arrays, (..., 2). As in
the plain kernel, the backward pass carries dL/dψ.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, view_as_complex, view_as_real

from ptyrecon.kernels.reference import Kernel, frames_per_chunk
from ptyrecon.messages import gpu_fallback
from ptyrecon.physics.batch import Batch, Gradients
from ptyrecon.physics.detector import Detector
from ptyrecon.physics.noise import Noise, amplitude_error

# Of the largest gradient. The two kernels add in different orders.
TOLERANCE = {torch.float32: 1e-3, torch.float64: 1e-9}


def _fft(wave: Tensor) -> Tensor:
    return view_as_real(torch.fft.fft2(view_as_complex(wave), norm="backward"))


def _ifft(spectrum: Tensor) -> Tensor:
    return view_as_real(torch.fft.ifft2(view_as_complex(spectrum), norm="forward"))


def _times(first: Tensor, second: Tensor) -> Tensor:
    (a, b), (c, d) = first.unbind(-1), second.unbind(-1)
    return torch.stack([a * c - b * d, a * d + b * c], -1)


def _pixels(corners: Tensor, wave: Tensor, layer: Tensor) -> Tensor:
    """(frames, y, x) indices into a flattened slice."""
    y, x = (torch.arange(size, device=corners.device) for size in wave.shape[2:4])
    return (corners[:, 0, None, None] + y[:, None]) * layer.shape[1] + corners[:, 1, None, None] + x


def _through_slice(wave: Tensor, layer: Tensor, corners: Tensor) -> Tensor:
    return _times(wave, layer.flatten(0, 1)[_pixels(corners, wave, layer)][:, None])


def _back_through_slice(
    back: Tensor, incident: Tensor, layer: Tensor, corners: Tensor, gradient: Tensor
) -> Tensor:
    shares = _times(back, incident).sum(1).flatten(0, 2)
    gradient.view(-1, 2).index_add_(0, _pixels(corners, back, layer).flatten(), shares)
    return _through_slice(back, layer, corners)


def _at_detector(
    wave: Tensor, counts: Tensor, flux: Tensor, background: Tensor, good: Tensor, noise: Noise
) -> tuple[Tensor, Tensor]:
    model, counts = (flux * wave.square().sum((1, 4)) + background) * good, counts * good
    statistics = amplitude_error(model, counts), counts.sum()
    loss, slope = noise(model, counts)
    slope = (slope * flux)[:, None]
    return torch.stack([slope * wave[..., 0], -slope * wave[..., 1]], -1), torch.stack([loss, *statistics])


def _to_probe(back: Tensor, ramps: Tensor) -> Tensor:
    return _times(back, ramps).sum(0)


class FusedKernel(Kernel):
    """It fuses the far field's gradients by object and probe, and leaves all else to the plain kernel.

    Its first batch under each loss is also given to the plain kernel, which takes over if the two differ.
    """

    def __init__(
        self, slice_propagator: Tensor, detector: Detector, fuse: Callable[[Any], Any] = torch.compile
    ) -> None:
        super().__init__(slice_propagator, detector)
        passes = (_times, _through_slice, _back_through_slice, _at_detector, _to_probe)
        self._times, self._through, self._back_through, self._detect, self._to_spectrum = map(fuse, passes)
        self._transfer = view_as_real(self.between_slices.transfer)
        ones = torch.ones_like(self._transfer[..., 0])
        self._good = ones if detector.good is None else detector.good
        self._background = 0 * ones if detector.background is None else detector.background
        self._checked: set[Noise] = set()
        self._has_failed = False

    def loss_and_gradients(
        self, transmission: Tensor, spectrum: Tensor, batches: Iterable[Batch], noise: Noise, out: Gradients
    ) -> Tensor:
        wants_more = any(each is not None for each in (out.background, out.shifts_px, out.log_flux))
        if self._has_failed or wants_more or out.transmission is None:
            return super().loss_and_gradients(transmission, spectrum, batches, noise, out)
        sums, size = (
            torch.zeros(3, dtype=torch.float64, device=self.device),
            frames_per_chunk(spectrum.nbytes, len(transmission), "cuda"),
        )
        out.clear_()
        for chunk in (chunk for batch in filter(len, batches) for chunk in batch.split(size)):
            if noise not in self._checked and not self._has_failed:
                self._check(transmission, spectrum, chunk, noise)
            sums += (self._add_plain if self._has_failed else self._add_fused)(
                transmission, spectrum, chunk, noise, out
            )
        out.conjugate_()
        return sums

    def _add_plain(
        self, transmission: Tensor, spectrum: Tensor, chunk: Batch, noise: Noise, out: Gradients
    ) -> Tensor:
        own = Gradients(torch.empty_like(transmission), torch.empty_like(spectrum))
        sums = super().loss_and_gradients(transmission, spectrum, [chunk], noise, own)
        for total, part in ((out.transmission, own.transmission), (out.probe_spectrum, own.probe_spectrum)):
            if total is not None and part is not None:
                total.add_(part.conj(), alpha=0.5)
        return sums

    @torch.no_grad()
    def _add_fused(
        self, transmission: Tensor, spectrum: Tensor, chunk: Batch, noise: Noise, out: Gradients
    ) -> Tensor:
        assert out.transmission is not None
        layers, gradients = view_as_real(transmission).unbind(), view_as_real(out.transmission).unbind()
        ramps = view_as_real(next(self.shift.ramps(chunk.shifts_px, len(chunk))))
        wave, incident = self._times(view_as_real(spectrum)[None], ramps), []
        for index, layer in enumerate(layers):
            incident.append(_ifft(self._times(wave, self._transfer) if index else wave))
            wave = _fft(self._through(incident[-1], layer, chunk.corners))
        flux = torch.ones_like(chunk.shifts_px[:, 0]) if chunk.flux is None else chunk.flux
        wave, sums = self._detect(
            wave, chunk.counts.to(self.dtype), flux[:, None, None], self._background, self._good, noise
        )
        for index in reversed(range(len(layers))):
            wave = _ifft(
                self._back_through(_fft(wave), incident.pop(), layers[index], chunk.corners, gradients[index])
            )
            wave = self._times(wave, self._transfer) if index else wave
        if out.probe_spectrum is not None:
            view_as_real(out.probe_spectrum).add_(self._to_spectrum(wave, ramps))
        return sums

    def _check(self, transmission: Tensor, spectrum: Tensor, chunk: Batch, noise: Noise) -> None:
        found = []
        cause: object
        try:
            for add in (self._add_plain, self._add_fused):
                by_object, by_probe = torch.zeros_like(transmission), torch.zeros_like(spectrum)
                found.append(
                    (
                        add(transmission, spectrum, chunk, noise, Gradients(by_object, by_probe)),
                        by_object,
                        by_probe,
                    )
                )
            errors = [
                (ours - plain).abs().max() / plain.abs().max() for plain, ours in zip(*found, strict=True)
            ]
            cause = (
                None
                if all(error < TOLERANCE[self.dtype] for error in errors)
                else "its gradients differ from the plain kernel's"
            )
        except Exception as error:  # a missing compiler or Triton fails in many ways
            cause = error
        self._checked.add(noise)
        if cause:
            self._has_failed = True
            self.warnings.append(gpu_fallback("The fused kernel", cause))
