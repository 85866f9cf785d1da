"""What the engines improve. Every unknown is one real tensor, so nothing complex reaches a collective."""

from collections.abc import Collection
from enum import Enum
from typing import ClassVar

import torch
from torch import Tensor, nn


class Scope(Enum):
    SHARED = "one value for the whole scan, whose gradient is summed over the ranks"
    FRAME = "a value for each frame, which only that frame's rank changes within an epoch"
    OBJECT = "an image under the scan, of which each rank holds its territory"


class Stateful(nn.Module):
    """Its buffers go into checkpoints, and are taken back when an epoch blows up."""

    # Those of which a rank holds only its own pixels. Each is (y, x), or real-split (slices, y, x, 2).
    on_territory: ClassVar[tuple[str, ...]] = ()


class Unknown(Stateful):
    name: ClassVar[str]  # as `train_conf.refine` has it
    scope: ClassVar[Scope]
    refined_with: ClassVar[str | None] = None  # another's name, if `refine` does not list its own

    value: Tensor

    def __init__(self, value: Tensor) -> None:
        super().__init__()
        self.register_buffer("value", value)

    @classmethod
    def is_among(cls, refine: Collection[str]) -> bool:
        return (cls.refined_with or cls.name) in refine

    def project_(self) -> None:
        """Return to the allowed values after a step."""

    def at_lower_bound(self) -> Tensor | None:
        """Like `value`: true where it cannot fall further. None if it has no such bound."""
        return None

    def fix_gauge_(self, change: Tensor, fitted_frames: Tensor) -> None:
        """Remove from a change of `value` what the object could make up for, which the frames cannot tell."""


class RealSplitUnknown(Unknown):
    """A complex unknown. Its `value` has a last axis of 2, for the real and the imaginary part."""

    def __init__(self, start: Tensor) -> None:
        super().__init__(torch.view_as_real(start.contiguous()).clone())

    @property
    def as_complex(self) -> Tensor:
        """A view of the same memory."""
        return torch.view_as_complex(self.value)


def dot(first: Tensor, second: Tensor) -> float:
    """Of two real tensors, summed in float64."""
    return float((first.double() * second).sum())
