"""A detector that spreads each count by a given array."""

import torch
from torch import Tensor

from ptyrecon.design.schema import DesignValues
from ptyrecon.model.correction import Correction
from ptyrecon.model.kind import Kind
from ptyrecon.model.unknown import Scope
from ptyrecon.physics.operator import Chunk, Operator, Place
from ptyrecon.physics.point_spread import spread


class SpreadAsGiven(Operator):
    place = Place.BEAM
    reads = ("point_spread",)

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        return spread(signal, chunk.values["point_spread"]).abs()


class PointSpread(Correction):
    """The value is the design's (y, x) array. It is never refined."""

    name = "point_spread"
    scope = Scope.SHARED
    operator = SpreadAsGiven

    def shape(self) -> tuple[int, ...]:
        return tuple(self.first_guess().shape)

    def first_guess(self) -> Tensor:
        return torch.tensor(self.experiment.source.point_spread)


def _is_given(design: DesignValues) -> bool:
    return design.model.detector.point_spread is not None


KIND = Kind(
    PointSpread, saved_as="point_spread", has_place=_is_given, is_required=_is_given, is_stated=_is_given
)
