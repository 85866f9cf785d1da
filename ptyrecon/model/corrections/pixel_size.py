"""An object pixel that is not as the geometry says, because a distance, an angle or the energy is off.

The frames cannot tell that from a scan of the wrong scale. Here the recorded positions are the ones believed.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptyrecon.io.result import Reconstruction
from ptyrecon.model.correction import Correction
from ptyrecon.model.dataset import Dataset
from ptyrecon.model.kind import Kind
from ptyrecon.model.unknown import Scope


class PixelSize(Correction):
    """The value is the (1,) logarithm of the true pixel over the canvas's."""

    name = "pixel_size"
    scope = Scope.SHARED

    def shape(self) -> tuple[int, ...]:
        return (1,)

    @cached_property
    def centre_m(self) -> np.ndarray:
        """(2,): the point of the scan that stays on its pixel."""
        return self.experiment.source.positions_m.mean(0)

    @cached_property
    def _offsets_px(self) -> Tensor:
        """(all frames, 2): the recorded positions from there."""
        experiment = self.experiment
        return experiment.on_device(
            (experiment.source.positions_m - self.centre_m) / experiment.canvas.pixel_m
        )

    def offer_(self, values: dict[str, Tensor], frames: Tensor | None = None) -> None:
        """Counted in larger pixels, a wave spreads less between two slices, and walks less far."""
        if self.experiment.setup.slices == 1:
            return
        if frames is None:
            values["thickness"] = values.get("thickness", 0) - 2 * self.value
        elif "tilt" in values:  # which that shorter gap has cut twice
            values["tilt"] = values["tilt"] * self.value.exp()

    def moves_px(self, frames: Tensor) -> Tensor:
        return self._offsets_px[frames] * (-self.value).expm1()


class PixelSizeDataset(Dataset):
    correction: PixelSize

    def saved(self) -> np.ndarray:
        """True over stated. The canvas of a run that starts from an earlier one already has that one's."""
        start = self.experiment.start
        earlier = start.corrections.get("pixel_scale", 1.0) if start else 1.0
        return earlier * np.exp(super().saved(), dtype=float)

    def loaded(self, stored: np.ndarray) -> Tensor:
        return torch.zeros(1, dtype=torch.float64)

    def amend(self, result: Reconstruction) -> Reconstruction:
        scale = math.exp(self.correction.value)
        centre_m = self.correction.centre_m
        recorded_m = self.experiment.source.input_positions_m
        height_m, width_m = result.pixel_m
        top_m, left_m = (centre_m + scale * (result.origin_m - centre_m)).tolist()
        return replace(
            result,
            pixel_m=(scale * height_m, scale * width_m),
            origin_m=(top_m, left_m),
            positions_m=recorded_m + scale * (result.positions_m - recorded_m),
        )

    def describe(self, result: Reconstruction) -> dict[str, Any]:
        return {"pixel_scale": float(result.corrections["pixel_scale"][0])}


KIND = Kind(
    PixelSize,
    saved_as="pixel_scale",
    dataset=PixelSizeDataset,
    wait_epochs=1,
    not_in_near_field="the pixel's size is refined only in the far field. Remove pixel_size.",
)
