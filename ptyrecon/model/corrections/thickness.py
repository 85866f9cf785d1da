"""A specimen that is thicker or thinner than stated."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptyrecon.io.result import Reconstruction
from ptyrecon.model.correction import Correction
from ptyrecon.model.dataset import Dataset
from ptyrecon.model.kind import Kind, always
from ptyrecon.model.stepper import MeasuredStepper
from ptyrecon.model.unknown import Scope

MAX_FACTOR = 3.0


class Thickness(Correction):
    """The value is the (1,) logarithm of a factor on the stated thickness. `FreeSpace` reads it."""

    name = "thickness"
    scope = Scope.SHARED

    def shape(self) -> tuple[int, ...]:
        return (1,)

    def project_(self) -> None:
        self.value.clamp_(-math.log(MAX_FACTOR), math.log(MAX_FACTOR))


class ThicknessStepper(MeasuredStepper):
    max_step = 0.02


class ThicknessDataset(Dataset):
    @property
    def _stated_m(self) -> float:
        return self.experiment.design.model.object.thickness_m or 0.0

    def saved(self) -> np.ndarray:
        return self._stated_m * np.exp(super().saved(), dtype=float)

    def amend(self, result: Reconstruction) -> Reconstruction:
        return replace(result, slice_m=float(self.saved()[0]) / len(result.transmission))

    def loaded(self, stored: np.ndarray) -> Tensor:
        return torch.log(super().loaded(stored) / self._stated_m)

    def describe(self, result: Reconstruction) -> dict[str, Any]:
        return {"thickness_m": float(result.corrections["thickness_m"][0])}


KIND = Kind(
    Thickness,
    ThicknessStepper,
    "thickness_m",
    ThicknessDataset,
    wait_epochs=2,
    has_place=lambda design: design.model.object.slices > 1,
    is_stated=always,
)
