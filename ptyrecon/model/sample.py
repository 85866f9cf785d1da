"""A few frames from all over the scan, which every rank can model, for measurements of curvature."""

import torch
from torch import Tensor

from ptyrecon.model.model import Model
from ptyrecon.physics.batch import Batch
from ptyrecon.physics.optics import SLOPE_REACH_PX


class Sample:
    """Its object is a strip of the frames' windows, one below the other, each with a border for slopes.

    It is made on all ranks together, and is the same on each.
    """

    def __init__(self, model: Model, count: int) -> None:
        self._territory = model.territory
        training = model.experiment.training_frames
        stride = len(training) // count or 1
        self.frames = training[stride // 2 :: stride][:count]
        corners, own_values = model.own_values(self.frames)
        rows, columns = (
            (corners[:, axis, None] + self._offsets_px(side, corners)).clamp(0, model.canvas.shape[axis] - 1)
            for axis, side in enumerate(model.canvas.window)
        )
        # Each is (strip y, strip x): where the strip's pixels lie on the canvas.
        self.rows, self.columns = (
            each.flatten(0, 1) for each in torch.broadcast_tensors(rows[:, :, None], columns[:, None])
        )

        strip = model.object.transmission_of(self.cut(model.object.as_complex))
        self.shared = model.shared_values_with({"object": strip})
        if "object_modes" in self.shared:
            modes = self.cut(torch.view_as_complex(self.shared["object_modes"]))
            self.shared["object_modes"] = torch.view_as_real(modes)
        in_strip = torch.full_like(corners, SLOPE_REACH_PX)
        in_strip[:, 0] += rows.shape[1] * torch.arange(len(corners), device=corners.device)
        no_counts = model.experiment.zeros(len(corners), *model.experiment.setup.frame_shape)
        self.batch = Batch(no_counts, in_strip, torch.zeros_like(self.frames), own_values)

    @staticmethod
    def _offsets_px(side_px: int, like: Tensor) -> Tensor:
        return torch.arange(-SLOPE_REACH_PX, side_px + SLOPE_REACH_PX, device=like.device)

    def cut(self, image: Tensor) -> Tensor:
        """The strip of a (..., y, x) image on the territory."""
        own = self._territory.own
        rows = self.rows.clamp(own.top, own.bottom - 1)
        columns = self.columns.clamp(own.left, own.right - 1)
        is_own = (rows == self.rows) & (columns == self.columns)
        strip = torch.where(is_own, image[..., rows - own.top, columns - own.left], 0)
        return self._territory.total(strip.contiguous())
