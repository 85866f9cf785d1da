"""Measures the loss's curvature by nudging the model, on a few frames that every rank can model.

Near a good fit every loss is the squared error of the amplitudes, so the curvature is 2·JᵀJ (Gauss-Newton).
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from ptyrecon.model.problem import Problem
from ptyrecon.physics.batch import Batch
from ptyrecon.physics.noise import POISSON_FLOOR_COUNTS
from ptyrecon.physics.optics import SLOPE_REACH_PX

SAMPLED_FRAMES = 4
NUDGE = 0.01  # of a radian, a pixel, or whatever the frames still answer about linearly


class Sample:
    """Its object is a strip of the frames' windows, one below the other, each with a border for slopes.

    It is made on all ranks together, and is the same on each.
    """

    def __init__(self, problem: Problem, count: int = SAMPLED_FRAMES, frames: Tensor | None = None) -> None:
        model = problem.model
        self._problem = problem
        self._territory = model.territory
        training = model.experiment.training_frames
        stride = len(training) // count or 1
        self.frames = training[stride // 2 :: stride][:count] if frames is None else frames
        corners, own_values = model.own_values(self.frames)
        on_host = corners.cpu()
        rows, columns = (
            (on_host[:, axis, None] + self._offsets_px(side)).clamp(0, model.canvas.shape[axis] - 1)
            for axis, side in enumerate(model.canvas.window)
        )
        # They broadcast to (strip y, strip x): where the strip's pixels lie on the canvas.
        self.rows = rows.view(-1, 1).to(corners.device)
        self.columns = columns.to(corners.device).repeat_interleave(rows.shape[1], 0)

        strip = model.object.transmission_of(self.cut(model.object.as_complex))
        self.shared = model.shared_values_with({"object": strip})
        if "object_modes" in self.shared:
            modes = self.cut(torch.view_as_complex(self.shared["object_modes"]))
            self.shared["object_modes"] = torch.view_as_real(modes)
        in_strip = torch.full_like(on_host, SLOPE_REACH_PX)
        in_strip[:, 0] += rows.shape[1] * torch.arange(len(corners))
        no_counts = model.experiment.zeros(len(corners), *model.experiment.setup.frame_shape)
        self.batch = Batch(no_counts, in_strip.to(corners.device), torch.zeros_like(self.frames), own_values)

    def amplitudes(self, changed: Mapping[str, Tensor] | None = None, batch: Batch | None = None) -> Tensor:
        """The roots of the expected counts, flattened; with some shared values changed, or another batch."""
        parts = self._problem.kernel.expected_counts({**self.shared, **(changed or {})}, batch or self.batch)
        chunks = [counts for _, counts in parts]
        expected = chunks[0] if len(chunks) == 1 else torch.cat(chunks)  # which would cost a GPU a launch
        return (expected.flatten() + POISSON_FLOOR_COUNTS * self._problem.scan.count_size).sqrt()

    def curvature(self, changes: Tensor, nudge: float) -> Tensor:
        """A typical frame's (nudges, nudges), in float64, from (nudges, pixels) changes of amplitude."""
        changes = changes.double()
        return changes @ changes.T * (2 / nudge**2 / len(self.frames))

    @staticmethod
    def _offsets_px(side_px: int) -> Tensor:
        return torch.arange(-SLOPE_REACH_PX, side_px + SLOPE_REACH_PX)

    def cut(self, image: Tensor) -> Tensor:
        """The strip of a (..., y, x) image on the territory."""
        if not self._territory.is_split:
            return image[..., self.rows, self.columns].contiguous()
        own = self._territory.own
        rows = self.rows.clamp(own.top, own.bottom - 1)
        columns = self.columns.clamp(own.left, own.right - 1)
        is_own = (rows == self.rows) & (columns == self.columns)
        strip = torch.where(is_own, image[..., rows - own.top, columns - own.left], 0)
        return self._territory.total(strip.contiguous())
