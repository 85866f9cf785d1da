"""Divides a tilt series so that every step has the same whole scans on any number of ranks.

Projecting a volume costs as much as many frames do, so a step takes all frames of a scan at once. The scans,
in the order of their angles, form sectors. A step takes one scan from each, and a rank owns some sectors.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ptyrecon.partition.lanes import Partition, even_bounds
from ptyrecon.physics.randomness import Stream, generator

STEPS_PER_EPOCH = 8
MIN_SECTORS = 4


def sectors_for(scans: int) -> int:
    """Also the most ranks that can share them."""
    return min(scans, max(MIN_SECTORS, math.ceil(scans / STEPS_PER_EPOCH)))


def scans_by_rank(scans: int, sectors: int, world_size: int) -> list[range]:
    edges = even_bounds(scans, sectors)[even_bounds(sectors, world_size)]
    return [range(start, stop) for start, stop in pairwise(edges.tolist())]


@dataclass(frozen=True)
class Sectors(Partition):
    """A round holds whole scans. A sector has as many lanes as its largest scan has frames."""

    @classmethod
    def of_scans(cls, frames: np.ndarray, sectors: int, world_size: int, seed: int) -> "Sectors":
        """`frames` is how many each scan has. They are numbered in that order."""
        first_frames = frames.cumsum() - frames
        by_sector = np.split(np.arange(len(frames)), even_bounds(len(frames), sectors)[1:-1])
        tables = [np.full((len(by_sector[0]), frames[scans].max()), -1) for scans in by_sector]
        for table, scans in zip(tables, by_sector, strict=True):
            for row, scan in enumerate(scans):
                table[row, : frames[scan]] = first_frames[scan] + np.arange(frames[scan])
        lanes = np.hstack(tables)
        first_lanes = np.cumsum([0, *(table.shape[1] for table in tables)])
        return cls(
            lanes=lanes,
            held_out_lanes=lanes[:0],
            lanes_by_rank=np.split(
                np.arange(lanes.shape[1]), first_lanes[even_bounds(sectors, world_size)[1:-1]]
            ),
            seed=seed,
            frames_per_epoch=int(frames.sum()),
        )

    def epoch_rounds(self, epoch: int) -> np.ndarray:
        """The rounds stay whole, so that the angles of each are evenly spread."""
        return generator(self.seed, Stream.ORDER, epoch).permutation(self.lanes)
