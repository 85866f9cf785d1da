"""The exchange between neighbours: each pixel has one owner, and others may want a copy of it."""

from collections.abc import Iterator, Sequence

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

    def __init__(self, plan: HaloPlan, ranks: Ranks) -> None:
        self.box = plan.wanted
        self._plan = plan
        self._ranks = ranks
        # The indices of what is lent in the own box, of what is borrowed in the wanted one, and of the rest.
        self._lent = {peer: box.inside(plan.own) for peer, box in plan.lent.items()}
        self._borrowed = {peer: box.inside(plan.wanted) for peer, box in plan.borrowed.items()}
        self._kept = [(plan.kept.inside(plan.own), plan.kept.inside(plan.wanted))] * bool(plan.kept.area_px)

    def fetched(self, *owned: Tensor) -> list[Tensor]:
        """The images on the wanted box. They are not to be changed, as they may be the very same."""
        is_same = self.box == self._plan.own
        if is_same and self._ranks.world_size == 1:
            return list(owned)
        copies = [each if is_same else each.new_empty(*each.shape[:-2], *self.box.shape) for each in owned]
        self.fetch_(owned, copies)
        return copies

    def fetch_(self, owned: Sequence[Tensor], copies: Sequence[Tensor]) -> None:
        """Fill images on the wanted box from their owners' images."""
        for in_own, in_wanted in self._kept:
            for image, copy in zip(owned, copies, strict=True):
                copy[in_wanted] = image[in_own]
        for part, values in self._swap(_parts(owned, self._lent), _parts(copies, self._borrowed), owned[0]):
            part.copy_(values)

    def deposit_(self, shares: Sequence[Tensor], owned: Sequence[Tensor]) -> None:
        """The transpose of `fetch_`: add all ranks' images on their wanted boxes to the owners' images."""
        for in_own, in_wanted in self._kept:
            for share, image in zip(shares, owned, strict=True):
                image[in_own].add_(share[in_wanted])
        for part, values in self._swap(_parts(shares, self._borrowed), _parts(owned, self._lent), owned[0]):
            part.add_(values)

    def _swap(self, leaving: Parts, arriving: Parts, like: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """One message to each neighbour, and one from each. Gives each arriving part with its values."""
        sizes = {peer: sum(part.numel() for part in parts) for peer, parts in arriving.items()}
        for peer, message in self._ranks.swap(leaving, sizes, like.dtype.to_real()).items():
            yield from pieces(message, arriving[peer])
