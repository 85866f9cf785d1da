"""A Gauss-Newton step on the pupil, once an epoch, among smooth changes of its phase and amplitude.

A lens's pupil is smooth. Free pixels would take up each bright-field LED's error in a dot of their own, since
the spectrum's peak crosses the pupil only at those few places. The image would then show a grid.
"""

import torch
from torch import Tensor

from ptyrecon.model.microscopy import pupil_radii, seen_power
from ptyrecon.model.model import Model
from ptyrecon.physics.optics import power


DEGREE = 6  # of the polynomials, which reach the second spherical aberration
# Of the terms. The object could take up a constant, and a tilt of the phase only moves the image.
OF_PHASE = slice(3, None)
OF_AMPLITUDE = slice(1, 6)  # finer changes are hard to tell from the brightness of single LEDs
SHARE = 0.5  # as the camera sees all of some changes, not half
DAMPING = 1e-3  # of the mean curvature
DARK_SHARE = 1e-8
MAX_STEP = 0.5  # RMS over the pupil, in radians or in the amplitude's logarithm


def _polynomials(model: Model, intensity: Tensor) -> Tensor:
    """(terms, pixels), orthonormal over the pupil as Zernike's are: the constant, two tilts, and so on."""
    y, x = (along.to(intensity) for along in pupil_radii(model.experiment.source.optics))
    powers = [(degree - of_x, of_x) for degree in range(DEGREE + 1) for of_x in range(degree + 1)]
    monomials = torch.stack([(y**of_y * x**of_x).flatten() for of_y, of_x in powers])
    monomials *= intensity > DARK_SHARE * intensity.max()  # they grow fast beyond the edge
    gram = (monomials * (intensity / intensity.sum())) @ monomials.T
    lower = torch.linalg.cholesky(gram.double())
    return lower.inverse().to(monomials) @ monomials


def _newton_step(curvature: Tensor, gradient: Tensor) -> Tensor:
    damping = DAMPING * curvature.diagonal().mean() + torch.finfo(curvature.dtype).tiny
    step = torch.linalg.solve(curvature + damping * torch.eye(len(gradient)).to(gradient), gradient)
    return step * (MAX_STEP / step.norm()).clamp(max=1)


def step_pupil_(model: Model, gradient: Tensor, by_flux: Tensor, share: float) -> None:
    """`gradient` is by the probe's real-split unknown, over all training frames.

    `by_flux` is (all frames,): the gradients by their brightness that went with it.
    """
    pupil = model.probe.waves()[0]
    by_pupil = torch.fft.ifft2(torch.view_as_complex(gradient)[0], norm="ortho")
    by_logarithm = (by_pupil * pupil.conj()).flatten()
    intensity = power(pupil).flatten()
    terms = _polynomials(model, intensity)

    # The camera sees about half of a change. A factor that all of a frame's light shares does not count:
    # its phase is not seen, and its size is the LED's brightness.
    training = model.experiment.training_frames
    by_pixel = torch.zeros_like(intensity)
    means = []
    totals = []
    for passed in seen_power(model, training):
        passed *= intensity
        by_pixel += passed.sum(0)
        totals.append(passed.sum(1).clamp(min=torch.finfo(passed.dtype).tiny))
        means.append(terms @ passed.T / totals[-1])
    by_frame = torch.cat(means, 1)  # (terms, frames)
    curvature = (terms * by_pixel) @ terms.T - (by_frame * torch.cat(totals)) @ by_frame.T
    by_amplitude = terms @ by_logarithm.real - 2 * by_frame @ by_flux[training]
    by_phase = terms @ by_logarithm.imag

    of_amplitude = (
        -SHARE * share * _newton_step(curvature[OF_AMPLITUDE, OF_AMPLITUDE], by_amplitude[OF_AMPLITUDE])
    )
    of_phase = -SHARE * share * _newton_step(curvature[OF_PHASE, OF_PHASE], by_phase[OF_PHASE])
    factor = torch.exp(torch.complex(of_amplitude @ terms[OF_AMPLITUDE], of_phase @ terms[OF_PHASE])).view_as(
        pupil
    )
    model.corrections["flux"].value[training] -= 2 * of_amplitude @ by_frame[OF_AMPLITUDE]
    model.probe.as_complex.copy_(torch.fft.fft2(pupil * factor, norm="ortho"))
