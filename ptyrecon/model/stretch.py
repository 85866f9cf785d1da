"""An object pixel that is not as the geometry says.

The frames cannot tell that from a scan of the wrong scale. Here the recorded positions are the ones believed.
"""

from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ptyrecon.io.result import Reconstruction
from ptyrecon.model.correction import Correction
from ptyrecon.model.dataset import Dataset
from ptyrecon.model.unknown import Scope


class Stretch(Correction):
    """The value is the (1,) logarithm of the true pixel over the canvas's."""

    scope = Scope.SHARED
    axes: ClassVar[tuple[int, int]]  # 1 for those of y and x along which that is so

    def shape(self) -> tuple[int, ...]:
        return (1,)

    @cached_property
    def centre_m(self) -> np.ndarray:
        """(2,): the point of the scan that stays on its pixel."""
        return self.experiment.source.positions_m.mean(0)

    @cached_property
    def _offsets_px(self) -> Tensor:
        """(all frames, 2): the recorded positions from there, along its axes."""
        experiment = self.experiment
        offsets_px = (experiment.source.positions_m - self.centre_m) / experiment.canvas.pixel_m
        return experiment.on_device(offsets_px * self.axes)

    def moves_px(self, frames: Tensor) -> Tensor:
        return self._offsets_px[frames] * (-self.value).expm1()


class StretchDataset(Dataset):
    correction: Stretch

    def loaded(self, stored: np.ndarray) -> Tensor:
        """The canvas of a run that starts from an earlier one already has that one's pixel."""
        return torch.zeros(1, dtype=torch.float64)

    def amend(self, result: Reconstruction) -> Reconstruction:
        scales = np.exp(np.multiply(float(self.correction.value), self.correction.axes))
        centre_m = self.correction.centre_m
        recorded_m = self.experiment.source.input_positions_m
        height_m, width_m = (scales * result.pixel_m).tolist()
        top_m, left_m = (centre_m + scales * (result.origin_m - centre_m)).tolist()
        return replace(
            result,
            pixel_m=(height_m, width_m),
            origin_m=(top_m, left_m),
            positions_m=recorded_m + scales * (result.positions_m - recorded_m),
        )
