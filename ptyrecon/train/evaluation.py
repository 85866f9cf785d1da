"""Forward passes that judge the model, merged exactly across the ranks."""

from dataclasses import dataclass

import numpy as np
import torch

from ptyrecon.model.problem import Problem
from ptyrecon.physics.batch import Gradients
from ptyrecon.physics.comparisons import Figures, FitCounts
from ptyrecon.physics.noise import deviance


@dataclass(frozen=True)
class Goodness:
    deviance_per_pixel: float
    misfit: float


def evaluate(problem: Problem, rounds: np.ndarray, may_stop: bool = True) -> Goodness:
    """The fit to a (rounds, lanes) table of frames."""
    batches = (
        problem.batches(rounds)
        if may_stop
        else map(problem.batch, problem.own_rows(rounds, problem.rounds_per_batch))
    )
    own = problem.kernel.run(problem.model.shared_values(), batches, FitCounts(deviance), Gradients())
    figures = Figures(*problem.ranks.sum_(own.clone()).cpu())
    return Goodness(
        deviance_per_pixel=float(figures.loss) / _good_pixels(problem, rounds),
        misfit=float(figures.amplitude_error) / (float(figures.counts) or 1),
    )


def validate(problem: Problem) -> dict[str, float]:
    """The held-out frames' figures, by their keys in the summary; none if there are no such frames."""
    rounds = problem.partition.held_out_rounds()
    if not (rounds >= 0).any():
        return {}
    goodness = evaluate(problem, rounds)
    return {"val_loss": goodness.deviance_per_pixel, "val_misfit": goodness.misfit}


def blank_deviance_per_pixel(problem: Problem, rounds: np.ndarray) -> float:
    """The deviance of a few rounds of frames from the mean frame, which knows nothing of the object."""
    batch = problem.batch(torch.cat(problem.own_rows(rounds)))
    detector = problem.model.forward_model.detector
    blank = problem.experiment.on_device(problem.scan.mean_frame).expand_as(batch.counts).clone()
    own, _ = deviance(blank, detector.measured(batch, detector.masked_(blank, batch)))
    return float(problem.ranks.sum_(own.double())) / _good_pixels(problem, rounds)


def _good_pixels(problem: Problem, rounds: np.ndarray) -> int:
    return problem.scan.good_px(rounds[rounds >= 0])
