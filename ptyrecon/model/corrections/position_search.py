"""Finds frames that lie too far from their places for a gradient to lead them there.

A frame that fits clearly worse than the others is tried on a grid of places. So is each line of a raster, as
a whole, since its frames hold each other in a wrong place.
"""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ptyrecon.model.problem import Problem

# Below this spread of the positions' errors, no frame can be lost.
MIN_SPREAD_PX = 0.5
REACH_SPREADS = 3.5
MIN_REACH_PX = 4.0
GRID_RADIUS = 6  # in steps
SUSPECT_RATIO = 1.25  # of a frame's misfit over the median
MAX_SUSPECT_SHARE = 0.15
MIN_GAIN = 0.03
# Of the misfit, for a place one spread away from the expected one. It chooses among a crystal's equal places.
DISTANCE_COST = 0.01
NEIGHBOURS_IN_TIME = 15


def _misfits(problem: Problem, rows: Tensor, changes_px: Tensor | None = None) -> Tensor:
    """(rows,), each with its frame moved by so much."""
    batch = problem.batch(rows)
    if changes_px is not None:
        corners, shifts_px = problem.model.located(problem.experiment.own_frames[rows], changes_px)
        batch = replace(batch, corners=corners, own_values={**batch.own_values, "positions": shifts_px})
    misfits = []
    for part, expected in problem.kernel.expected_counts(problem.model.shared_values(), batch):
        measured = problem.model.forward_model.detector.measured(part, expected)
        counts = measured.sum((1, 2)) + problem.scan.count_size
        misfits.append((expected.sqrt_() - measured.sqrt_()).square_().sum((1, 2)) / counts)
    return torch.cat(misfits) if misfits else problem.experiment.zeros(0)


def _all_misfits(problem: Problem) -> Tensor:
    """(all frames,)."""
    misfits = problem.experiment.zeros(problem.experiment.num_frames)
    rounds = (problem.partition.fitted_lanes, problem.partition.held_out_rounds())
    for rows in (rows for each in rounds for rows in problem.own_rows(each, problem.rounds_per_poll)):
        misfits[problem.experiment.own_frames[rows]] = _misfits(problem, rows)
    return problem.ranks.sum_(misfits)


def _drift_px(moves_px: Tensor) -> Tensor:
    """(all frames, 2): the running median in time."""
    frames = torch.arange(len(moves_px), device=moves_px.device)
    around = torch.arange(-NEIGHBOURS_IN_TIME, NEIGHBOURS_IN_TIME + 1, device=moves_px.device)
    return moves_px[(frames[:, None] + around).clamp(0, len(frames) - 1)].median(1).values


def search_lost_frames_(problem: Problem, moves_px: Tensor) -> None:
    """On all ranks together. `moves_px` is the (all frames, 2) unknown of the positions."""
    experiment = problem.experiment
    training = experiment.training_frames
    expected_px = _drift_px(moves_px)
    spread_px = float((moves_px - expected_px)[training].square().mean().sqrt())
    if not spread_px > MIN_SPREAD_PX:
        return
    misfits = _all_misfits(problem)
    limit = max(SUSPECT_RATIO * misfits[training].median(), misfits[training].quantile(1 - MAX_SUSPECT_SHARE))
    steps = torch.arange(-GRID_RADIUS, GRID_RADIUS + 1).to(moves_px)
    grid = torch.cartesian_prod(steps, steps)
    grid_px = grid[grid.norm(dim=1) <= GRID_RADIUS] * max(MIN_REACH_PX, REACH_SPREADS * spread_px) / GRID_RADIUS

    def cost(offsets_px: Tensor) -> Tensor:
        return 1 + DISTANCE_COST * offsets_px.square().sum(-1) / spread_px**2

    changes_px = torch.zeros_like(moves_px)
    for row in (misfits[experiment.own_frames] > limit).nonzero():
        frame = experiment.own_frames[row[0]]
        present_px = moves_px[frame] - expected_px[frame]
        tried = _misfits(problem, row.repeat(len(grid_px)), grid_px - present_px) * cost(grid_px)
        if tried.min() < (1 - MIN_GAIN) * misfits[frame] * cost(present_px):
            changes_px[frame] = grid_px[tried.argmin()] - present_px
    moves_px += problem.ranks.sum_(changes_px)
