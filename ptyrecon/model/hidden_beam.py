"""The prior where a beamstop takes the whole bright field: the specimen hardly absorbs.

The frames then hold only scattered light, which is the same if any constant is added to the transmission.
"""

import torch

from ptyrecon.model.light import mean_illumination
from ptyrecon.model.model import Model
from ptyrecon.physics.optics import power

# Of the brightest. Pixels with less light are noisy, and would pull the circle in.
LIT_SHARE = 0.3


def centre_on_circle_(model: Model) -> None:
    """Add the constant that makes the amplitude most even, and scale that to 1 against the probe."""
    if not model.probe_is_hidden or model.slices > 1 or model.object.is_unwrapped:
        return
    light = mean_illumination(model)
    transmission = model.object.as_complex
    points = transmission[0, light > LIT_SHARE * light.max()].to(torch.complex128)
    mean = points.mean()
    points = points - mean
    # On a circle about c, |z|² = 2·z·c + constant.
    parts = torch.view_as_real(points)
    centre = torch.linalg.solve_ex(2 * parts.T @ parts, parts.T @ power(points)).result
    centre = torch.view_as_complex(centre.contiguous())
    radius = (points - centre).abs().mean()
    if radius.isfinite() and radius > 0:
        transmission.sub_(mean + centre).div_(radius)
        model.probe.value.mul_(radius)
