"""In a padded model single pixels scatter past the detector, so their phase wraps freely."""

import math

from torch.nn.functional import avg_pool2d

from ptyrecon.model.model import Model

SURROUNDINGS_PX = 5


def unwind_lone_wraps_(model: Model) -> None:
    """The prior: no pixel of a slice lies half a turn above its surroundings. No frame changes by it."""
    optics = model.experiment.source.optics
    if optics.padded_shape == optics.frame_shape or not model.object.is_unwrapped:
        return
    phase_rad = model.object.phase_rad()
    around_rad = avg_pool2d(phase_rad, SURROUNDINGS_PX, 1, SURROUNDINGS_PX // 2, count_include_pad=False)
    phase_rad -= 2 * math.pi * ((phase_rad - around_rad) / (2 * math.pi)).round().clamp(min=0)
    model.object.project_()
