"""What object and probe can trade with no change to the frames, and which must not run away."""

import torch

from ptyrecon.model.light import mean_illumination, transmitted_share
from ptyrecon.model.model import Model
from ptyrecon.model.warping import pixel_grid

LEAST_TRANSMITTED = 0.8


def hold_phase_ramp_(model: Model) -> None:
    """A ramp in the object's phase equals the opposite ramp in the probe's.

    The prior is that the specimen, on average over the scan, does not deflect the beam.
    """
    light = mean_illumination(model)
    transmission = model.store.read()
    along_y = transmission[:, 1:] * transmission[:, :-1].conj() * light[1:]
    along_x = transmission[:, :, 1:] * transmission[:, :, :-1].conj() * light[:, 1:]
    slopes_rad = torch.stack(
        [each.sum((1, 2)).angle() for each in (along_y, along_x)]
    )  # (2, slices), a pixel

    def centred_px(shape: tuple[int, int]) -> torch.Tensor:
        return pixel_grid(shape, light) - light.new_tensor(shape) // 2

    model.object.turn_(-(centred_px(model.canvas.shape) @ slopes_rad).movedim(-1, 0))
    ramp = torch.exp(1j * (centred_px(model.canvas.window) @ slopes_rad.sum(1)))
    for spectra in model.probe_spectra():
        spectra.copy_(torch.fft.fft2(torch.fft.ifft2(spectra) * ramp))


def hold_brightness_(model: Model) -> None:
    """At a low dose, slices grow ever darker and the probe brighter. Penalties would grow with that probe."""
    excess = (LEAST_TRANSMITTED / transmitted_share(model, mean_illumination(model))).clamp(min=1)
    model.object.brighten_(excess ** (1 / (2 * model.slices)))
    for spectra in model.probe_spectra():
        spectra /= excess.sqrt()
