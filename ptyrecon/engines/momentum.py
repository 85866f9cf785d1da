"""Nesterov's momentum, which the object and the probe both have."""

import torch
from torch import Tensor

MOMENTUM = 0.8


def nesterov_(unknown: Tensor, velocity: Tensor, step: Tensor, momentum: float) -> None:
    torch.add(step, velocity, alpha=momentum, out=velocity)
    unknown.sub_(step).sub_(velocity, alpha=momentum)
