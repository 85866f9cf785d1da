"""A fit's losses at the pixels that it has held out."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ptyrecon.analysis.gain import Losses
from ptyrecon.model.problem import Problem
from ptyrecon.physics.noise import DEVIANCE_FLOOR_COUNTS

ZONES = 16


def _zones(problem: Problem) -> Tensor:
    """(y * x,): each pixel's zone, by its angle. The near field has one."""
    frame_shape = problem.experiment.setup.frame_shape
    radii = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, frame_shape), indexing="ij"))
    zones = (ZONES * radii / radii.max()).astype(int).clip(max=ZONES - 1) * (not problem.experiment.is_near)
    return torch.from_numpy(zones.ravel()).to(problem.device)


def _deviances(expected: Tensor, counts: Tensor, floor: float) -> Tensor:
    expected = expected + floor
    counts = counts + floor
    return 2 * (expected - counts + counts * (counts / expected).log())


def _as_losses(sums: Tensor, unfitted_zones: set[int], frames: np.ndarray) -> Losses:
    """Rounded, so that they are short as text."""
    return [
        [] if zone in unfitted_zones else [float(f"{loss:.5g}") for loss in by_frame]
        for zone, by_frame in enumerate(sums.cpu().numpy()[frames].T)
    ]


@torch.inference_mode()
def _by_row_and_zone(problem: Problem) -> tuple[Tensor, Tensor]:
    """The Poisson deviances of the model, and of the mean frame, which knows nothing of the object."""
    scan = problem.scan
    assert scan.held_out_pixels is not None
    detector = problem.model.forward_model.detector
    shared = problem.model.shared_values()
    mean_frame = problem.experiment.on_device(scan.mean_frame)
    floor = DEVIANCE_FLOOR_COUNTS * scan.count_size
    zones = _zones(problem)
    of_model = problem.experiment.zeros(len(scan.frames), ZONES)
    of_mean = torch.zeros_like(of_model)
    for batch in problem.batches(problem.partition.fitted_lanes):
        _, is_recorded = scan.recorded(batch.rows, problem.dtype)
        is_held_out = 1 - scan.held_out_pixels.is_fitted(batch.rows)
        judged = replace(batch, is_recorded=is_held_out if is_recorded is None else is_held_out * is_recorded)
        for part, modelled in problem.kernel.expected_counts(shared, judged):
            blank = detector.masked_(mean_frame.expand_as(modelled).clone(), part)
            for sums, expected in ((of_model, modelled), (of_mean, blank)):
                deviances = _deviances(expected, detector.measured(part, expected), floor).flatten(1)
                sums[part.rows] = sums[part.rows].index_add_(1, zones, deviances)
    return of_model, of_mean


def held_out_by_frame(problem: Problem) -> np.ndarray:
    """On all ranks together: (all frames,), of the model."""
    of_model, _ = _by_row_and_zone(problem)
    losses = np.zeros(problem.experiment.num_frames)
    losses[problem.scan.frames] = of_model.sum(1).cpu().numpy()
    return problem.ranks.summed(losses)


def held_out_losses(problem: Problem) -> tuple[Losses, Losses]:
    """Of a trial, whose one rank holds all frames: the model's, and the mean frame's."""
    scan = problem.scan
    zones = _zones(problem)
    of_model, of_mean = _by_row_and_zone(problem)
    unfitted_zones: set[int] = set()
    if (is_fitted := problem.fitting_kernel.setup.good) is not None:
        is_unfitted = scan.good.to(problem.device) & (is_fitted == 0)
        unfitted_zones = set(zones[is_unfitted.flatten()].tolist()) - {0}
    training = problem.partition.training
    return _as_losses(of_model, unfitted_zones, training), _as_losses(of_mean, set(), training)
