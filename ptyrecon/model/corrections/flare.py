"""In Fourier ptychography, each LED's own stray light: an even haze over its dark-field image."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ptyrecon.model.correction import Correction
from ptyrecon.model.corrections.background import AddBackground
from ptyrecon.model.kind import Kind
from ptyrecon.model.microscopy import first_levels
from ptyrecon.model.stepper import ALL_FRAMES, Stepper
from ptyrecon.model.unknown import Scope

# Of the bright field. In a brighter image, a haze cannot be told from a specimen of less contrast.
MAX_DARK_FIELD_SHARE = 0.2


class Flare(Correction):
    """The value is each frame's counts a pixel, beyond the background."""

    name = "flare"
    scope = Scope.FRAME
    refined_with = "background"
    operator = AddBackground

    def shape(self) -> tuple[int, ...]:
        return ()

    @cached_property
    def most_counts(self) -> Tensor:
        """(all frames,), on the host."""
        scan = self.experiment.scan
        levels, bright = first_levels(self.experiment)
        return torch.from_numpy(scan.totals / int(scan.good.sum()) * (levels < MAX_DARK_FIELD_SHARE * bright))

    def first_guess(self) -> Tensor:
        """What the specimen scatters has dark spots, and a haze has none."""
        dim_counts = self.experiment.scan.dim_counts
        assert dim_counts is not None
        return torch.from_numpy(np.minimum(dim_counts - dim_counts.min(), self.most_counts.numpy()))

    def project_(self) -> None:
        self.value.clamp_(min=0).clamp_(max=self.most_counts.to(self.value))


class FlareStepper(Stepper):
    has_curvature = True

    def precondition(
        self, gradient: Tensor, curvature: Tensor | None = None, frames: Tensor | slice = ALL_FRAMES
    ) -> Tensor:
        assert curvature is not None
        return gradient / curvature.clamp(min=torch.finfo(curvature.dtype).tiny)


KIND = Kind(
    Flare,
    FlareStepper,
    "flare",
    is_required=lambda design: design.geometry.propagation == "fourier" and design.refines("background"),
)
