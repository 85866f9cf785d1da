"""A specimen that is thicker or thinner than stated."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptyrecon.design.schema import DesignValues
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.auto_scaled import AutoScaledCorrection
from ptyrecon.model.unknown import Scope

MAX_FACTOR = 3.0


class Thickness(AutoScaledCorrection):
    """The value is the (1,) logarithm of a factor on the stated thickness. `FreeSpace` reads it."""

    name = "thickness"
    scope = Scope.SHARED
    dataset = "thickness_m"
    step_share = 0.5
    max_step = 0.02
    wait_epochs = 2

    def shape(self) -> tuple[int, ...]:
        return (1,)

    @classmethod
    def suits(cls, design: DesignValues) -> bool:
        return design.model.object.slices > 1

    @classmethod
    def is_overruled_by(cls, design: DesignValues) -> bool:
        return cls.is_held_by(design)

    def project_(self) -> None:
        self.value.clamp_(-math.log(MAX_FACTOR), math.log(MAX_FACTOR))

    @property
    def _stated_m(self) -> float:
        return self.experiment.design.model.object.thickness_m or 0.0

    def saved(self) -> np.ndarray:
        return self._stated_m * np.exp(super().saved(), dtype=float)

    def amend(self, result: Reconstruction) -> Reconstruction:
        return replace(result, slice_m=float(self.saved()[0]) / len(result.transmission))

    def loaded(self, stored: np.ndarray) -> Tensor:
        return torch.log(super().loaded(stored) / self._stated_m)

    @classmethod
    def describe(cls, result: Reconstruction) -> dict[str, Any]:
        return {"thickness_m": float(result.corrections["thickness_m"][0])}
