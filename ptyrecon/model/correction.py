"""An unknown beyond object and probe, as the model holds it.

Its other roles are a `Stepper`, which improves it, and a `Dataset`, which saves it. A `Kind` joins the three.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from ptyrecon.model.experiment import Experiment
from ptyrecon.model.unknown import Scope, Unknown
from ptyrecon.physics.operator import Operator


class Correction(Unknown, ABC):
    """Its value is zero where it changes nothing. With `Scope.FRAME`, the value has a row for every frame."""

    operator: ClassVar[type[Operator] | None] = None  # how it enters the forward model

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.initial_value = self.first_guess()  # on the host
        super().__init__(experiment.on_device(self.initial_value))

    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of the shared value, or of one frame's."""

    def first_guess(self) -> Tensor:
        """In float64, on the host."""
        rows = (self.experiment.num_frames,) if self.scope is Scope.FRAME else ()
        return torch.zeros((*rows, *self.shape()), dtype=torch.float64)

    def offer_(self, values: dict[str, Tensor], frames: Tensor | None = None) -> None:
        """Put what the operators read among the shared values, or with `frames` among a batch's own."""
        if (frames is None) == (self.scope is Scope.SHARED):
            values[self.name] = self.value if frames is None else self.value[frames]

    def moves_px(self, frames: Tensor) -> Tensor | None:
        """(frames, 2): by how much it moves their windows over the object, if it does."""
        return None

    @staticmethod
    def beam_only(mean_frame: Tensor, value: Tensor) -> Tensor:
        """The mean frame, which sets the probe's scale, without the counts that this value adds."""
        return mean_frame

    def common_gain(self) -> float:
        """The factor on all intensities that a result leaves to the probe and the object."""
        return 1.0
