"""A stage that moves during each exposure (Odstrčil et al., Opt. Express 26, 12585, 2018)."""

import math

import numpy as np
import torch
from torch import Tensor

from ptyrecon.data.beam import beam_pixels
from ptyrecon.model.correction import Correction
from ptyrecon.model.kind import Kind
from ptyrecon.model.unknown import Scope

MOMENTS_PER_DETAIL = 1.3  # of the probe, along the path
MAX_MOMENTS = 32


def _times(moments: int) -> np.ndarray:
    """Evenly spaced, with the mean and the variance of an exposure from -0.5 to 0.5."""
    times = np.arange(moments) - (moments - 1) / 2
    return times / math.sqrt(moments**2 - 1)


class Travel(Correction):
    """The value is each frame's (moments, 2) offsets from its position in pixels, for `Illuminate`."""

    name = "travel"
    scope = Scope.FRAME

    def shape(self) -> tuple[int, ...]:
        return tuple(self.initial_value.shape[1:])

    def _offsets_px(self, times: np.ndarray) -> np.ndarray:
        source = self.experiment.source
        return source.travel_m(times, source.geometry.fly_duty or 0.0) / self.experiment.canvas.pixel_m

    def first_guess(self) -> Tensor:
        """The probe's finest detail is one over the width of its pupil."""
        start_px, end_px = self._offsets_px(np.array([-0.5, 0.5])).transpose(1, 0, 2)
        travel_px = np.median(np.linalg.norm(end_px - start_px, axis=1))
        pupil_area = beam_pixels(self.experiment.scan.light_frame.numpy()).sum()
        pupil_area = pupil_area / math.prod(self.experiment.source.optics.padded_shape)
        details = travel_px * math.sqrt(4 * pupil_area / math.pi)
        moments = int(np.clip(1 + math.ceil(MOMENTS_PER_DETAIL * details), 2, MAX_MOMENTS))
        return torch.from_numpy(self._offsets_px(_times(moments)))


KIND = Kind(Travel, is_in_scan=lambda source: bool(source.geometry.fly_duty))
