"""Finds frames that lie too far from their places for a gradient to lead them there.

A frame that fits clearly worse than the others is tried on a grid of places.
"""

import math
from dataclasses import replace

import torch
from scipy import ndimage
from torch import Tensor

from ptyrecon.model.problem import Problem
from ptyrecon.physics.batch import SharedValues

# Below this spread of the positions' errors, no frame can be lost.
MIN_SPREAD_PX = 0.5
REACH_SPREADS = 3.5
MIN_REACH_PX = 4.0
GRID_RADIUS = 6  # in steps
SUSPECT_RATIO = 1.15  # of a frame's misfit over the median
MAX_SUSPECT_SHARE = 0.3
MIN_GAIN = 0.03
FRAMES_PER_ROUND = 8
# Of the misfit, for a place one spread away from the expected one. It chooses among a crystal's equal places.
DISTANCE_COST = 0.01
DRIFT_FRAMES = 61  # what is alike over so many is a drift


def _misfits(
    problem: Problem, shared: SharedValues, rows: Tensor, changes_px: Tensor | None = None
) -> Tensor:
    """(rows,), each with its frame moved by so much."""
    batch = problem.batch(rows)
    if changes_px is not None:
        corners, shifts_px = problem.model.located(problem.experiment.own_frames[rows], changes_px)
        batch = replace(batch, corners=corners, own_values={**batch.own_values, "positions": shifts_px})
    misfits = []
    for part, expected in problem.kernel.expected_counts(shared, batch):
        measured = problem.model.forward_model.detector.measured(part, expected)
        counts = measured.sum((1, 2)) + problem.scan.count_size
        misfits.append((expected.sqrt_() - measured.sqrt_()).square_().sum((1, 2)) / counts)
    return torch.cat(misfits) if misfits else problem.experiment.zeros(0)


def _all_misfits(problem: Problem, shared: SharedValues) -> Tensor:
    """(all frames,)."""
    misfits = problem.experiment.zeros(problem.experiment.num_frames)
    rounds = (problem.partition.fitted_lanes, problem.partition.held_out_rounds())
    for rows in (rows for each in rounds for rows in problem.own_rows(each, problem.rounds_per_batch)):
        misfits[problem.experiment.own_frames[rows]] = _misfits(problem, shared, rows)
    return problem.ranks.sum_(misfits)


class _Search:
    """It is made, and runs, on all ranks together.

    Only the frames' misfits are worked out on the device. Its own tensors are on the host.
    """

    def __init__(self, problem: Problem, errors_px: Tensor, spread_px: float) -> None:
        """`errors_px` is (all frames, 2): the moves so far, less their drift."""
        self._problem = problem
        self._errors_px = errors_px
        self._spread_px = spread_px
        steps = torch.arange(-GRID_RADIUS, GRID_RADIUS + 1).to(errors_px)
        grid = torch.cartesian_prod(steps, steps)
        reach_px = max(MIN_REACH_PX, REACH_SPREADS * spread_px)
        self._grid_px = grid[grid.norm(dim=1) <= GRID_RADIUS] * reach_px / GRID_RADIUS  # (places, 2)
        farthest_px = math.ceil(reach_px + float(errors_px.nan_to_num().abs().max())) + 1
        self._shared = problem.model.shared_values_with(problem.model.view(farthest_px).for_kernel())
        self._misfits = _all_misfits(problem, self._shared).cpu()
        self._own_frames = torch.from_numpy(problem.scan.frames)

    def _cost(self, errors_px: Tensor) -> Tensor:
        return 1 + DISTANCE_COST * errors_px.square().sum(-1) / self._spread_px**2

    def _change_px(self, frame: int) -> Tensor:
        """(2,): the move to the grid's best place, if that is clearly better. The frame is this rank's."""
        device = self._problem.device
        error_px = self._errors_px[frame]
        changes_px = self._grid_px - error_px
        rows = (self._own_frames == frame).nonzero()[0].repeat(len(changes_px))
        tried = _misfits(self._problem, self._shared, rows.to(device), changes_px.to(device)).cpu()
        tried *= self._cost(self._grid_px)
        is_better = tried.min() < (1 - MIN_GAIN) * self._misfits[frame] * self._cost(error_px)
        return is_better * changes_px[tried.argmin()]

    def changes_px(self) -> Tensor:
        """(all frames, 2). The worst come first, and only while that pays."""
        misfits = self._misfits
        worst = misfits.argsort(descending=True, stable=True)[: math.ceil(MAX_SUSPECT_SHARE * len(misfits))]
        suspects = worst[misfits[worst] > SUSPECT_RATIO * misfits.median()]
        changes_px = torch.zeros_like(self._errors_px)
        for frames in suspects.split(FRAMES_PER_ROUND) if len(suspects) else ():
            found_px = torch.zeros_like(changes_px[frames])
            for index in torch.isin(frames, self._own_frames).nonzero():
                found_px[index] = self._change_px(int(frames[index]))
            changes_px[frames] = torch.from_numpy(self._problem.ranks.summed(found_px.numpy()))
            if not changes_px[frames].any():
                break
        return changes_px


def search_lost_frames_(problem: Problem) -> None:
    """On all ranks together."""
    moves_px = problem.model.corrections["positions"].value
    so_far_px = moves_px.cpu()
    errors_px = so_far_px - torch.from_numpy(
        ndimage.uniform_filter1d(so_far_px.numpy(), DRIFT_FRAMES, axis=0)
    )
    spread_px = float(errors_px[problem.partition.training].square().mean().sqrt())
    if spread_px > MIN_SPREAD_PX:
        moves_px += _Search(problem, errors_px, spread_px).changes_px().to(moves_px)
