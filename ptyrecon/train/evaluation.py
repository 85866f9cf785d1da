"""Forward passes that judge the model, merged exactly across the ranks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from ptyrecon.engines.problem import Problem
from ptyrecon.physics.noise import poisson_deviance

ROUNDS_PER_EXCHANGE = 8


@dataclass(frozen=True)
class Fit:
    deviance_per_pixel: float
    misfit: float


def evaluate(problem: Problem, rounds: np.ndarray, between: Callable[[], None] = lambda: None) -> Fit:
    """The fit to a (rounds, lanes) table of frames. `between` runs on all ranks after each exchange."""
    ranks, model = problem.ranks, problem.model
    buffer = ranks.buffer({"sums": (3,)}, torch.float64)
    totals = torch.zeros_like(buffer["sums"])
    transmission = model.object.transmission()
    own_rows = problem.scan.rows_by_round(problem.partition.own(rounds, ranks.rank))
    for start in range(0, len(rounds), ROUNDS_PER_EXCHANGE):
        batch = problem.batch(torch.cat(own_rows[start : start + ROUNDS_PER_EXCHANGE]))
        buffer["sums"].copy_(problem.kernel.evaluate(transmission, model.probe.value, batch))
        ranks.exchange(buffer)
        totals += buffer["sums"]
        between()
    deviance, amplitude_error, counts = totals.tolist()
    return Fit(deviance / _good_pixels(problem, rounds), amplitude_error / (counts or 1))


def blank_deviance_per_pixel(problem: Problem, rounds: np.ndarray) -> float:
    """The deviance of a few rounds of frames from the mean frame, which knows nothing of the object."""
    scan, ranks = problem.scan, problem.ranks
    rows = torch.cat(scan.rows_by_round(problem.partition.own(rounds, ranks.rank)))
    counts = problem.kernel.detector.counts(scan.select(rows), problem.dtype)
    deviance = poisson_deviance(scan.mean_frame.to(counts), counts).double()
    return float(ranks.sum_(deviance)) / _good_pixels(problem, rounds)


def _good_pixels(problem: Problem, rounds: np.ndarray) -> int:
    return int(np.count_nonzero(rounds >= 0)) * int(problem.scan.good.sum())
