"""Longer steps for the changes of the probe that the frames see only weakly.

A detector pixel sees directly how bright the pupil is there. The pupil's phase, and how its light is divided
among the modes, show only where the beam meets what the specimen scatters. The same interference makes the
frames differ from each other, so their variance tells how weak those changes are.
"""

import torch
from torch import Tensor

from ptyrecon.data.scan import Scan
from ptyrecon.engines.priors.compact_probe import scattered_share
from ptyrecon.physics.optics import power

# The gain times the frames' contrast. Steps begin to overshoot at about twice this.
RAISED_CONTRAST = 0.3
MAX_GAIN = 10.0
# Probe and object both correct the brightness. In a large batch their full steps add up to an oscillation.
BRIGHTNESS_STEP = 0.4


def _contrast(scan: Scan) -> float:
    """About the share of the light that the specimen scatters, plus the shot noise of a bright pixel."""
    bright_counts = scan.mean_frame.square().sum() / scan.mean_frame.sum()
    return scattered_share(scan) + float(scan.is_counts) / float(bright_counts)


class ProbeShape:
    def __init__(self, scan: Scan, boldness: float) -> None:
        """For the far field only, where the probe's spectrum lies on the detector."""
        gain = RAISED_CONTRAST / max(_contrast(scan), RAISED_CONTRAST / MAX_GAIN)
        self.weak_extra = boldness * max(0, gain - 1)
        self.brightness_extra = boldness * (BRIGHTNESS_STEP - 1)

    def weigh_(self, gradient: Tensor, spectrum: Tensor) -> None:
        """Both are (modes, y, x) complex."""
        pupil = power(spectrum).sum(0)
        bright = (pupil / pupil.sum() * pupil).sum()
        # Both parts are still times the pupil's intensity.
        by_brightness = spectrum * (spectrum.conj() * gradient).real.sum(0)
        by_rest = gradient * pupil - by_brightness
        extra = self.weak_extra * by_rest + self.brightness_extra * by_brightness
        # Where the pupil is dim, scattered light prevails and shows every change. The step stays plain there.
        gradient.add_(extra / torch.maximum(pupil, bright))
