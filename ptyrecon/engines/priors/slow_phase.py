"""In Fourier ptychography, the specimen's phase is drawn towards flat over long distances.

A slowly varying phase deflects the light so little that it shows only under an LED at the very edge of the
aperture. Left free, it takes up every small error of those few images. The pull is bounded, as
Huber's loss is, so that it does not flatten what the images plainly show.
"""

import torch

from ptyrecon.model.microscopy import wavefront_of
from ptyrecon.model.model import Model

# Of the pupil's radius. The LEDs that are nearest to its edge usually lie about this far from it.
SLOW_SHARE = 0.13
# An epoch takes away no more than this. The errors grow more slowly, and a thick cell's phase far faster.
MAX_CHANGE_RAD = 0.03


def flatten_slow_phase_(model: Model, share: float) -> None:
    """Takes away the phase of the blurred specimen, which needs no unwrapping."""
    microscope = model.experiment.source.optics.microscope
    assert microscope
    spectrum = model.object.as_complex[0]
    along_y, along_x = (
        (origin + pixel * torch.arange(side).to(spectrum.real)) / (SLOW_SHARE * microscope.cutoff_per_m)
        for origin, pixel, side in zip(
            model.canvas.origin_m, model.canvas.pixel_m, spectrum.shape, strict=True
        )
    )
    low_pass = torch.exp(-along_y.square()).outer(torch.exp(-along_x.square()))
    to_corner = [-each for each in model.canvas.zero_px]
    blurred = torch.fft.fft2((spectrum * low_pass).roll(to_corner, (0, 1))) * wavefront_of(model).conj()
    change_rad = share * blurred.angle().clamp(-MAX_CHANGE_RAD, MAX_CHANGE_RAD)
    spectrum.copy_(torch.fft.ifft2(torch.fft.fft2(spectrum) * torch.exp(-1j * change_rad)))
