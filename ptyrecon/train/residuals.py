"""One pass of all ranks that gathers the residuals."""

import numpy as np
import torch
from torch import Tensor

from ptyrecon.analysis.diagnostics.residuals import Residuals
from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.model.problem import Problem
from ptyrecon.physics.batch import Batch
from ptyrecon.physics.noise import AMPLITUDE_FLOOR_COUNTS
from ptyrecon.train.evaluation import validate

# Added to the model in a χ²'s denominator, so that one stray count in the dark cannot dominate.
FLOOR_COUNTS = 1.0
TINY = 1e-300


def _middle_frame(problem: Problem) -> int:
    training = problem.partition.training
    positions_m = problem.experiment.source.positions_m[training]
    return int(training[np.hypot(*(positions_m - positions_m.mean(0)).T).argmin()])


def residual_weights(problem: Problem, batch: Batch, modelled: Tensor) -> Tensor:
    """(frames, y, x): one over the noise. A pixel that saturates as modelled has no noise, and no weight."""
    weights = (modelled + FLOOR_COUNTS * problem.scan.count_size).rsqrt_()
    level = problem.experiment.setup.saturation
    if level is None:
        return weights
    return weights.masked_fill_((batch.counts.to(modelled.dtype) >= level) & (modelled >= level), 0)


def _summed_over_frames(problem: Problem, sample: int) -> FlatBuffer:
    shapes: dict[str, tuple[int, ...]] = {}
    shapes |= dict.fromkeys(
        ("squares by pixel", "sample measured", "sample modelled"), problem.experiment.setup.frame_shape
    )
    shapes |= dict.fromkeys(("squares by frame", "noise by frame"), (problem.experiment.num_frames,))
    shapes |= dict.fromkeys(
        ("adjacent products", "modelled", "measured", "errors", "all errors", "all measured"), ()
    )
    sums = problem.ranks.buffer(shapes, torch.float64)
    shared = problem.model.shared_values()
    quiet_counts = problem.experiment.source.cleaning.quiet_counts
    is_fitted = None if problem.fitting_kernel is problem.kernel else problem.fitting_kernel.setup.good
    for batch in problem.batches(problem.partition.fitted_lanes):
        for part, modelled in problem.kernel.expected_counts(shared, batch):
            measured = problem.kernel.forward_model.detector.measured(part, modelled)
            # The floor only keeps zeros off the slow path of the CPU's square root.
            errors = (measured + AMPLITUDE_FLOOR_COUNTS).sqrt_().sub_(modelled.sqrt()).square_()
            if is_fitted is not None:
                sums["all errors"].add_(errors.sum())
                sums["all measured"].add_(measured.sum())
                for counts in (modelled, measured, errors):
                    counts.mul_(is_fitted)
            frames = problem.experiment.own_frames[part.rows]
            weights = residual_weights(problem, part, modelled)
            residual = (measured - modelled).mul_(weights)
            squares = residual * residual
            along_y = (residual[:, 1:] * residual[:, :-1]).sum()
            along_x = (residual[..., 1:] * residual[..., :-1]).sum()
            sums["squares by pixel"].add_(squares.sum(0))
            sums["sample measured"].add_(measured[frames == sample].sum(0))
            sums["sample modelled"].add_(modelled[frames == sample].sum(0))
            sums["squares by frame"][frames] = squares.sum((1, 2)).double()
            variances = (modelled - quiet_counts).clamp_(min=0)
            sums["noise by frame"][frames] = weights.square_().mul_(variances).sum((1, 2)).double()
            sums["adjacent products"].add_((along_y + along_x) / 2)
            sums["modelled"].add_(modelled.sum())
            sums["measured"].add_(measured.sum())
            sums["errors"].add_(errors.sum())
    problem.ranks.sum_(sums.flat)
    return sums


@torch.inference_mode()
def gather_residuals(problem: Problem) -> Residuals:
    source = problem.experiment.source
    scan = problem.scan
    training = problem.partition.training
    floor = FLOOR_COUNTS * scan.count_size
    sample = _middle_frame(problem)
    sums = _summed_over_frames(problem, sample)

    def image(name: str) -> np.ndarray:
        return source.as_centred(np.where(scan.good, sums[name].cpu().numpy(), np.nan))

    squares = sums["squares by frame"].cpu().numpy()
    noise = sums["noise by frame"].cpu().numpy()
    by_frame = np.full(len(source.input_positions_m), np.nan)
    by_frame[source.input_indices(training)] = squares[training] / (noise[training] + TINY)
    blank_squares = (scan.variance / (scan.mean_frame + floor)).sum()
    blank_noise = (scan.mean_frame / (scan.mean_frame + floor)).sum()
    return Residuals(
        chi2=float(squares.sum() / (noise.sum() + TINY)),
        blank_chi2=float(blank_squares / blank_noise),
        neighbour_correlation=float(sums["adjacent products"]) / float(squares.sum() + TINY),
        counts_ratio=float(sums["modelled"] / sums["measured"]),
        misfit=float(sums["errors"]) / (float(sums["measured"]) or 1),
        whole_misfit=float(sums["all errors"] / sums["all measured"]) if sums["all measured"] else None,
        by_pixel=image("squares by pixel") / len(training),
        by_frame=by_frame,
        sample_frame=int(source.input_indices(np.array(sample))),
        measured=image("sample measured"),
        modelled=image("sample modelled"),
    )


def figures_beside(residuals: Residuals, problem: Problem) -> dict[str, float]:
    """The final figures, on all ranks."""
    figures = {"misfit": residuals.whole_misfit or residuals.misfit, **validate(problem)}
    if residuals.whole_misfit:
        figures["fitted_misfit"] = residuals.misfit
    return figures | {"chi2": residuals.chi2}
