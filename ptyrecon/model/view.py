"""What a rank's kernel reads of the object, and how its gradient gets back to the pixels' owners."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ptyrecon.cluster.boxes import Box
from ptyrecon.model.objects import Object


class View:
    """The transmission on a box that holds a rank's windows, whoever owns its pixels.

    Its methods run on all ranks together. Of an object that is not split, it is the whole.
    """

    def __init__(self, specimen: Object, box: Box) -> None:
        self.box = box
        self.is_split = specimen.territory.is_split
        self._object = specimen
        self._halo = specimen.territory.halo_for(box)
        (self.transmission,) = self._halo.fetched(specimen.transmission())  # (slices, y, x)
        self._origin = (
            {"origin": torch.tensor(box[:2], device=specimen.value.device)} if self.is_split else {}
        )

    def for_kernel(self) -> dict[str, Tensor]:
        return {"object": self.transmission, **self._origin}

    def for_kernel_of(self, owned: Tensor) -> dict[str, Tensor]:
        """The same for another transmission on the territory."""
        return {"object": self._halo.fetched(owned)[0], **self._origin}

    def refresh_(self) -> None:
        """Follow the owners' changes, in the same memory."""
        if self.is_split:
            self._halo.fetch_([self._object.transmission()], [self.transmission])
        else:
            self.transmission.copy_(self._object.transmission())

    def take_over_(self, other: "View") -> None:
        """Become a later view of the same box, in the same memory. The neighbours' boxes may have moved."""
        self._halo = other._halo
        self.transmission.copy_(other.transmission)

    def pull_back_(self, by_transmission: Tensor) -> None:
        """Turn what a kernel has summed over this rank's windows into a gradient by the unknown."""
        self._object.pull_back_(by_transmission, self.transmission)

    def sum_for(self, owned: Tensor) -> Tensor:
        """Where this rank's frames add up their share of a (..., y, x) image that the owners are to get."""
        return owned.new_zeros(*owned.shape[:-2], *self.box.shape) if self.is_split else owned

    def deposit_(self, shares: Sequence[Tensor], owned: Sequence[Tensor]) -> None:
        """Add such sums to the owners' images. Without a split that is the all-reduce's work."""
        if self.is_split:
            self._halo.deposit_(shares, owned)
