"""The exchange between neighbours: each pixel has one owner, and others may want a copy of it."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from ptyrecon.cluster.boxes import Box, overlaps
from ptyrecon.cluster.packing import Parts, pieces
from ptyrecon.cluster.ranks import Ranks


def _real_split(image: Tensor) -> Tensor:
    return torch.view_as_real(image) if image.is_complex() else image


def _parts(images: Sequence[Tensor], indices: dict[int, tuple]) -> Parts:
    return {peer: [_real_split(image[index]) for image in images] for peer, index in indices.items()}


class HaloPlan:
    """Who sends what to whom. All ranks make it from the same (ranks, 4) boxes, without a word."""

    def __init__(self, owned: np.ndarray, wanted: np.ndarray, rank: int) -> None:
        self.own = Box(*owned[rank].tolist())
        self.wanted = Box(*wanted[rank].tolist())
        self.kept = self.own.overlap(self.wanted)  # which needs no message
        self.borrowed = {peer: box for peer, box in overlaps(self.wanted, owned) if peer != rank}
        self.lent = {peer: box for peer, box in overlaps(self.own, wanted) if peer != rank}


class Halo:
    """Its methods run on all ranks together. Images are (..., y, x), and travel real-split.

    Several images go to a neighbour in one message, so they must have the same precision.
    """

    def __init__(self, plan: HaloPlan, ranks: Ranks, frame: Box | None = None) -> None:
        """Copies are on the wanted box, or in a `frame` around it. The rest of that is left alone."""
        self.box = frame or plan.wanted
        self._own = plan.own
        self._ranks = ranks
        # The indices of what is lent in the owner's images, of what is borrowed in the copies, and the rest.
        self._lent = {peer: box.inside(plan.own) for peer, box in plan.lent.items()}
        self._borrowed = {peer: box.inside(self.box) for peer, box in plan.borrowed.items()}
        self._kept = (plan.kept.inside(plan.own), plan.kept.inside(self.box)) if plan.kept.area_px else None

    def fetched(self, *owned: Tensor) -> list[Tensor]:
        """Copies of the images. They are not to be changed, as they may be the very same."""
        if self.box == self._own:
            if self._ranks.world_size > 1:
                self.borrow_(owned, owned)
            return list(owned)
        copies = [each.new_empty(*each.shape[:-2], *self.box.shape) for each in owned]
        if self._kept:
            in_own, in_copy = self._kept
            for image, copy in zip(owned, copies, strict=True):
                copy[in_copy] = image[in_own]
        self.borrow_(owned, copies)
        return copies

    def borrow_(self, owned: Sequence[Tensor], copies: Sequence[Tensor]) -> None:
        """Fill those pixels of the copies that other ranks own."""
        for part, values in self._swap(_parts(owned, self._lent), _parts(copies, self._borrowed), owned[0]):
            part.copy_(values)

    def give_back_(self, shares: Sequence[Tensor], owned: Sequence[Tensor]) -> None:
        """The transpose: move what `shares` hold on other ranks' pixels to those ranks, who add it up."""
        leaving = _parts(shares, self._borrowed)
        for part, values in self._swap(leaving, _parts(owned, self._lent), owned[0]):
            part.add_(values)
        for part in chain(*leaving.values()):
            part.zero_()

    def _swap(self, leaving: Parts, arriving: Parts, like: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """One message to each neighbour, and one from each. Gives each arriving part with its values."""
        sizes = {peer: sum(part.numel() for part in parts) for peer, parts in arriving.items()}
        for peer, message in self._ranks.swap(leaving, sizes, like.dtype.to_real()).items():
            yield from pieces(message, arriving[peer])
