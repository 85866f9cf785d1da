"""The prior where a beamstop takes the bright field: the specimen is sparse, and mostly shifts the phase.

The frames then hold only scattered light, which is the same if any constant is added to the transmission.
"""

import torch

from ptyrecon.model.light import mean_illumination
from ptyrecon.model.model import Model

# Of the brightest. Pixels with less light are noisy.
LIT_SHARE = 0.3
MIN_MEAN_AMPLITUDE = 0.3


def settle_unseen_constant_(model: Model) -> None:
    """Choose it so that the transmission varies across its mean, and towards the phase that matter gives."""
    if not model.probe_is_hidden or model.slices > 1 or model.object.is_unwrapped:
        return
    light = mean_illumination(model)
    transmission = model.object.as_complex
    territory = model.territory
    lit = transmission[0, light > LIT_SHARE * territory.largest(light.max())]
    lit_px = territory.total(light.new_tensor(len(lit)))

    def mean(values: torch.Tensor) -> torch.Tensor:
        return territory.total(values.sum()) / lit_px

    level = mean(lit)
    variation = lit - level
    direction = torch.exp(0.5j * mean(variation.square()).angle())  # along which it varies most
    skew = mean((variation / direction).real.pow(3))
    matter_sign = 1 if model.experiment.source.optics.radiation == "electron" else -1
    turn = 1j * matter_sign * torch.where(skew < 0, -1, 1) / direction
    mean_amplitude = (1 - mean(variation.abs().square())).clamp(min=MIN_MEAN_AMPLITUDE**2).sqrt()
    transmission.sub_(level).mul_(turn).add_(mean_amplitude)
