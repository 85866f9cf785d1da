"""Where the object lives. Kernels, collectives and results reach it only through here."""

from typing import NamedTuple

import torch
from torch import Tensor

from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.model.objects import Object


class WholeObject(NamedTuple):
    """Copies on the host, each (slices, y, x)."""

    transmission: Tensor
    phase_rad: Tensor


class ObjectStore:
    """Every rank holds the whole object, so its gradient travels in the one flat all-reduce."""

    def __init__(self, held: Object, ranks: Ranks) -> None:
        self.held = held  # what this rank updates
        self._ranks = ranks

    def read(self) -> Tensor:
        """The (slices, y, x) transmission that this rank's windows lie on."""
        return self.held.transmission()

    def accumulate_(self, by_transmission: Tensor, transmission: Tensor) -> None:
        """Turn what a kernel has summed over this rank's windows into a gradient by the unknown."""
        self.held.pull_back_(by_transmission, transmission)

    def exchange(self, sums: FlatBuffer) -> None:
        """All-reduce a step's sums, the object's among them."""
        self._ranks.all_reduce(sums)

    def gather(self) -> WholeObject:
        transmission = self.held.transmission().to(torch.device("cpu"), copy=True)
        return WholeObject(transmission, self.held.phase_rad().to(torch.device("cpu"), copy=True))
