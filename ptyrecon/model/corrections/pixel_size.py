"""An object pixel that is off along both axes, because a distance, an angle or the energy is."""

from typing import Any

import numpy as np
from torch import Tensor

from ptyrecon.io.result import Reconstruction
from ptyrecon.model.kind import Kind
from ptyrecon.model.stretch import Stretch, StretchDataset


class PixelSize(Stretch):
    name = "pixel_size"
    axes = (1, 1)

    def offer_(self, values: dict[str, Tensor], frames: Tensor | None = None) -> None:
        """Counted in larger pixels, a wave spreads less between two slices, and walks less far."""
        if self.experiment.setup.slices == 1:
            return
        if frames is None:
            values["thickness"] = values.get("thickness", 0) - 2 * self.value
        elif "tilt" in values:  # which that shorter gap has cut twice
            values["tilt"] = values["tilt"] * self.value.exp()


class PixelSizeDataset(StretchDataset):
    def saved(self) -> np.ndarray:
        """True over stated, with what an earlier result has found."""
        start = self.experiment.start
        earlier = start.corrections.get("pixel_scale", 1.0) if start else 1.0
        return earlier * np.exp(super().saved(), dtype=float)

    def describe(self, result: Reconstruction) -> dict[str, Any]:
        return {"pixel_scale": float(result.corrections["pixel_scale"][0])}


KIND = Kind(
    PixelSize,
    saved_as="pixel_scale",
    dataset=PixelSizeDataset,
    wait_epochs=1,
    not_in_near_field="the pixel's size is refined only in the far field. Remove pixel_size.",
)
