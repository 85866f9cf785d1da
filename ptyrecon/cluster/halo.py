"""The exchange between neighbours: each pixel has one owner, and others may want a copy of it."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ptyrecon.cluster.boxes import Box, overlaps
from ptyrecon.cluster.ranks import Ranks

Parts = dict[int, list[Tensor]]  # views into images, by the rank at the other end


def _real_split(image: Tensor) -> Tensor:
    return torch.view_as_real(image) if image.is_complex() else image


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
        plan = self._plan
        arriving = self._parts(copies, plan.wanted, plan.borrowed)
        received = self._swap(self._parts(owned, plan.own, plan.lent), arriving, like=owned[0])
        for image, copy in zip(owned, copies, strict=True):
            if plan.kept.area_px and copy is not image:
                copy[plan.kept.inside(plan.wanted)] = image[plan.kept.inside(plan.own)]
        for part, values in received:
            part.copy_(values)

    def deposit_(self, shares: Sequence[Tensor], owned: Sequence[Tensor]) -> None:
        """The transpose of `fetch_`: add all ranks' images on their wanted boxes to the owners' images."""
        plan = self._plan
        arriving = self._parts(owned, plan.own, plan.lent)
        received = self._swap(self._parts(shares, plan.wanted, plan.borrowed), arriving, like=owned[0])
        for share, image in zip(shares, owned, strict=True):
            if plan.kept.area_px:
                image[plan.kept.inside(plan.own)].add_(share[plan.kept.inside(plan.wanted)])
        for part, values in received:
            part.add_(values)

    @staticmethod
    def _parts(images: Sequence[Tensor], outer: Box, boxes: dict[int, Box]) -> Parts:
        return {
            peer: [_real_split(image[box.inside(outer)]) for image in images] for peer, box in boxes.items()
        }

    def _swap(self, leaving: Parts, arriving: Parts, like: Tensor) -> list[tuple[Tensor, Tensor]]:
        """One message to each neighbour, and one from each. Returns each arriving part with its values."""

        def packed(parts: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            sizes = [math.prod(part.shape) for part in parts]
            message = _real_split(like).new_empty(sum(sizes))
            pieces = zip(message.split(sizes), parts, strict=True)
            return message, [piece.view(part.shape) for piece, part in pieces]

        outgoing = {}
        for peer, parts in leaving.items():
            outgoing[peer], pieces = packed(parts)
            for piece, part in zip(pieces, parts, strict=True):
                piece.copy_(part)
        incoming = {}
        received: list[tuple[Tensor, Tensor]] = []
        for peer, parts in arriving.items():
            incoming[peer], pieces = packed(parts)
            received += zip(parts, pieces, strict=True)
        self._ranks.swap(outgoing, incoming)
        return received
