"""A ramp in the object's phase equals the opposite ramp in the probe's, so nothing in the frames holds it."""

import torch

from ptyrecon.model.light import mean_illumination
from ptyrecon.model.model import Model
from ptyrecon.model.warping import pixel_grid


def hold_phase_ramp_(model: Model) -> None:
    """The prior is that the specimen, on average over the scan, does not deflect the beam."""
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
