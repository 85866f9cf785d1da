"""How much light the scan puts where, which sets the curvature of the loss for each unknown.

Every rank knows all positions, so these are convolutions that need no communication.
"""

import math

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from ptyrecon.design.stages import Stage
from ptyrecon.model.background import Anchor
from ptyrecon.model.objects import PotentialObject
from ptyrecon.model.problem import Problem
from ptyrecon.model.regularizers import Penalty
from ptyrecon.physics.optics import power

ILLUMINATION_FLOOR = 0.05
# What `true` stands for, at one count on each object pixel. The first two fall with the dose as noise does.
SMOOTH_AT_ONE_COUNT = 1.0
TV_AT_ONE_COUNT = 0.12
DEPTH = 0.02


def _quick_shape(problem: Problem) -> list[int]:
    """The canvas, padded for its FFTs. Every window lies inside it, so the padding changes nothing."""
    return [4 * next_fast_len(math.ceil(size / 4), real=True) for size in problem.model.canvas.shape]


def _visits(problem: Problem, like: Tensor) -> Tensor:
    """The spectrum of a map of the training windows' corners, which sums to 1."""
    shape = _quick_shape(problem)
    corners, _ = problem.located(problem.training_frames)
    visits = like.new_zeros(math.prod(shape))
    visits.index_add_(0, corners[:, 0] * shape[1] + corners[:, 1], like.new_ones(len(corners)))
    return torch.fft.rfft2(visits.view(shape) / len(corners))


def mean_illumination(problem: Problem) -> Tensor:
    """(object y, object x): the probe's intensity, averaged over the training positions."""
    intensity, shape = problem.model.probe.intensity(), _quick_shape(problem)
    height, width = problem.model.canvas.shape
    spectrum = _visits(problem, intensity) * torch.fft.rfft2(intensity, s=shape)
    return torch.fft.irfft2(spectrum, s=shape)[:height, :width].clamp(min=0)


def brightest_beam(problem: Problem) -> Tensor:
    """(y, x): the probe's highest intensity over the slices, as its focus may lie among them."""
    waves = problem.model.probe.waves()
    brightest = power(waves).sum(0)
    for _ in range(problem.model.slices - 1):
        waves = problem.kernel.between_slices.forward(waves)
        brightest = torch.maximum(brightest, power(waves).sum(0))
    return brightest


def mean_window(problem: Problem, image: Tensor) -> Tensor:
    """(y, x): the average of the training frames' windows on an (object y, object x) image."""
    (height, width), shape = problem.model.canvas.window, _quick_shape(problem)
    spectrum = _visits(problem, image).conj() * torch.fft.rfft2(image, s=shape)
    return torch.fft.irfft2(spectrum, s=shape)[:height, :width].clamp(min=0)


def seen_by_probe(problem: Problem, images: Tensor) -> Tensor:
    """(all frames, images): each (object y, object x) image, summed under each frame's probe intensity."""
    shape = _quick_shape(problem)
    kernel = torch.fft.rfft2(problem.model.probe.intensity(), s=shape).conj()
    corners, _ = problem.located(torch.arange(len(problem.model.recorded_m), device=problem.device))
    seen = torch.fft.irfft2(torch.fft.rfft2(images, s=shape) * kernel, s=shape)
    return seen[:, corners[:, 0], corners[:, 1]].T


def floored(light: Tensor) -> Tensor:
    return light + ILLUMINATION_FLOOR * light.max()


def transmitted_share(problem: Problem, light: Tensor) -> Tensor:
    return (power(problem.model.object.transmission()).prod(0) * light).sum() / light.sum()


def dimming(problem: Problem, transmitted: Tensor) -> Tensor:
    """The factor on the object's curvature. A slice dims the effect of its exponent, but not of its value."""
    model = problem.model
    return transmitted if isinstance(model.object, PotentialObject) else transmitted ** (1 - 1 / model.slices)


def anchor_of(stage: Stage, problem: Problem) -> Anchor | None:
    if "background" not in stage.refine:
        return None
    return Anchor(problem.scan, problem.model.probe.split, problem.optics.near_distance_m is not None)


def penalty_of(stage: Stage, problem: Problem) -> Penalty:
    """The stage's regularisers. A weight for `true` depends on the scan alone."""
    weights = stage.regularize
    if not weights.is_used or "object" not in stage.refine:
        return Penalty()
    counts = problem.scan.counts_per_frame * len(problem.partition.training)
    dose = max(1.0, counts / problem.model.canvas.scanned_area_px(problem.model.recorded_m))
    automatic = {
        "smooth": SMOOTH_AT_ONE_COUNT / dose**0.75,
        "tv": TV_AT_ONE_COUNT / dose**0.5,
        "depth": DEPTH,
    }
    return Penalty(**{name: automatic[name] if given is True else float(given) for name, given in weights})
