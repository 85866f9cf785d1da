"""A specimen that leans against the beam, evenly or as a bent crystal does."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptyrecon.design.schema import DesignValues
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.correction import Correction
from ptyrecon.model.dataset import Dataset
from ptyrecon.model.kind import Kind
from ptyrecon.model.unknown import Scope


class Tilt(Correction):
    """The value is each frame's (y, x) walk across a gap of the stated width, in pixels, for `FreeSpace`.

    Slices that are shifted against each other fit the frames as well, so it has no gradient to follow.
    """

    name = "tilt"
    scope = Scope.FRAME

    def shape(self) -> tuple[int, ...]:
        return (2,)

    @cached_property
    def px_per_rad(self) -> np.ndarray:
        """(2,)."""
        return self.experiment.design.model.object.slice_spacing_m / np.array(self.experiment.canvas.pixel_m)

    def first_guess(self) -> Tensor:
        stated_rad = self.experiment.design.model.object.tilt_rad or (0.0, 0.0)
        return super().first_guess() + torch.from_numpy(self.px_per_rad * stated_rad)

    def moves_px(self, frames: Tensor) -> Tensor:
        """The first slice lies half a gap deep. What all frames walk until there only moves the image."""
        return (self.value[frames] - self.value.mean(0)) / 2


class TiltDataset(Dataset):
    correction: Tilt

    def saved(self) -> np.ndarray:
        return super().saved() / self.correction.px_per_rad

    def loaded(self, stored: np.ndarray) -> Tensor:
        return super().loaded(stored * self.correction.px_per_rad)

    def describe(self, result: Reconstruction) -> dict[str, Any]:
        tilts_mrad = 1e3 * result.corrections["tilt_rad"][result.used]
        return {"tilt_mrad": tilts_mrad.mean(0).tolist(), "bend_mrad": np.ptp(tilts_mrad, axis=0).tolist()}


def _has_slices(design: DesignValues) -> bool:
    return design.model.object.slices > 1


def _is_stated(design: DesignValues) -> bool:
    return _has_slices(design) and design.model.object.tilt_rad is not None


KIND = Kind(
    Tilt,
    saved_as="tilt_rad",
    dataset=TiltDataset,
    wait_epochs=1,
    has_place=_has_slices,
    is_required=_is_stated,
    is_stated=_is_stated,
)
