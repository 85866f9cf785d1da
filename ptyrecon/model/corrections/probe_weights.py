"""Each frame's weights on the basis of a probe that varies."""

from typing import Any

import numpy as np

from ptyrecon.io.result import Reconstruction
from ptyrecon.model.correction import Correction
from ptyrecon.model.corrections.probe_basis import VariationDataset, start_basis_, varies
from ptyrecon.model.kind import Kind
from ptyrecon.model.stepper import MeasuredStepper
from ptyrecon.model.unknown import Scope


class ProbeWeights(Correction):
    """The value is each frame's real weight on each basis probe."""

    name = "probe_weights"
    scope = Scope.FRAME
    refined_with = "probe"

    def shape(self) -> tuple[int, ...]:
        return (self.experiment.design.model.probe.varying,)


class WeightStepper(MeasuredStepper):
    share = 0.7
    max_step = 0.2

    def measure_curvature(self) -> None:
        if not self.correction.value.any():
            start_basis_(self.problem)
        super().measure_curvature()

    def recenter_(self) -> None:
        """The basis does it."""


class WeightDataset(VariationDataset):
    def describe(self, result: Reconstruction) -> dict[str, Any]:
        weights = result.corrections["probe_weights"][result.used]
        return {"probe_variation": np.sqrt(np.square(weights).mean(0)).tolist()}


KIND = Kind(
    ProbeWeights,
    WeightStepper,
    "probe_weights",
    WeightDataset,
    wait_epochs=2,
    has_place=varies,
    is_required=varies,
)
