"""What object and probe can trade with no change to the frames, and which must not run away."""

import torch
from torch import Tensor

from ptyrecon.cluster.boxes import Box
from ptyrecon.model.light import mean_illumination, transmitted_share
from ptyrecon.model.model import Model

LEAST_TRANSMITTED = 0.8


def hold_phase_ramp_(model: Model) -> None:
    """A ramp in the object's phase equals the opposite ramp in the probe's.

    The prior is that the specimen, on average over the scan, does not deflect the beam.
    """
    light = mean_illumination(model)
    territory = model.territory
    halo = territory.surroundings(1)
    (transmission,) = halo.fetched(model.object.transmission())
    # Each step to a pixel from the one before counts by the light on that pixel.
    wider_light = light.new_zeros(halo.box.shape)
    wider_light[territory.own.inside(halo.box)] = light
    lit = (transmission * wider_light).conj_physical_()
    along_y = (transmission[:, :-1] * lit[:, 1:]).sum((1, 2))
    along_x = (transmission[:, :, :-1] * lit[:, :, 1:]).sum((1, 2))
    move_ramp_to_probe_(model, -territory.total(torch.stack([along_y, along_x])).cpu().angle())


def move_ramp_to_probe_(model: Model, slopes_rad: Tensor) -> None:
    """The (2, slices) slopes are a pixel's, and on the host."""
    like = model.object.value

    def ramps_rad(slopes_rad: Tensor, box: Box, within: tuple[int, int]) -> Tensor:
        """(slices, y, x), on the device."""
        down, across = (
            slopes_rad[axis, :, None] * (torch.arange(box[axis], box[axis + 2]) - within[axis] // 2)
            for axis in (0, 1)
        )
        return down.to(like)[:, :, None] + across.to(like)[:, None]

    window = model.canvas.window
    model.object.turn_(ramps_rad(-slopes_rad, model.territory.own, model.canvas.shape))
    ramp_rad = ramps_rad(slopes_rad.sum(1, keepdim=True), Box.of_shape(window), window)
    strengths = model.experiment.setup.strengths
    for spectra in model.probe_spectra():
        ramps = torch.exp(
            1j * ramp_rad * strengths.repeat_interleave(len(spectra) // len(strengths))[:, None, None]
        )
        spectra.copy_(torch.fft.fft2(torch.fft.ifft2(spectra) * ramps))


def hold_brightness_(model: Model) -> None:
    """At a low dose, slices grow ever darker and the probe brighter. Penalties would grow with that probe."""
    excess = (LEAST_TRANSMITTED / transmitted_share(model, mean_illumination(model))).clamp(min=1)
    move_light_to_object_(model, excess)


def move_light_to_object_(model: Model, factor: Tensor) -> None:
    """It then passes so many times the intensity."""
    model.object.brighten_(factor ** (1 / (2 * model.slices)))
    for spectra in model.probe_spectra():
        spectra /= factor.sqrt()
