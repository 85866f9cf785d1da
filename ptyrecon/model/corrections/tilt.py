"""A specimen that leans against the beam, evenly or as a bent crystal does."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptyrecon.design.schema import DesignValues
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.correction import Correction, JointMove
from ptyrecon.model.corrections.slice_lean import straighten_slices_
from ptyrecon.model.problem import Problem
from ptyrecon.model.unknown import Scope


class Tilt(Correction):
    """The value is each frame's (y, x) walk across a gap of the stated width, in pixels, for `FreeSpace`.

    Slices that are shifted against each other fit the frames as well, so it has no gradient to follow.
    """

    name = "tilt"
    scope = Scope.FRAME
    dataset = "tilt_rad"
    has_gradient = False
    wait_epochs = 1

    def shape(self) -> tuple[int, ...]:
        return (2,)

    @classmethod
    def suits(cls, design: DesignValues) -> bool:
        return design.model.object.slices > 1

    @classmethod
    def is_stated_by(cls, design: DesignValues) -> bool:
        return cls.suits(design) and design.model.object.tilt_rad is not None

    @classmethod
    def is_overruled_by(cls, design: DesignValues) -> bool:
        return cls.is_stated_by(design) and cls.is_held_by(design)

    @cached_property
    def _px_per_rad(self) -> np.ndarray:
        """(2,)."""
        return self.experiment.design.model.object.slice_spacing_m / np.array(self.experiment.canvas.pixel_m)

    def first_guess(self) -> Tensor:
        stated_rad = self.experiment.design.model.object.tilt_rad or (0.0, 0.0)
        return super().first_guess() + torch.from_numpy(self._px_per_rad * stated_rad)

    def moves_px(self, frames: Tensor) -> Tensor:
        """The first slice lies half a gap deep. What all frames walk until there only moves the image."""
        return (self.value[frames] - self.value.mean(0)) / 2

    def move_with_object_(self, problem: Problem, move: JointMove) -> None:
        self.value += straighten_slices_(problem, move.step_scale) / self._gap_factor(problem)

    @staticmethod
    def _gap_factor(problem: Problem) -> Tensor | float:
        """By how much a refined thickness or pixel has lengthened the walk."""
        values = {name: each.value for name, each in problem.model.corrections.items()}
        return torch.as_tensor(values.get("thickness", 0.0) - values.get("pixel_size", 0.0)).exp()

    def saved(self) -> np.ndarray:
        return super().saved() / self._px_per_rad

    def loaded(self, stored: np.ndarray) -> Tensor:
        return super().loaded(stored * self._px_per_rad)

    @classmethod
    def describe(cls, result: Reconstruction) -> dict[str, Any]:
        tilts_mrad = 1e3 * result.corrections["tilt_rad"][result.used]
        return {"tilt_mrad": tilts_mrad.mean(0).tolist(), "bend_mrad": np.ptp(tilts_mrad, axis=0).tolist()}
