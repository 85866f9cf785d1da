"""One pass of all ranks that gathers the residuals."""

import numpy as np
import torch

from ptyrecon.analysis.residuals import Residuals
from ptyrecon.data.source import ScanSource
from ptyrecon.model.problem import Problem

# Added to the model in a χ²'s denominator, so that one stray count in the dark cannot dominate.
FLOOR_COUNTS = 1.0


@torch.inference_mode()
def gather_residuals(problem: Problem, source: ScanSource) -> Residuals:
    model, scan, training = problem.model, problem.scan, problem.partition.training
    floor, transmission = FLOOR_COUNTS * scan.count_size, model.object.transmission()
    offsets_m = model.recorded_m[training] - model.recorded_m[training].mean(0)
    sample = int(training[np.hypot(*offsets_m.T).argmin()])
    shapes = {"images": (3, *model.canvas.window), "frames": (2, len(model.recorded_m)), "sums": (3,)}
    buffer = problem.ranks.buffer(shapes, torch.float64)
    for batch in problem.batches(problem.partition.fitted_lanes):
        done = 0
        for modelled, counts in problem.kernel.modelled(transmission, model.probe.value, [batch]):
            frames = problem.own_frames[batch.rows[done : (done := done + len(counts))]]
            weights = (modelled + floor).rsqrt_()
            residual = (counts - modelled).mul_(weights)
            squares = residual * residual
            buffer["images"][0] += squares.sum(0)
            buffer["images"][1:] += torch.stack(
                [counts[frames == sample].sum(0), modelled[frames == sample].sum(0)]
            )
            buffer["frames"][:, frames] = torch.stack(
                [squares.sum((1, 2)), weights.square_().mul_(modelled).sum((1, 2))]
            ).double()
            adjacent = (residual[:, 1:] * residual[:, :-1]).sum() + (
                residual[..., 1:] * residual[..., :-1]
            ).sum()
            buffer["sums"].add_(torch.stack([adjacent / 2, modelled.sum(), counts.sum()]))
    problem.ranks.sum_(buffer.flat)
    (squares_by_frame, expected), (adjacent_sum, model_sum, counts_sum) = (
        buffer["frames"].cpu().numpy(),
        buffer["sums"].tolist(),
    )
    by_pixel, measured, modelled_frame = source.as_centred(
        np.where(scan.good, buffer["images"].cpu().numpy(), np.nan)
    )
    by_frame = np.full(len(source.input_positions_m), np.nan)
    by_frame[source.input_indices(training)] = squares_by_frame[training] / (expected[training] + 1e-300)
    blank = (scan.variance / (scan.mean_frame + floor)).sum() / (
        scan.mean_frame / (scan.mean_frame + floor)
    ).sum()
    return Residuals(
        float(squares_by_frame.sum() / (expected.sum() + 1e-300)),
        float(blank),
        float(adjacent_sum / (squares_by_frame.sum() + 1e-300)),
        model_sum / counts_sum,
        by_pixel / len(training),
        by_frame,
        int(source.input_indices(np.array(sample))),
        measured,
        modelled_frame,
    )
