"""What a rank's kernel reads of the object, and how its gradient gets back to the pixels' owners."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ptyrecon.cluster.boxes import Box
from ptyrecon.model.objects import Object

# A GPU records its steps anew whenever the view moves to other memory.
ROOM_PX = 4


class View:
    """The transmission on a rank's territory, and under its windows wherever they reach beyond that.

    Its methods run on all ranks together. Of an object that is not split, it is the whole.
    """

    def __init__(self, specimen: Object, under_windows: Box, earlier: Box | None = None) -> None:
        """It keeps an `earlier` box if that still serves, and else leaves room for the windows to move on."""
        territory = specimen.territory
        self.box = territory.own.hull(under_windows)
        if earlier:
            fits = earlier.hull(self.box) == earlier
            self.box = earlier if fits else self.box.widened(ROOM_PX, within=territory.canvas)
        self.is_split = territory.is_split
        self._object = specimen
        self._own = territory.own.inside(self.box)
        self._halo = territory.halo_for(under_windows, frame=self.box)
        self._origin = (
            {"origin": torch.tensor(self.box[:2], device=specimen.value.device)} if self.is_split else {}
        )
        self.transmission = self._copy_of(specimen.transmission())  # (slices, y, x)

    def _copy_of(self, owned: Tensor) -> Tensor:
        if not self.is_split:
            return owned
        copy = self.zeros_like(owned)
        copy[self._own] = owned
        self._halo.borrow_([owned], [copy])
        return copy

    def zeros_like(self, owned: Tensor) -> Tensor:
        """A (..., y, x) image on the view, from one on the territory."""
        return owned.new_zeros(*owned.shape[:-2], *self.box.shape)

    def own_part(self, image: Tensor) -> Tensor:
        """The territory's pixels of a (..., y, x) image on the view, in the same memory."""
        return image[self._own]

    def for_kernel(self, owned: Tensor | None = None) -> dict[str, Tensor]:
        """`owned` is a transmission on the territory, to be read in place of the object's."""
        return {"object": self.transmission if owned is None else self._copy_of(owned), **self._origin}

    def refresh_(self, is_own_part_fresh: bool = False) -> None:
        """Follow the owners' changes, in the same memory."""
        own = self.own_part(self.transmission)
        if not is_own_part_fresh:
            own.copy_(self._object.transmission())
        if self.is_split:
            self._halo.borrow_([own], [self.transmission])

    def take_over_(self, other: "View") -> None:
        """Become a later view of the same box, in the same memory. The windows may have moved within it."""
        self._halo = other._halo
        self.transmission.copy_(other.transmission)

    def pull_back_(self, by_transmission: Tensor) -> None:
        """Turn what a kernel has summed over this rank's windows into a gradient by the unknown."""
        self._object.pull_back_(by_transmission, self.transmission)

    def deposit_(self, sums: Sequence[Tensor]) -> None:
        """Of images on the view: each pixel's owner gets all ranks' sums, and the others are left with zero.

        Without a split, summing them is the all-reduce's work.
        """
        if self.is_split:
            self._halo.give_back_(sums, [self.own_part(each) for each in sums])
