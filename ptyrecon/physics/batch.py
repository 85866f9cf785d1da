"""What a kernel takes, and where it writes. Everything is keyed by the name of its unknown."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

# What all frames share. "object" is the complex (slices, object y, object x) transmission, and "probe" is the
# complex (modes, y, x) unitary FFT of the probe. The others are real.
# If the object is only a part of the canvas, "origin" is the (2,) int64 place of its pixel [0, 0].
SharedValues = Mapping[str, Tensor]


@dataclass(frozen=True)
class Batch:
    counts: Tensor  # (frames, y, x) in their stored type; in the far field, zero frequency at [0, 0]
    corners: Tensor  # (frames, 2) int64, the canvas's pixel under each window's pixel [0, 0]
    rows: Tensor  # (frames,) int64, each frame's row in a rank's per-frame arrays
    # Each is (frames, ...). "positions" is always there: what the corners leave over, within ±0.5 pixels.
    own_values: Mapping[str, Tensor]
    is_recorded: Tensor | None = None  # (frames, y, x), 0 where a frame alone has lost a pixel, and else 1

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def moments(self) -> int:
        """Of each exposure, in a fly scan."""
        return self.own_values["travel"].shape[1] if "travel" in self.own_values else 1

    def on_object_of(self, shared: SharedValues) -> "Batch":
        """With its corners counted from that object's first pixel."""
        return replace(self, corners=self.corners - shared["origin"]) if "origin" in shared else self

    def repeated(self, times: int) -> "Batch":
        """A copy with all its frames so many times over."""

        def over(by_frame: Tensor) -> Tensor:
            return torch.cat([by_frame] * times)

        own_values = {name: over(values) for name, values in self.own_values.items()}
        is_recorded = None if self.is_recorded is None else over(self.is_recorded)
        return Batch(over(self.counts), over(self.corners), over(self.rows), own_values, is_recorded)

    def split(self, size: int) -> Iterator["Batch"]:
        """Parts of up to `size` frames. An empty batch has none."""
        if 0 < len(self) <= size:
            yield self
            return
        for start in range(0, len(self), size):
            part = slice(start, start + size)
            own_values = {name: values[part] for name, values in self.own_values.items()}
            is_recorded = None if self.is_recorded is None else self.is_recorded[part]
            yield Batch(self.counts[part], self.corners[part], self.rows[part], own_values, is_recorded)


def curvature_of(name: str) -> str:
    """The key for the loss's second derivative by an unknown, near a good fit."""
    return f"{name} curvature"


@dataclass(frozen=True)
class Gradients:
    """A kernel computes those that have an array here. As in torch, a complex one is dL/dRe + i·dL/dIm."""

    summed: Mapping[str, Tensor] = field(default_factory=dict)  # over the frames; each like its shared value
    by_row: Mapping[str, Tensor] = field(default_factory=dict)  # each (rows, ...); other rows are left alone
    # Those of `summed` that go on adding up, in the kernel's own form, until `Kernel.complete_` ends the sum.
    running: frozenset[str] = frozenset()
    is_by_exponent: bool = False  # whether the object's is to be by the logarithm of its transmission

    def __bool__(self) -> bool:
        return bool(self.summed or self.by_row)

    def __contains__(self, name: str) -> bool:
        return name in self.summed or name in self.by_row

    def get(self, name: str) -> Tensor | None:
        return self.summed.get(name, self.by_row.get(name))

    def overwritten(self) -> dict[str, Tensor]:
        return {name: total for name, total in self.summed.items() if name not in self.running}

    def clear_(self) -> None:
        for total in self.overwritten().values():
            total.zero_()
