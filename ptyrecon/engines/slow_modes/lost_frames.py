"""Finds frames that lie too far from their places for a gradient to lead them there.

A frame that fits clearly worse than the others is tried on a grid of places. So is each line of a raster, as
a whole, since its frames hold each other in a wrong place.
"""

import math
from dataclasses import replace

import numpy as np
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
# What is alike over so many lines, or without lines over so many frames, is a drift.
DRIFT_LINES = 4
DRIFT_FRAMES = 60
FLYBACK_STEPS = 3
MIN_LINES = 4
MIN_LINE_FRAMES = 4
TRIED_OF_A_LINE = 8
LINE_SHARE = 0.4  # of the errors' variance, from which on whole lines are tried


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


def _drift_px(moves_px: Tensor, frames: int) -> Tensor:
    """(all frames, 2): the running mean over so many frames."""
    smooth_px = ndimage.uniform_filter1d(moves_px.numpy(), frames | 1, axis=0)
    return torch.from_numpy(smooth_px)


def _lines(positions_m: np.ndarray) -> list[np.ndarray]:
    """The frames of each line, if the scan flies back between lines; else none."""
    steps_m = np.hypot(*np.diff(positions_m, axis=0).T)
    starts = 1 + np.flatnonzero(steps_m > FLYBACK_STEPS * np.median(steps_m))
    lines = np.split(np.arange(len(positions_m)), starts)
    return lines if MIN_LINES <= len(lines) <= len(positions_m) / MIN_LINE_FRAMES else []


class _Search:
    """Its methods run on all ranks together, and return (all frames, 2) changes.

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

    def _summed(self, own: Tensor) -> Tensor:
        return torch.from_numpy(self._problem.ranks.summed(own.numpy()))

    def _cost(self, errors_px: Tensor) -> Tensor:
        return 1 + DISTANCE_COST * errors_px.square().sum(-1) / self._spread_px**2

    def _tried(self, frames: Tensor, error_px: Tensor) -> Tensor:
        """(places,): the misfit of this rank's among the frames, at each of the grid's errors."""
        device = self._problem.device
        changes_px = (self._grid_px - error_px).to(device)
        tried = torch.zeros_like(self._grid_px[:, 0])
        for row in torch.isin(self._own_frames, frames).nonzero():
            rows = row.repeat(len(tried)).to(device)
            tried += _misfits(self._problem, self._shared, rows, changes_px).cpu()
        return tried * self._cost(self._grid_px)

    def _change_px(self, tried: Tensor, frames: Tensor, error_px: Tensor) -> Tensor:
        is_better = tried.min() < (1 - MIN_GAIN) * self._misfits[frames].sum() * self._cost(error_px)
        return is_better * (self._grid_px[tried.argmin()] - error_px)

    @staticmethod
    def _suspects(misfits: Tensor) -> Tensor:
        """The worst first."""
        worst = misfits.argsort(descending=True, stable=True)[: math.ceil(MAX_SUSPECT_SHARE * len(misfits))]
        return worst[misfits[worst] > SUSPECT_RATIO * misfits.median()]

    def of_frames(self) -> Tensor:
        """The worst first, and only while that pays: on most scans frames fit poorly for other reasons."""
        changes_px = torch.zeros_like(self._errors_px)
        suspects = self._suspects(self._misfits)
        for frames in suspects.split(FRAMES_PER_ROUND) if len(suspects) else ():
            found_px = torch.zeros_like(changes_px[frames])
            for index in torch.isin(frames, self._own_frames).nonzero():
                frame = frames[index]
                error_px = self._errors_px[frame[0]]
                found_px[index] = self._change_px(self._tried(frame, error_px), frame, error_px)
            changes_px[frames] = self._summed(found_px)
            if not changes_px[frames].any():
                break
        return changes_px

    def of_lines(self, lines: list[Tensor]) -> Tensor:
        changes_px = torch.zeros_like(self._errors_px)
        for index in self._suspects(torch.stack([self._misfits[line].mean() for line in lines])).tolist():
            line = lines[index]
            some = line[:: math.ceil(len(line) / TRIED_OF_A_LINE)]
            error_px = self._errors_px[line].mean(0)
            tried = self._summed(self._tried(some, error_px))
            changes_px[line] = self._change_px(tried, some, error_px)
        return changes_px


def search_lost_frames_(problem: Problem, epoch: int) -> None:
    """On all ranks together."""
    moves_px = problem.model.corrections["positions"].value
    lines = [torch.from_numpy(line) for line in _lines(problem.experiment.source.positions_m)]
    so_far_px = moves_px.cpu()
    drift_frames = DRIFT_LINES * len(moves_px) // len(lines) if lines else DRIFT_FRAMES
    errors_px = so_far_px - _drift_px(so_far_px, drift_frames)
    spread_px = float(errors_px[problem.partition.training].square().mean().sqrt())
    if not spread_px > MIN_SPREAD_PX:
        return
    search = _Search(problem, errors_px, spread_px)
    between_lines_px2 = sum(len(line) * errors_px[line].mean(0).square().sum() for line in lines)
    has_line_offsets = between_lines_px2 > LINE_SHARE * errors_px.square().sum()
    changes_px = search.of_lines(lines) if has_line_offsets and epoch % 2 else search.of_frames()
    moves_px += changes_px.to(moves_px)
