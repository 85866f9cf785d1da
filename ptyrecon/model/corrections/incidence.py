"""A surface that reflects the beam. Its angle shows in how far the pixel is drawn out along x."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from ptyrecon.io.result import Reconstruction
from ptyrecon.model.experiment import Experiment
from ptyrecon.model.kind import Kind
from ptyrecon.model.stretch import Stretch, StretchDataset
from ptyrecon.physics.detector_grid import DetectorGrid


class Incidence(Stretch):
    name = "incidence"
    axes = (0, 1)

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        self._stated_rad = experiment.source.optics.incidence_rad or 0.0
        grid = experiment.setup.detector_grid
        assert grid
        # The detector's grid follows the angle, so it is saved and taken back together with that.
        self._grid = grid.tensors() if experiment.design.refines(self.name) else []
        for index, tensor in enumerate(self._grid):
            self.register_buffer(f"grid_{index}", tensor)

    @property
    def angle_rad(self) -> float:
        cosine = math.cos(self._stated_rad) * math.exp(-self.value)
        return math.copysign(math.acos(min(1, cosine)), self._stated_rad)

    def offer_(self, values: dict[str, Tensor], frames: Tensor | None = None) -> None:
        """It acts through the positions and the detector's grid."""

    def project_(self) -> None:
        if not (self._grid or self.value):
            return
        self.value.clamp_(min=math.log(math.cos(self._stated_rad)))  # which is normal incidence
        grid = DetectorGrid.of(self.experiment.source.optics.at_incidence(self.angle_rad))
        assert grid and self.experiment.setup.detector_grid
        for tensor, moved in zip(self.experiment.setup.detector_grid.tensors(), grid.tensors(), strict=True):
            tensor.copy_(moved)


class IncidenceDataset(StretchDataset):
    correction: Incidence

    def saved(self) -> np.ndarray:
        return np.array([self.correction.angle_rad])

    def describe(self, result: Reconstruction) -> dict[str, Any]:
        return {"incidence_deg": math.degrees(result.corrections["incidence_rad"][0])}


KIND = Kind(
    Incidence,
    saved_as="incidence_rad",
    dataset=IncidenceDataset,
    wait_epochs=1,
    is_in_scan=lambda source: source.optics.incidence_rad is not None,
    if_not_in_scan="the scan is not in reflection. Add geometry.incidence, or remove incidence.",
)
