"""A Gauss-Newton step on the pupil, once an epoch, among smooth changes of its phase.

A lens's pupil is smooth. Free pixels would take up each bright-field LED's error in a dot of their own, since
the spectrum's peak crosses the pupil only at those few places. The image would then show a grid.
The amplitude stays even, as at those places it cannot be told from the LEDs' brightness.
"""

import torch
from torch import Tensor

from ptyrecon.model.microscopy import pupil_radii, seen_power
from ptyrecon.model.model import Model
from ptyrecon.physics.optics import power

DEGREE = 6  # of the polynomials, which reach the second spherical aberration
UNSEEN_TERMS = 3  # a constant changes nothing, and a tilt only moves the image
SHARE = 0.5  # of the step, as the camera sees all of some changes and not half
# Of the light. A specimen that scatters less than this shows the pupil no better than the model's errors do.
DAMPING = 3e-3
MAX_STEP_RAD = 0.5  # RMS over the pupil
DARK_SHARE = 1e-8  # of the pupil's intensity


def _polynomials(model: Model, intensity: Tensor) -> Tensor:
    """(terms, pixels), orthonormal over the pupil as Zernike's are: the constant, two tilts, and so on."""
    y, x = (along.to(intensity) for along in pupil_radii(model.experiment.source.optics))
    powers = [(degree - of_x, of_x) for degree in range(DEGREE + 1) for of_x in range(degree + 1)]
    monomials = torch.stack([(y**of_y * x**of_x).flatten() for of_y, of_x in powers])
    monomials *= intensity > DARK_SHARE * intensity.max()  # they grow fast beyond the edge
    weighted = (monomials * (intensity / intensity.sum()).sqrt()).double()
    lower = torch.linalg.cholesky(weighted @ weighted.T)
    return lower.inverse().to(monomials) @ monomials


def _curvature(model: Model, weights: Tensor, intensity: Tensor, terms: Tensor) -> Tensor:
    """(terms, terms). A phase that all of a frame's light shares is not seen, so that part is taken off."""
    by_pixel = torch.zeros_like(intensity)
    unseen = terms.new_zeros(len(terms), len(terms))
    for passed in seen_power(model, model.experiment.training_frames, weights):
        passed *= intensity
        by_pixel += passed.sum(0)
        moments = terms @ passed.T  # (terms, frames)
        unseen += moments / passed.sum(1).clamp(min=torch.finfo(passed.dtype).tiny) @ moments.T
    curvature = (terms * by_pixel) @ terms.T - unseen
    curvature.diagonal().add_(DAMPING * by_pixel.sum() + torch.finfo(terms.dtype).tiny)
    return curvature


def step_pupil_(model: Model, weights: Tensor, gradient: Tensor, share: float) -> None:
    """`gradient` is by the probe's real-split unknown, summed with these (all frames,) weights."""
    pupil = model.probe.waves()[0]
    by_pupil = torch.fft.ifft2(torch.view_as_complex(gradient)[0], norm="ortho")
    by_phase = (by_pupil * pupil.conj()).imag.flatten()
    intensity = power(pupil).flatten()
    terms = _polynomials(model, intensity)[UNSEEN_TERMS:]
    step_rad = -torch.linalg.solve(_curvature(model, weights, intensity, terms), terms @ by_phase)
    step_rad *= SHARE * share * (MAX_STEP_RAD / step_rad.norm()).clamp(max=1)
    turned = pupil * torch.exp(1j * (step_rad @ terms).view_as(pupil))
    model.probe.as_complex.copy_(torch.fft.fft2(turned, norm="ortho"))
