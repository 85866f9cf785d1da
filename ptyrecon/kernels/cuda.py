"""The kernel for a GPU: whole batches, with all pointwise work between two FFTs compiled into one pass.

The compiler fuses real tensors but not complex ones, so those passes take real-split arrays, (..., 2). As in
the operators, the backward pass carries dL/dψ.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, view_as_complex, view_as_real

from ptyrecon.kernels.base import Demands
from ptyrecon.kernels.reference import ReferenceKernel
from ptyrecon.messages import gpu_fallback
from ptyrecon.physics.batch import Gradients
from ptyrecon.physics.comparisons import Comparison, FitCounts
from ptyrecon.physics.forward_model import ForwardModel
from ptyrecon.physics.noise import Noise, amplitude_error
from ptyrecon.physics.operator import Chunk
from ptyrecon.physics.ramps import PhaseRamps

APPLIED_CORRECTIONS = {"positions", "flux", "background", "beam_shift"}
REFINED_UNKNOWNS = {"object", "probe"}
# Of the largest gradient. The two kernels add in different orders.
TOLERANCE = {torch.float32: 1e-3, torch.float64: 1e-9}


def _fft(wave: Tensor) -> Tensor:
    return view_as_real(torch.fft.fft2(view_as_complex(wave), norm="backward"))


def _ifft(spectrum: Tensor) -> Tensor:
    return view_as_real(torch.fft.ifft2(view_as_complex(spectrum), norm="forward"))


def _times(first: Tensor, second: Tensor) -> Tensor:
    a, b = first.unbind(-1)
    c, d = second.unbind(-1)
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
    model = (flux * wave.square().sum((1, 4)) + background) * good
    counts = counts * good
    error = amplitude_error(model, counts)
    total = counts.sum()
    loss, slope = noise(model, counts)
    slope = (slope * flux)[:, None]
    back = torch.stack([slope * wave[..., 0], -slope * wave[..., 1]], -1)
    return back, torch.stack([loss, error, total])


def _to_probe(back: Tensor, ramps: Tensor) -> Tensor:
    return _times(back, ramps).sum(0)


class FusedKernel(ReferenceKernel):
    """It fuses the passes that give the object's gradient, and leaves the others to the reference kernel.

    Its first chunk under each loss is also given to the reference kernel, which takes over if the two differ.
    """

    name = "batched"

    def __init__(self, forward_model: ForwardModel, fuse: Callable[[Any], Any] = torch.compile) -> None:
        super().__init__(forward_model)
        self._times = fuse(_times)
        self._through_slice = fuse(_through_slice)
        self._back_through_slice = fuse(_back_through_slice)
        self._at_detector = fuse(_at_detector)
        self._to_probe = fuse(_to_probe)
        self._transfer = view_as_real(forward_model.free_space.transfer)  # (y, x, 2)
        self._exit_ramps = PhaseRamps.on_wave(self.setup)
        self._no_background = torch.zeros_like(self._transfer[..., 0])
        self._all_good = self._no_background + 1
        self._checked: set[Noise] = set()
        self._has_failed = False

    @classmethod
    def unsupported(cls, demands: Demands) -> str | None:
        if demands.is_near:
            return "the propagation is near"
        if demands.is_sampled or demands.saturates:
            return "the detector is padded, oversampled or saturated"
        if demands.keeps_waves:
            return "the engine is dm"
        if unknown := demands.corrections - APPLIED_CORRECTIONS:
            return f"the {cls.name} kernel does not model {min(unknown)}"
        if unknown := demands.refined - REFINED_UNKNOWNS:
            return f"the {cls.name} kernel does not refine {min(unknown)}"
        return None if "object" in demands.refined else "the object is not refined"

    def _forward_backward(self, chunk: Chunk, comparison: Comparison) -> list[Tensor]:
        if not isinstance(comparison, FitCounts) or "object" not in chunk.gradients:
            return super()._forward_backward(chunk, comparison)
        if comparison.noise not in self._checked and not self._has_failed:
            self._check(chunk, comparison)
        if self._has_failed:
            return super()._forward_backward(chunk, comparison)
        return self._fused(chunk, comparison)

    def _fused(self, chunk: Chunk, comparison: FitCounts) -> list[Tensor]:
        values = chunk.values
        corners = chunk.batch.corners
        layers = view_as_real(values["object"]).unbind()
        by_layers = view_as_real(chunk.gradients.summed["object"]).unbind()
        ramps = view_as_real(self.forward_model.illuminate.ramps.of(values["positions"]))
        exit_ramps = (
            view_as_real(self._exit_ramps.of(values["beam_shift"])) if "beam_shift" in values else None
        )
        flux = values["flux"].exp() if "flux" in values else torch.ones_like(values["positions"][:, 0])

        incident = [_ifft(self._times(view_as_real(values["probe"])[None], ramps))]
        for layer in layers[:-1]:
            spectrum = _fft(self._through_slice(incident[-1], layer, corners))
            incident.append(_ifft(self._times(spectrum, self._transfer)))
        wave = self._through_slice(incident[-1], layers[-1], corners)
        if exit_ramps is not None:
            wave = self._times(wave, exit_ramps)
        good = self.setup.good_in(chunk.batch)
        back, figures = self._at_detector(
            _fft(wave),
            counts=chunk.batch.counts.to(self.setup.dtype),
            flux=flux[:, None, None],
            background=values.get("background", self._no_background),
            good=self._all_good if good is None else good,
            noise=comparison.noise,
        )

        back = _fft(back)
        if exit_ramps is not None:
            back = self._times(back, exit_ramps)
        for index in reversed(range(len(layers))):
            back = self._back_through_slice(back, incident.pop(), layers[index], corners, by_layers[index])
            back = _ifft(back)
            if index:
                back = _fft(self._times(back, self._transfer))
        if "probe" in chunk.gradients:
            chunk.add_derivative("probe", view_as_complex(self._to_probe(back, ramps)))
        return list(figures)

    def _outcome(
        self, method: Callable[[Chunk, FitCounts], list[Tensor]], chunk: Chunk, comparison: FitCounts
    ) -> list[Tensor]:
        """The figures and derivatives by one method, on arrays of their own."""
        derivatives = {name: torch.zeros_like(chunk.values[name]) for name in ("object", "probe")}
        figures = method(Chunk(chunk.values, chunk.batch, Gradients(derivatives)), comparison)
        return [torch.stack(figures), *derivatives.values()]

    def _check(self, chunk: Chunk, comparison: FitCounts) -> None:
        self._checked.add(comparison.noise)
        cause: object = "its gradients differ from the plain kernel's"
        try:
            expected = self._outcome(super()._forward_backward, chunk, comparison)
            found = self._outcome(self._fused, chunk, comparison)
            pairs = zip(found, expected, strict=True)
            errors = [(ours - plain).abs().max() / plain.abs().max() for ours, plain in pairs]
            if all(error < TOLERANCE[self.setup.dtype] for error in errors):
                return
        except Exception as error:  # a missing compiler or Triton fails in many ways
            cause = error
        self._has_failed = True
        self.warnings.append(gpu_fallback("The fused kernel", cause))
