"""What every kernel offers, and what the selector tells it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from ptyrecon.design.stages import Stage
from ptyrecon.physics import windows
from ptyrecon.physics.batch import Batch, Gradients, SharedValues
from ptyrecon.physics.comparisons import Comparison
from ptyrecon.physics.forward_model import ForwardModel
from ptyrecon.physics.optics import Optics

# These corrections reach a kernel only through other values, or through its setup.
INDIRECT = ("pixel_size", "incidence", "read_noise")


def is_plain_asked_for() -> bool:
    return os.environ.get("PTYRECON_KERNEL", "").lower() == "plain"


@dataclass(frozen=True)
class Demands:
    """What a stage asks of a kernel. All of it is known before a frame is read."""

    device_type: str
    dtype: torch.dtype
    window: tuple[int, int]
    is_near: bool
    corrections: frozenset[str]  # that the model has
    keeps_waves: bool  # as the difference map does

    @classmethod
    def of(
        cls,
        stage: Stage,
        *,
        optics: Optics,
        precision: str,
        corrections: Iterable[str],
        device_type: str,
    ) -> "Demands":
        return cls(
            device_type=device_type,
            dtype=getattr(torch, precision),
            window=optics.window,
            is_near=optics.near_distance_m is not None,
            corrections=frozenset(corrections),
            keeps_waves=stage.engine == "dm",
        )


class Kernel(ABC):
    name: ClassVar[str]  # for the user
    gives_by_exponent: ClassVar[bool] = False  # whether it heeds `Gradients.is_by_exponent`

    def __init__(self, forward_model: ForwardModel) -> None:
        self.forward_model = forward_model
        self.setup = forward_model.setup

    @classmethod
    @abstractmethod
    def unsupported(cls, demands: Demands) -> str | None:
        """Why it cannot serve, or None. A fast kernel lists what it knows, so it ignores no new physics."""

    @abstractmethod
    def expected_counts(self, shared: SharedValues, batch: Batch) -> Iterator[tuple[Batch, Tensor]]:
        """Forward only: a few frames at a time, and their (frames, y, x) counts, zero at bad pixels."""

    @abstractmethod
    def run(
        self, shared: SharedValues, batches: Iterable[Batch], comparison: Comparison, gradients: Gradients
    ) -> Tensor:
        """Overwrite `gradients` with those of the comparison's loss, and return its `Figures` in float64."""

    @abstractmethod
    def complete_(self, total: Tensor) -> None:
        """Turn one of `Gradients.running` into the gradient of all runs since it was zero."""

    def locate(
        self, recorded: windows.Windows, frames: Tensor, moves_px: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        return windows.locate(recorded, frames, moves_px)
