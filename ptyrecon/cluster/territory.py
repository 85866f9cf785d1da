"""The part of the canvas that a rank owns, and the ways to work on images that are split so.

An object that is not split is the territory of a group of one, so the same code serves both.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from ptyrecon.cluster.boxes import EMPTY_BOX, Box, widened
from ptyrecon.cluster.halo import Halo, HaloPlan
from ptyrecon.cluster.meeting import RankFailure
from ptyrecon.cluster.ranks import Ranks

# A whole image passes through rank 0 in bands of so many pixels.
BAND_PX = 2**19
Bands = Iterator[tuple[tuple, np.ndarray]]  # each with its index in the whole image


class Territory:
    """Its methods run on all ranks together. Images are (..., y, x), on this rank's `own` box."""

    def __init__(self, owned: np.ndarray, ranks: Ranks) -> None:
        """The (ranks, 4) boxes tile the canvas."""
        self.own = Box(*owned[ranks.rank].tolist())
        self.canvas = Box(0, 0, *owned[:, 2:].max(0).tolist())
        self.is_split = len(owned) > 1
        self._owned = owned
        self._ranks = ranks
        self._surroundings: dict[int, Halo] = {}

    @classmethod
    def whole(cls, shape: tuple[int, int], device: torch.device) -> "Territory":
        return cls(np.array([Box.of_shape(shape)]), Ranks(device))

    def in_blocks(self, block_px: int) -> "Territory":
        """The same on a coarser grid. The borders between ranks must lie between blocks."""
        return Territory(-(-self._owned // block_px), self._ranks)

    def pixels(self, like: Tensor) -> tuple[Tensor, Tensor]:
        """The canvas's indices of the own rows, and of the own columns."""
        top, left, bottom, right = self.own
        return torch.arange(top, bottom).to(like), torch.arange(left, right).to(like)

    # Reductions over the whole canvas, from those over the own box

    def total(self, own: Tensor) -> Tensor:
        if not self.is_split:
            return own
        total = own.clone(memory_format=torch.contiguous_format)
        self._ranks.sum_(torch.view_as_real(total) if total.is_complex() else total)
        return total

    def largest(self, own: Tensor) -> Tensor:
        return self._ranks.from_each(own).amax(0) if self.is_split else own

    def least(self, own: Tensor) -> Tensor:
        return -self.largest(-own)

    def anywhere(self, condition: Tensor | bool) -> bool:
        return bool(self.total(torch.as_tensor(condition, device=self._ranks.device).float()))

    # Pixels of other ranks

    def halo_for(self, wanted: Box, frame: Box | None = None) -> Halo:
        """Each rank names the box that it wants."""
        boxes = np.array([wanted])
        if self.is_split:
            boxes = self._ranks.from_each(torch.tensor(wanted, device=self._ranks.device)).cpu().numpy()
        return self._halo(boxes, frame)

    def surroundings(self, reach_px: int) -> Halo:
        """Each rank's own box, and so many pixels around it as far as the canvas goes."""
        if reach_px not in self._surroundings:
            self._surroundings[reach_px] = self._halo(widened(self._owned, reach_px, self.canvas))
        return self._surroundings[reach_px]

    def filtered(self, operation: Callable[[Tensor], Tensor], image: Tensor, reach_px: int) -> Tensor:
        """The own part of what a local operation makes of the whole image."""
        halo = self.surroundings(reach_px)
        (wider,) = halo.fetched(image)
        return operation(wider)[self.own.inside(halo.box)]

    @contextmanager
    def passing(self, images: Sequence[Tensor]) -> Iterator[list[Bands]]:
        """Whole (planes, y, x) images on their way to rank 0, which takes them in this order, band by band.

        What it leaves is dropped at the end, so the ranks stay in step even if it fails.
        """
        arriving = [self._bands(image) for image in images]
        try:
            yield arriving
        except RankFailure:
            arriving.clear()
            raise
        finally:
            deque(chain(*arriving), maxlen=0)

    def _bands(self, image: Tensor) -> Bands:
        height, width = self.canvas.shape
        rows = max(1, BAND_PX // width)
        wanted = np.array([EMPTY_BOX] * len(self._owned))
        for index, plane in enumerate(image):
            for top in range(0, height, rows):
                wanted[0] = (top, 0, min(top + rows, height), width)
                (band,) = self._halo(wanted).fetched(plane)
                yield np.s_[index, top : top + rows, :], band.cpu().numpy()

    def _halo(self, wanted: np.ndarray, frame: Box | None = None) -> Halo:
        return Halo(HaloPlan(self._owned, wanted, self._ranks.rank), self._ranks, frame)
