"""The detector's point spread: a Gaussian whose width can be refined, or a given array."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptyrecon.design.model_keys import MAX_BLUR_PX
from ptyrecon.design.schema import DesignValues
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.auto_scaled import AutoScaledCorrection
from ptyrecon.model.correction import Correction
from ptyrecon.model.unknown import Scope
from ptyrecon.physics.operator import Chunk, Operator, Place
from ptyrecon.physics.point_spread import gaussian_taps, neighbour_ratio, sigma_px, spread


class SpreadAsGaussian(Operator):
    place = Place.BEAM
    reads = ("blur",)

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        taps = gaussian_taps(chunk.values["blur"])
        return spread(signal, taps.outer(taps)).abs()  # the FFT's rounding can leave a dark pixel below zero


class SpreadAsGiven(Operator):
    place = Place.BEAM
    reads = ("point_spread",)

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return spread(signal, chunk.values["point_spread"]).abs()


class Blur(AutoScaledCorrection):
    """The value is the Gaussian's (1,) `neighbour_ratio` on the cleaned frames."""

    name = "blur"
    scope = Scope.SHARED
    operator = SpreadAsGaussian
    dataset = "blur_px"
    step_share = 0.5
    max_step = 0.02

    def shape(self) -> tuple[int, ...]:
        return (1,)

    @classmethod
    def suits(cls, design: DesignValues) -> bool:
        return design.model.detector.point_spread is None

    @classmethod
    def is_stated_by(cls, design: DesignValues) -> bool:
        return bool(design.model.detector.blur_px)

    @classmethod
    def is_overruled_by(cls, design: DesignValues) -> bool:
        return design.model.detector.blur_px is not None and cls.is_held_by(design)

    def first_guess(self) -> Tensor:
        return self.loaded(np.array([self.experiment.design.model.detector.blur_px or 0.0]))

    def project_(self) -> None:
        self.value.clamp_(0, neighbour_ratio(MAX_BLUR_PX))

    def at_lower_bound(self) -> Tensor:
        return self.value <= 0

    def saved(self) -> np.ndarray:
        """The sigma, in pixels as recorded."""
        return np.array([sigma_px(float(self.value)) * self.experiment.source.cleaning.binning])

    def loaded(self, stored: np.ndarray) -> Tensor:
        ratio = neighbour_ratio(stored[0] / self.experiment.source.cleaning.binning)
        return torch.tensor([ratio], dtype=torch.float64)

    @classmethod
    def describe(cls, result: Reconstruction) -> dict[str, Any]:
        return {"blur_px": float(result.corrections["blur_px"][0])}


class PointSpread(Correction):
    """The value is the design's (y, x) array. It is never refined."""

    name = "point_spread"
    scope = Scope.SHARED
    operator = SpreadAsGiven
    dataset = "point_spread"

    def shape(self) -> tuple[int, ...]:
        return tuple(self.first_guess().shape)

    @classmethod
    def is_stated_by(cls, design: DesignValues) -> bool:
        return design.model.detector.point_spread is not None

    suits = is_stated_by
    is_overruled_by = is_stated_by

    def first_guess(self) -> Tensor:
        return torch.tensor(self.experiment.source.point_spread)
