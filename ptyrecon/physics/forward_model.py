"""The order in which the operators act."""

from collections.abc import Sequence

from ptyrecon.physics.detector import Detector
from ptyrecon.physics.operator import Operator, Place, Setup
from ptyrecon.physics.propagation import FarField, FreeSpace, Illuminate, NearField, Transmit


class ForwardModel:
    """`to_detector` turns the probe's spectrum into waves there, and `detector` those into counts."""

    def __init__(self, setup: Setup, corrections: Sequence[type[Operator]] = ()) -> None:
        """Corrections may share an operator, which then acts once."""

        def at(place: Place) -> list[Operator]:
            return [operator(setup) for operator in dict.fromkeys(corrections) if operator.place is place]

        self.setup = setup
        self.illuminate = Illuminate(setup)
        self.free_space = FreeSpace(setup)
        self.to_detector = [*at(Place.PROBE), self.illuminate, *at(Place.ENTRANCE), Transmit(setup, 0)]
        for index in range(1, setup.slices):
            self.to_detector += [self.free_space, *at(Place.GAP), Transmit(setup, index)]
        near = setup.near_rad
        self.to_detector += [*at(Place.EXIT), FarField(setup) if near is None else NearField(setup, near)]
        self.detector = Detector(setup, [*at(Place.BEAM), *at(Place.DETECTOR)])
