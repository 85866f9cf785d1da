"""A detector that spreads each count as a Gaussian, whose width can be refined."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptyrecon.design.model_keys import MAX_BLUR_PX
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.correction import Correction
from ptyrecon.model.dataset import Dataset
from ptyrecon.model.kind import Kind
from ptyrecon.model.stepper import MeasuredStepper
from ptyrecon.model.unknown import Scope
from ptyrecon.physics.operator import Chunk, Operator, Place
from ptyrecon.physics.point_spread import gaussian_taps, neighbour_ratio, sigma_px, spread


class SpreadAsGaussian(Operator):
    place = Place.BEAM
    reads = ("blur",)

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        taps = gaussian_taps(chunk.values["blur"])
        return spread(signal, taps.outer(taps)).abs()  # the FFT's rounding can leave a dark pixel below zero


class Blur(Correction):
    """The value is the Gaussian's (1,) `neighbour_ratio` on the cleaned frames."""

    name = "blur"
    scope = Scope.SHARED
    operator = SpreadAsGaussian

    def shape(self) -> tuple[int, ...]:
        return (1,)

    def first_guess(self) -> Tensor:
        return self.value_for(self.experiment.design.model.detector.blur_px or 0.0)

    def value_for(self, recorded_px: float) -> Tensor:
        ratio = neighbour_ratio(recorded_px / self.experiment.source.cleaning.binning)
        return torch.tensor([ratio], dtype=torch.float64)

    def project_(self) -> None:
        self.value.clamp_(0, neighbour_ratio(MAX_BLUR_PX))

    def at_lower_bound(self) -> Tensor:
        return self.value <= 0


class BlurStepper(MeasuredStepper):
    max_step = 0.02


class BlurDataset(Dataset):
    correction: Blur

    def saved(self) -> np.ndarray:
        """The sigma, in pixels as recorded."""
        return np.array([sigma_px(float(self.correction.value)) * self.experiment.source.cleaning.binning])

    def loaded(self, stored: np.ndarray) -> Tensor:
        return self.correction.value_for(stored[0])

    def describe(self, result: Reconstruction) -> dict[str, Any]:
        return {"blur_px": float(result.corrections["blur_px"][0])}


KIND = Kind(
    Blur,
    BlurStepper,
    "blur_px",
    BlurDataset,
    has_place=lambda design: design.model.detector.point_spread is None,
    is_required=lambda design: bool(design.model.detector.blur_px),
    is_stated=lambda design: design.model.detector.blur_px is not None,
)
