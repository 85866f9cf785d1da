"""Moments and colours for kernels that know neither: a moment is a frame, and a colour is a job."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ptyrecon.physics.batch import Batch, SharedValues
from ptyrecon.physics.dispersion import dispersed
from ptyrecon.physics.operator import Setup
from ptyrecon.physics.patches import patches_for

JobGradients = dict[str, Tensor | None]  # by the job's fields


@dataclass(frozen=True)
class Colour:
    """What one job takes."""

    shared: SharedValues
    batch: Batch
    gradients: JobGradients
    ratio: float = 1.0


def _moments_as_frames(batch: Batch) -> Batch:
    """A frame's moments share its row, so their gradients add up."""
    if "travel" not in batch.own_values:
        return batch

    def each_moment(by_frame: Tensor) -> Tensor:
        return by_frame.repeat_interleave(batch.moments, 0)

    own_values = {name: each_moment(values) for name, values in batch.own_values.items() if name != "travel"}
    own_values["positions"] += batch.own_values["travel"].flatten(0, 1)
    no_counts = batch.counts.new_empty(len(batch) * batch.moments, 0, 0)
    return Batch(no_counts, each_moment(batch.corners), each_moment(batch.rows), own_values)


class States:
    """Of a few frames."""

    def __init__(self, setup: Setup, shared: SharedValues, batch: Batch, gradients: JobGradients) -> None:
        self._batch = batch
        self._by_object = gradients.get("by_object")
        if len(setup.colours) == 1:
            self.colours = [Colour(shared, _moments_as_frames(batch), gradients)]
            return
        self._patches = patches_for(batch.corners, setup.window, shared["object"])
        self._windows = torch.stack([self._patches.gather(each) for each in shared["object"]])
        by_colour, self._undisperse = dispersed(self._windows, setup.strengths)
        self._emphasis = 1 if setup.emphasis is None else setup.emphasis
        by_colour[-1] *= self._emphasis
        # (colours, slices, frames · y, x): a colour's object is its frames' windows, one below the other.
        objects = by_colour.movedim(2, 0).flatten(2, 3).contiguous()
        corners = torch.zeros_like(batch.corners)
        corners[:, 0] = setup.window[0] * torch.arange(len(batch), device=corners.device)
        in_strip = _moments_as_frames(replace(batch, corners=corners))
        self._by_objects = None if self._by_object is None else torch.zeros_like(objects)

        by_probe = gradients.get("by_probe")
        self.colours = []
        for index, ratio in enumerate(setup.colours.ratios):
            own = {"object": objects[index], "probe": shared["probe"].chunk(len(objects))[index]}
            own_gradients = {
                "by_object": None if self._by_objects is None else self._by_objects[index],
                "by_probe": None if by_probe is None else by_probe.chunk(len(objects))[index],
            }
            self.colours.append(Colour({**shared, **own}, in_strip, gradients | own_gradients, ratio))

    def joined(self, far_fields: list[Tensor]) -> Tensor:
        """(frames, waves, y, x) from the jobs', as the detector's operators take them."""
        by_colour = [each.unflatten(0, (len(self._batch), -1)).flatten(1, 2) for each in far_fields]
        waves = by_colour[0] if len(by_colour) == 1 else torch.cat(by_colour, 1)
        return waves if self._batch.moments == 1 else waves.div_(math.sqrt(self._batch.moments))

    def parted(self, by_waves: Tensor) -> list[Tensor]:
        """The jobs' gradients, from the operators' derivative, which is half the gradient's conjugate."""
        by_waves.conj_physical_().mul_(2 / math.sqrt(self._batch.moments))
        return [each.contiguous() for each in by_waves.chunk(len(self.colours), 1)]

    def add_by_object_(self, is_by_exponent: bool) -> None:
        """Once the jobs have swept back. The job of a single colour has done it."""
        if len(self.colours) == 1 or self._by_object is None or self._by_objects is None:
            return
        by_colour = self._by_objects.unflatten(2, (len(self._batch), -1)).movedim(0, 2)
        by_colour[-1] *= self._emphasis
        derivative = self._undisperse(by_colour.conj())
        by_windows = (derivative * self._windows if is_by_exponent else derivative).conj_physical()
        for by_window, by_slice in zip(by_windows, self._by_object, strict=True):
            self._patches.scatter(by_window, by_slice)
