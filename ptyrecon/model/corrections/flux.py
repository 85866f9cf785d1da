"""A beam whose brightness changes from frame to frame."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptyrecon.io.result import Reconstruction
from ptyrecon.model.correction import Correction
from ptyrecon.model.dataset import Dataset
from ptyrecon.model.kind import Kind
from ptyrecon.model.microscopy import first_brightness
from ptyrecon.model.stepper import ALL_FRAMES, Stepper
from ptyrecon.model.unknown import Scope
from ptyrecon.physics.batch import curvature_of
from ptyrecon.physics.operator import Chunk, Operator, Place, Pullback

# Of a frame's counts. It keeps the step finite where the model is dark.
LEAST_CURVATURE = 1e-3
# A dimmer dark field is much like a smoother specimen, so an LED is drawn towards its first guess: by this
# share of its image's curvature, and by as much as so many counts would.
PRIOR_SHARE = 0.03
PRIOR_COUNTS = 100.0


class ScaleByFlux(Operator):
    place = Place.BEAM
    reads = ("flux",)

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return signal * chunk.values["flux"].exp()[:, None, None]

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        flux = chunk.values["flux"].exp()[:, None, None]
        scaled = signal * flux
        if curvature_of("flux") in chunk.gradients:
            good = self.setup.good_in(chunk.batch)
            seen = scaled if good is None else scaled * good
            chunk.add_derivative(curvature_of("flux"), seen.sum((1, 2)) / 2)

        def pullback(slope: Tensor) -> Tensor:
            slope.mul_(flux)
            if "flux" in chunk.gradients:
                chunk.add_derivative("flux", signal.mul_(slope).sum((1, 2)))
            return slope

        return scaled, pullback


class Flux(Correction):
    """The value is the logarithm of each frame's factor on the intensity."""

    name = "flux"
    scope = Scope.FRAME
    operator = ScaleByFlux

    def shape(self) -> tuple[int, ...]:
        return ()

    def first_guess(self) -> Tensor:
        if self.experiment.is_fourier:
            return torch.from_numpy(first_brightness(self.experiment.source)).log()
        return super().first_guess()

    def common_gain(self) -> float:
        """The frames fix only the product of flux, probe and object, so the mean flux is saved as 1."""
        design = self.experiment.design
        if not (design.refines("probe") or design.refines("object")):
            return 1.0
        return float(self.value[self.experiment.training_frames].exp().mean())


class FluxStepper(Stepper):
    share = 0.7
    max_step = 0.5
    has_curvature = True

    def precondition(
        self, gradient: Tensor, curvature: Tensor | None = None, frames: Tensor | slice = ALL_FRAMES
    ) -> Tensor:
        counts = self.experiment.scan.counts_per_frame
        return gradient / (counts / 2 if curvature is None else curvature + LEAST_CURVATURE * counts)


class LedFluxStepper(FluxStepper):
    """Each image has its own scale, as they differ by decades."""

    max_step = 1.0

    def precondition(
        self, gradient: Tensor, curvature: Tensor | None = None, frames: Tensor | slice = ALL_FRAMES
    ) -> Tensor:
        assert curvature is not None
        # While the spectrum is still being filled, the model is too dim, and says nothing of the LED.
        curvature = torch.maximum(curvature, self._counts[frames] / 2)
        stiffness = PRIOR_SHARE * curvature + PRIOR_COUNTS
        departure = self.correction.value[frames] - self._first_guess[frames]
        return (gradient + stiffness * departure) / (curvature + stiffness)

    @cached_property
    def _counts(self) -> Tensor:
        return self.experiment.on_device(self.experiment.scan.totals)

    @cached_property
    def _first_guess(self) -> Tensor:
        return self.experiment.on_device(self.correction.initial_value)


class FluxDataset(Dataset):
    def saved(self) -> np.ndarray:
        flux = np.exp(super().saved())
        flux[self._input_frames()] /= self.correction.common_gain()
        return flux

    def loaded(self, stored: np.ndarray) -> Tensor:
        return torch.log(super().loaded(stored))

    def describe(self, result: Reconstruction) -> dict[str, Any]:
        return {"flux_rms": float(result.corrections["flux"][result.used].std())}


KIND = Kind(
    Flux,
    FluxStepper,
    "flux",
    FluxDataset,
    fourier_stepper=LedFluxStepper,
    is_required=lambda design: design.geometry.propagation == "fourier",
)
