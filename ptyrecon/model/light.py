"""How much light the scan puts where, which sets the curvature of the loss for each unknown.

Every rank knows all positions, so these are convolutions that need no communication.
"""

import math

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from ptyrecon.model.model import Model
from ptyrecon.model.warping import pixel_grid
from ptyrecon.physics.optics import power

ILLUMINATION_FLOOR = 0.05  # of the brightest pixel


def _quick_shape(model: Model) -> list[int]:
    """The canvas, padded for its FFTs. Every window lies inside it, so the padding changes nothing."""
    return [4 * next_fast_len(math.ceil(size / 4), real=True) for size in model.canvas.shape]


def _visits(model: Model) -> Tensor:
    """The spectrum of a map of the training windows' corners, which sums to 1."""
    height, width = _quick_shape(model)
    corners, _ = model.located(model.experiment.training_frames)
    visits = model.experiment.zeros(height * width)
    visits.index_add_(0, corners[:, 0] * width + corners[:, 1], visits.new_ones(len(corners)))
    return torch.fft.rfft2(visits.view(height, width) / len(corners))


def mean_illumination(model: Model) -> Tensor:
    """(object y, object x): the probe's intensity, averaged over the training positions."""
    shape = _quick_shape(model)
    height, width = model.canvas.shape
    spectrum = _visits(model) * torch.fft.rfft2(model.probe.intensity(), s=shape)
    return torch.fft.irfft2(spectrum, s=shape)[:height, :width].clamp(min=0)


def brightest_beam(model: Model) -> Tensor:
    """(y, x): the probe's highest intensity over the slices, as its focus may lie among them."""
    waves = model.probe.waves()
    brightest = power(waves).sum(0)
    for _ in range(model.slices - 1):
        waves = model.forward_model.free_space.as_stated(waves)
        brightest = torch.maximum(brightest, power(waves).sum(0))
    return brightest


def mean_window(model: Model, image: Tensor) -> Tensor:
    """(y, x): the average of the training frames' windows on an (object y, object x) image."""
    shape = _quick_shape(model)
    height, width = model.canvas.window
    spectrum = _visits(model).conj() * torch.fft.rfft2(image, s=shape)
    return torch.fft.irfft2(spectrum, s=shape)[:height, :width].clamp(min=0)


def seen_by_probe(model: Model, images: Tensor) -> Tensor:
    """(all frames, images): each (object y, object x) image, summed under each frame's probe intensity."""
    shape = _quick_shape(model)
    beam = torch.fft.rfft2(model.probe.intensity(), s=shape).conj()
    corners, _ = model.located(torch.arange(model.experiment.num_frames, device=images.device))
    seen = torch.fft.irfft2(torch.fft.rfft2(images, s=shape) * beam, s=shape)
    return seen[:, corners[:, 0], corners[:, 1]].T


def floored(light: Tensor) -> Tensor:
    return light + ILLUMINATION_FLOOR * light.max()


def transmitted_share(model: Model, light: Tensor) -> Tensor:
    return (power(model.store.read()).prod(0) * light).sum() / light.sum()


def probe_radius_px(model: Model) -> float:
    """RMS, about its centre."""
    weights = model.probe.intensity()
    variances = []
    for profile in (weights.sum(1), weights.sum(0)):
        places_px = torch.arange(len(profile)).to(profile)
        shares = profile / profile.sum()
        variances.append(shares @ (places_px - shares @ places_px).square())
    return math.sqrt(sum(variances))


def probe_offsets_px(model: Model) -> tuple[Tensor, Tensor]:
    """The probe's centre in its window, and each pixel's (2, y, x) offset from it, in float64."""
    weights = model.probe.intensity().double()
    weights /= weights.sum()
    pixels = pixel_grid(model.canvas.window, weights).movedim(-1, 0)
    centre_px = (pixels * weights).sum((1, 2))
    return centre_px, pixels - centre_px[:, None, None]
