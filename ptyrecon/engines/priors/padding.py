"""The priors on a padded model, whose finest detail scatters past the detector and so is held by nothing."""

import math

import torch
from torch.nn.functional import pad

from ptyrecon.model.model import Model
from ptyrecon.model.warping import local_mean
from ptyrecon.physics.filters import gains_of, tapered_taps
from ptyrecon.physics.optics import frequencies_per_m, power

SURROUNDINGS_PX = 5
# In each epoch, half is kept of the highest frequency that still sends some of the beam onto the detector.
FADING_POWER = 8
FADING_REACH_PX = 48


def _unwind_lone_wraps_(model: Model) -> None:
    """No pixel of a slice lies half a turn above its surroundings. No frame changes by this."""
    phase_rad = model.object.phase_rad()
    around_rad = local_mean(phase_rad, SURROUNDINGS_PX, model.territory)
    phase_rad -= 2 * math.pi * ((phase_rad - around_rad) / (2 * math.pi)).round().clamp(min=0)
    model.object.project_()


def _fade_unseen_band_(model: Model, pace: float) -> None:
    """It would otherwise fill with noise. A potential's bound on its phase prevents that."""
    optics = model.experiment.source.optics
    pupil = power(model.probe.as_complex).sum(0).cpu()
    in_pupil = frequencies_per_m(optics.window, (1, 1))
    side_px = 4 * FADING_REACH_PX
    in_object = frequencies_per_m((side_px, side_px), (1, 1))
    excess = torch.zeros(side_px, side_px, dtype=torch.float64)
    for axis in (0, 1):
        pupil_radius = 2 * ((in_pupil[axis] ** 2 * pupil).sum() / pupil.sum()).sqrt()
        reach = optics.frame_shape[axis] / optics.padded_shape[axis] / 2 + pupil_radius
        excess += (in_object[axis] / reach) ** FADING_POWER
    taps = tapered_taps(1 / (1 + pace * excess[:, : side_px // 2 + 1]), FADING_REACH_PX)
    taps = (taps / taps.sum()).to(model.object.value)

    def faded(images: torch.Tensor) -> torch.Tensor:
        padded = pad(images, 4 * (FADING_REACH_PX,), mode="replicate")
        shape = list(padded.shape[-2:])
        kept = torch.fft.irfft2(torch.fft.rfft2(padded) * gains_of(taps, shape), s=shape)
        return kept[..., FADING_REACH_PX:-FADING_REACH_PX, FADING_REACH_PX:-FADING_REACH_PX]

    parts = model.object.value.movedim(-1, 1)  # (slices, 2, y, x)
    parts.copy_(model.territory.filtered(faded, parts, FADING_REACH_PX))


def restrain_unseen_detail_(model: Model, pace: float) -> None:
    optics = model.experiment.source.optics
    if optics.padded_shape == optics.frame_shape:
        return
    if model.object.is_unwrapped:
        _unwind_lone_wraps_(model)
    else:
        _fade_unseen_band_(model, pace)
