"""Forward passes that judge the model, merged exactly across the ranks."""

from dataclasses import dataclass

import numpy as np
import torch

from ptyrecon.model.problem import Problem
from ptyrecon.physics.noise import poisson_deviance


@dataclass(frozen=True)
class Fit:
    deviance_per_pixel: float
    misfit: float


def evaluate(problem: Problem, rounds: np.ndarray, may_stop: bool = True) -> Fit:
    """The fit to a (rounds, lanes) table of frames."""
    model = problem.model
    batches = problem.batches(rounds) if may_stop else map(problem.batch, problem.own_rows(rounds))
    sums = problem.kernel.evaluate(model.object.transmission(), model.probe.value, batches)
    deviance, amplitude_error, counts = problem.ranks.sum_(sums.clone()).tolist()
    return Fit(deviance / _good_pixels(problem, rounds), amplitude_error / (counts or 1))


def blank_deviance_per_pixel(problem: Problem, rounds: np.ndarray) -> float:
    """The deviance of a few rounds of frames from the mean frame, which knows nothing of the object."""
    scan = problem.scan
    counts = problem.kernel.detector.counts(
        scan.counts.select(torch.cat(problem.own_rows(rounds))), problem.dtype
    )
    deviance = poisson_deviance(scan.mean_frame.to(counts), counts).double()
    return float(problem.ranks.sum_(deviance)) / _good_pixels(problem, rounds)


def _good_pixels(problem: Problem, rounds: np.ndarray) -> int:
    return int(np.count_nonzero(rounds >= 0)) * int(problem.scan.good.sum())
