"""What the frames' statistics say of the background before anything is fitted."""

import torch
from torch import Tensor

from ptyrecon.data.centering import bright_level
from ptyrecon.data.scan import Scan
from ptyrecon.physics.noise import POISSON_FLOOR_COUNTS

BEAM_THRESHOLD = 0.01
# Of a pixel over its mean squared: up to this may come from the flux.
FLICKER_VARIANCE = 0.02
# The anchor's curvature over that of the frames. It halves where the variance is this far from shot noise.
ANCHOR_STRENGTH, HALF_STRENGTH_EXCESS = 10.0, 0.07


def initial_background(scan: Scan) -> Tensor:
    """(y, x): the counts outside the beam that do not flicker as speckle would.

    Left to the probe, they would give it a false halo from which it does not recover.
    """
    mean = scan.mean_frame
    speckle = (scan.variance - mean - FLICKER_VARIANCE * mean**2).clamp(min=0).sqrt()
    is_outside = mean < BEAM_THRESHOLD * bright_level(mean.numpy())
    return (mean - speckle).clamp(min=0) * (is_outside & scan.good)


class Anchor:
    """Penalises a background that falls below the first one, in pixels that show nothing but shot noise.

    There the likelihood prefers a noisy object, whose speckle can follow that noise, to the true background.
    """

    def __init__(self, scan: Scan, like: Tensor, is_near: bool) -> None:
        level = initial_background(scan) * (not is_near)
        excess = scan.variance / (scan.mean_frame + 1e-30) - 1
        strength = ANCHOR_STRENGTH * (level > 0) / (1 + (excess / HALF_STRENGTH_EXCESS) ** 2)
        self._level, self.strength = level.to(like), strength.to(like)  # (y, x)
        self._curvature = (0.5 * strength / (scan.mean_frame + POISSON_FLOOR_COUNTS)).to(like)  # a frame

    def add_gradient_(self, background: Tensor, frames: Tensor | int, gradient: Tensor) -> Tensor:
        """Add the penalty's gradient for so many frames to `gradient`, and return the penalty, in float64."""
        below = (background - self._level).clamp_(max=0)
        gradient += (pull := frames * self._curvature * below)
        return (pull * below).sum(dtype=torch.float64) / 2
