"""The one real array that a step sends between the ranks."""

import math
from copy import copy
from itertools import accumulate

import torch
from torch import Tensor


def aligned(size: int) -> int:
    """An array's room. A complex view must start at an even index, and vector loads like more."""
    return size + -size % 4


class FlatBuffer:
    """Named real arrays that are views of one contiguous tensor, so that one all-reduce sums them all."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], dtype: torch.dtype, device: torch.device) -> None:
        sizes = [math.prod(shape) for shape in shapes.values()]
        starts = list(accumulate(map(aligned, sizes), initial=0))
        self._starts = starts
        self.flat = torch.zeros(starts[-1], dtype=dtype, device=device)
        self._views = {
            name: self.flat[start : start + size].view(shape)
            for (name, shape), start, size in zip(shapes.items(), starts, sizes, strict=False)
        }

    def before(self, name: str) -> "FlatBuffer":
        """The arrays that precede this one, in the same memory."""
        names = list(self._views)
        part = copy(self)
        part.flat = self.flat[: self._starts[names.index(name)]]
        part._views = {each: self._views[each] for each in names[: names.index(name)]}
        return part

    def __getitem__(self, name: str) -> Tensor:
        return self._views[name]

    def arrays(self) -> list[Tensor]:
        return list(self._views.values())
