"""What the residuals point to: how much of them has the shape that each fault would give them.

A fault changes a frame, to first order, by a sum of a few patterns that the model can supply. Regressing the
residuals on those costs a few forward passes over a sample of the frames, far less than a trial does.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ptyrecon.model.curvature import NUDGE
from ptyrecon.model.problem import Problem
from ptyrecon.physics.batch import Batch, SharedValues
from ptyrecon.physics.optics import power
from ptyrecon.train.residuals import residual_weights

SAMPLED_FRAMES = 96
MAX_SAMPLED_PIXELS = 2**20
MOVE_PX = 0.3
DAMPING = 1e-6
# Each frame has its own amount of these faults; the others are alike in all frames.
BY_FRAME = ("flux", "beam_shift", "positions", "varying")
SHARED = {"blur": 1, "modes": 2, "fly_duty": 1, "across": 1}  # with the number of their patterns
TINY = 1e-30


def _both_ways(problem: Problem, shared: SharedValues, batch: Batch, directions: Tensor) -> list[Tensor]:
    """The counts after a small move along (2,) or (frames, 2) directions, and after the opposite one."""
    own = batch.own_values
    moved = [{**own, "positions": own["positions"] + sign * MOVE_PX * directions} for sign in (1, -1)]
    return [problem.modelled_counts(shared, replace(batch, own_values=values)) for values in moved]


def _headings(problem: Problem) -> Tensor:
    """(rows, 2): the direction in which the stage would move, if this were a fly scan."""
    source = problem.experiment.source
    ends_px = source.travel_m(np.array([-0.5, 0.5]), duty=1)[problem.scan.frames] / source.canvas.pixel_m
    return normalize(problem.experiment.on_device(ends_px[:, 1] - ends_px[:, 0]))


def _refocused(probe: Tensor) -> list[Tensor]:
    """The (modes, y, x) spectrum with a little more of each aberration of the second order."""
    y, x = torch.meshgrid(
        *(torch.fft.fftfreq(side).to(probe.real) for side in probe.shape[1:]), indexing="ij"
    )
    light = power(probe).sum(0)
    spread = (light * (y**2 + x**2)).sum() / light.sum()
    return [probe * torch.exp(1j * NUDGE * shape / spread) for shape in (y * y, y * x, x * x)]


def _patterns(
    problem: Problem, shared: SharedValues, batch: Batch, modelled: Tensor, headings: Tensor
) -> dict[str, list[Tensor]]:
    """By fault; each is (frames, y, x)."""
    moved = [_both_ways(problem, shared, batch, axis) for axis in torch.eye(2).to(modelled)]
    smears = [first + second - 2 * modelled for first, second in moved]
    along_path = sum(_both_ways(problem, shared, batch, headings[batch.rows])) - 2 * modelled
    # Beside a pixel that is not modelled, the frame counts as level.
    beside = [
        [torch.where(each > 0, each, modelled) for each in (modelled.roll(1, axis), modelled.roll(-1, axis))]
        for axis in (1, 2)
    ]
    refocused = [{**shared, "probe": probe} for probe in _refocused(shared["probe"])]
    return {
        "flux": [modelled],
        "beam_shift": [first - second for first, second in beside],
        "positions": [first - second for first, second in moved],
        "varying": [problem.modelled_counts(values, batch) - modelled for values in refocused],
        "blur": [sum(first + second for first, second in beside) - 4 * modelled],
        "modes": smears,
        "fly_duty": [along_path],
        "across": [sum(smears) - along_path],
    }


def _explained(normal: Tensor, pull: Tensor) -> Tensor:
    """The sum of squares that least squares takes away, from its (..., n, n) JᵀJ and (..., n) Jᵀr."""
    damping = torch.diag_embed(DAMPING * normal.diagonal(0, -2, -1) + TINY)
    return (pull * torch.linalg.solve_ex(normal + damping, pull)[0]).sum(-1)


def _add_batch_(
    sums: Mapping[str, Tensor], problem: Problem, shared: SharedValues, batch: Batch, headings: Tensor
) -> None:
    modelled = problem.modelled_counts(shared, batch)
    measured = problem.fitting_kernel.forward_model.detector.measured(batch, modelled)
    weights = (modelled > 0) * residual_weights(problem, batch, modelled)
    residuals = ((measured - modelled) * weights).double()
    squares = residuals.square()
    sums["squares"].add_(squares.sum())
    sums["by pixel"].add_(residuals.sum(0))
    for name, patterns in _patterns(problem, shared, batch, modelled, headings).items():
        columns = (
            (torch.stack(patterns, 1) * weights[:, None]).flatten(2).double()
        )  # (frames, patterns, pixels)
        normal = columns @ columns.mT
        pull = (columns @ residuals.flatten(1)[..., None])[..., 0]
        if name in SHARED:
            sums[f"{name} normal"].add_(normal.sum(0))
            sums[f"{name} pull"].add_(pull.sum(0))
            continue
        # Noise of the residuals' size would explain this much by chance.
        by_chance = (columns.square() @ squares.flatten(1)[..., None])[..., 0] / (
            normal.diagonal(0, 1, 2) + TINY
        )
        sums[name].add_(_explained(normal, pull).sum() - by_chance.sum())


@torch.inference_mode()
def score_tests(problem: Problem) -> dict[str, float]:
    """On all ranks together. By fault: the share of the squared residuals that it explains beyond chance."""
    training = problem.partition.training
    frame_shape = problem.experiment.setup.frame_shape
    count = min(len(training), SAMPLED_FRAMES, max(16, MAX_SAMPLED_PIXELS // problem.scan.good.numel()))
    shapes: dict[str, tuple[int, ...]] = {"by pixel": frame_shape}
    shapes |= dict.fromkeys(("squares", *BY_FRAME), ())
    for name, size in SHARED.items():
        shapes |= {f"{name} normal": (size, size), f"{name} pull": (size,)}
    buffer = problem.ranks.buffer(shapes, torch.float64)
    sums = {name: buffer[name] for name in shapes}
    shared = problem.model.shared_values()
    headings = _headings(problem)
    for batch in problem.sampled_batches(count):
        _add_batch_(sums, problem, shared, batch, headings)
    problem.ranks.sum_(buffer.flat)

    explained = {name: sums[name] for name in BY_FRAME}
    explained |= {name: _explained(sums[f"{name} normal"], sums[f"{name} pull"]) for name in SHARED}
    # Travel smears the probe along the path alone.
    explained["fly_duty"] = explained["fly_duty"] - explained.pop("across")
    explained["background"] = (sums["by pixel"].square().sum() - sums["squares"]) / count
    return {name: max(0.0, float(value / (sums["squares"] + TINY))) for name, value in explained.items()}
