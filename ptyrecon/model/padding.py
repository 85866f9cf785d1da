"""The priors on a padded model, whose finest detail scatters past the detector and so is held by nothing."""

import math

import torch
from torch.nn.functional import avg_pool2d

from ptyrecon.model.model import Model
from ptyrecon.physics.optics import frequencies_per_m, power

SURROUNDINGS_PX = 5
# In each epoch, half is kept of the highest frequency that still sends some of the beam onto the detector.
FADING_POWER = 8


def _unwind_lone_wraps_(model: Model) -> None:
    """No pixel of a slice lies half a turn above its surroundings. No frame changes by this."""
    phase_rad = model.object.phase_rad()
    around_rad = avg_pool2d(phase_rad, SURROUNDINGS_PX, 1, SURROUNDINGS_PX // 2, count_include_pad=False)
    phase_rad -= 2 * math.pi * ((phase_rad - around_rad) / (2 * math.pi)).round().clamp(min=0)
    model.object.project_()


def _fade_unseen_band_(model: Model, pace: float) -> None:
    """It would otherwise fill with noise. A potential's bound on its phase prevents that."""
    optics = model.experiment.source.optics
    pupil = power(model.probe.as_complex).sum(0).cpu()
    in_pupil = frequencies_per_m(optics.window, (1, 1))
    in_object = frequencies_per_m(model.canvas.shape, (1, 1))
    excess = torch.zeros(model.canvas.shape, dtype=torch.float64)
    for axis in (0, 1):
        pupil_radius = 2 * ((in_pupil[axis] ** 2 * pupil).sum() / pupil.sum()).sqrt()
        reach = optics.frame_shape[axis] / optics.padded_shape[axis] / 2 + pupil_radius
        excess += (in_object[axis] / reach) ** FADING_POWER
    kept = (1 / (1 + pace * excess)).to(model.object.value)
    model.object.as_complex.copy_(torch.fft.ifft2(torch.fft.fft2(model.object.as_complex) * kept))


def restrain_unseen_detail_(model: Model, pace: float) -> None:
    optics = model.experiment.source.optics
    if optics.padded_shape == optics.frame_shape:
        return
    if model.object.is_unwrapped:
        _unwind_lone_wraps_(model)
    else:
        _fade_unseen_band_(model, pace)
