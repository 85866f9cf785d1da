"""Divides a scan so that each rank holds only its share, yet every step is the same on any number of ranks.

The training frames form as many compact lanes as the global batch has frames. A step takes one frame
from each lane, and a rank owns a compact group of lanes.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from ptyrecon.design.schema import DesignValues
from ptyrecon.physics.randomness import Stream, generator

# Fewer would suit ranks better, but the faults of a small scan are then found less surely.
AUTO_STEPS_PER_EPOCH = 72
MIN_AUTO_BATCH = 2


def even_bounds(items: int, parts: int) -> np.ndarray:
    """(parts + 1,) edges of consecutive parts that differ by one item at most, larger ones first."""
    edges = np.arange(parts + 1)
    return edges * (items // parts) + np.minimum(edges, items % parts)


def bisected(frames: np.ndarray, positions_m: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
    """Split frames into compact groups of the given sizes, halving across the longer side each time."""
    if len(sizes) == 1 or len(frames) == 0:
        return [frames] * len(sizes)
    points = positions_m[frames]
    longer = int(np.ptp(points, axis=0).argmax())
    ordered = frames[np.lexsort((points[:, 1 - longer], points[:, longer]))]
    first, second = np.split(sizes, [len(sizes) // 2])
    cut = first.sum()
    return bisected(ordered[:cut], positions_m, first) + bisected(ordered[cut:], positions_m, second)


def _auto_batch_size(num_training: int) -> int:
    return max(MIN_AUTO_BATCH, round(num_training / AUTO_STEPS_PER_EPOCH))


def global_batch_size(design: DesignValues, num_training: int, world_size: int) -> int:
    if design.batch_size is None:
        wanted = _auto_batch_size(num_training)
    else:
        wanted = design.batch_size * (world_size if design.const_local_batch else 1)
    return min(wanted, num_training)


def _beside_nearest(held_out: np.ndarray, lanes: np.ndarray, positions_m: np.ndarray) -> np.ndarray:
    """A table like `lanes`, with each held-out frame in the lane of the nearest training frame."""
    if not len(held_out):
        return lanes[:0]
    rounds, columns = np.nonzero(lanes >= 0)
    _, nearest = scipy.spatial.KDTree(positions_m[lanes[rounds, columns]]).query(positions_m[held_out])
    by_lane = columns[nearest].argsort(kind="stable")
    chosen = columns[nearest][by_lane]
    rows = np.arange(len(chosen)) - np.searchsorted(chosen, chosen)
    table = np.full((rows.max() + 1, lanes.shape[1]), -1)
    table[rows, chosen] = held_out[by_lane]
    return table


def _dealt(lanes: np.ndarray, positions_m: np.ndarray, world_size: int) -> list[np.ndarray]:
    """Each rank's lanes, ascending."""
    is_frame = (lanes >= 0)[..., None]
    centres_m = (positions_m[lanes] * is_frame).sum(0) / is_frame.sum(0)
    sizes = np.diff(even_bounds(len(centres_m), world_size))
    return [np.sort(own) for own in bisected(np.arange(len(centres_m)), centres_m, sizes)]


@dataclass(frozen=True)
class Partition:
    lanes: np.ndarray  # (rounds, lanes) frame indices; a shorter lane ends in -1
    held_out_lanes: np.ndarray  # the same, of the held-out frames that lie among them
    lanes_by_rank: list[np.ndarray]
    seed: int
    frames_per_epoch: int
    left_out: tuple[int, ...] = ()  # frames that keep their owner, but are never used
    turns: int = 1  # steps into which each round is cut, so that the batch is smaller

    @classmethod
    def of(
        cls,
        design: DesignValues,
        positions_m: np.ndarray,
        world_size: int,
        validation_fraction: float | None = None,
    ) -> "Partition":
        num_frames = len(positions_m)
        share = design.validation_fraction if validation_fraction is None else validation_fraction
        num_held_out = min(math.ceil(round(share * num_frames, 6)), num_frames - 1)
        shuffled = generator(design.seed, Stream.HELD_OUT).permutation(num_frames)
        held_out = np.sort(shuffled[:num_held_out])
        training = np.sort(shuffled[num_held_out:])

        num_lanes = global_batch_size(design, len(training), world_size)
        # The longer lanes are spread evenly, so that no rank or corner of the scan has them all.
        sizes = np.diff(np.arange(num_lanes + 1) * len(training) // num_lanes)
        lanes = np.full((sizes.max(), num_lanes), -1)
        for lane, frames in enumerate(bisected(training, positions_m, sizes)):
            lanes[: len(frames), lane] = np.sort(frames)
        frames_per_epoch = min(design.frames_per_epoch or len(training), len(training))
        return cls(
            lanes=lanes,
            held_out_lanes=_beside_nearest(held_out, lanes, positions_m),
            lanes_by_rank=_dealt(lanes, positions_m, world_size),
            seed=design.seed,
            frames_per_epoch=frames_per_epoch,
        )

    @property
    def world_size(self) -> int:
        return len(self.lanes_by_rank)

    @cached_property
    def held_out(self) -> np.ndarray:
        """Ascending."""
        return np.sort(self.held_out_lanes[self.held_out_lanes >= 0])

    def without(self, frames: np.ndarray) -> "Partition":
        left = len(np.setdiff1d(self.training, frames))
        return replace(
            self,
            left_out=(*self.left_out, *frames.tolist()),
            frames_per_epoch=min(self.frames_per_epoch, left),
        )

    def in_turns(self) -> "Partition":
        """With about the automatic batch, which suits a fit's start. Every frame keeps its owner."""
        wanted = _auto_batch_size(len(self.training))
        return replace(self, turns=max(1, round(self.lanes.shape[1] / wanted)))

    def _used(self, frames: np.ndarray) -> np.ndarray:
        return np.where(np.isin(frames, self.left_out), -1, frames)

    @cached_property
    def fitted_lanes(self) -> np.ndarray:
        return self._used(self.lanes)

    @property
    def global_batch_size(self) -> int:
        return math.ceil(self.lanes.shape[1] / self.turns)

    @property
    def local_batch_size(self) -> int:
        return math.ceil(self.global_batch_size / self.world_size)

    @cached_property
    def steps_per_epoch(self) -> int:
        return self._rounds_per_epoch if self.turns == 1 else len(self.epoch_rounds(0))

    @cached_property
    def _rounds_per_epoch(self) -> int:
        lengths = (self.fitted_lanes >= 0).sum(0)
        taken = (lengths > np.arange(len(self.lanes))[:, None]).sum(1).cumsum()
        return int(np.searchsorted(taken, self.frames_per_epoch)) + 1

    @cached_property
    def training(self) -> np.ndarray:
        return np.sort(self.fitted_lanes[self.fitted_lanes >= 0])

    def own(self, rounds: np.ndarray, rank: int) -> np.ndarray:
        """A rank's columns of a (rounds, lanes) table."""
        return rounds[:, self.lanes_by_rank[rank]]

    def held_out_rounds(self) -> np.ndarray:
        """The held-out frames as a (rounds, lanes) table, padded with -1."""
        return self._used(self.held_out_lanes)

    def frames_of(self, rank: int) -> np.ndarray:
        """The frames that a rank holds, ascending."""
        frames = self.own(self._all_rounds, rank)
        return np.sort(frames[frames >= 0])

    @cached_property
    def _all_rounds(self) -> np.ndarray:
        return np.concatenate([self.lanes, self.held_out_lanes])

    def epoch_rounds(self, epoch: int) -> np.ndarray:
        """(steps, lanes): the frame that each lane gives to each step of an epoch, or -1."""
        random = generator(self.seed, Stream.ORDER, epoch)
        keys = np.where(self.fitted_lanes >= 0, random.random(self.lanes.shape), np.inf)
        rounds = np.take_along_axis(self.fitted_lanes, keys.argsort(0), 0)[: self._rounds_per_epoch]
        surplus = np.count_nonzero(rounds >= 0) - self.frames_per_epoch
        rounds[-1, random.permutation(np.flatnonzero(rounds[-1] >= 0))[:surplus]] = -1
        is_due = np.arange(rounds.shape[1]) % self.turns == np.arange(self.turns)[:, None]  # (turns, lanes)
        steps = np.where(is_due, rounds[:, None], -1).reshape(-1, rounds.shape[1])
        return steps[(steps >= 0).any(1)]
