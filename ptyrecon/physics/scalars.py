"""Constants for the kernel's inner loop."""

from functools import cache

import torch
from torch import Tensor


@cache
def scalar(value: complex, dtype: torch.dtype) -> Tensor:
    """A Python number is converted anew by every operation, which is a few percent of a CPU's kernel time.

    A host tensor with no axes combines with tensors on any device.
    """
    return torch.tensor(value, dtype=dtype)
