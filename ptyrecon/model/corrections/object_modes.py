"""A specimen that is not the same from one photon or electron to the next, as vibrating atoms are not."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptyrecon.design.schema import DesignValues
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.correction import Correction
from ptyrecon.model.dataset import Dataset
from ptyrecon.model.kind import Kind
from ptyrecon.model.light import floored, mean_illumination, transmitted_share
from ptyrecon.model.problem import Problem
from ptyrecon.model.stepper import ALL_FRAMES, Stepper
from ptyrecon.model.unknown import Scope
from ptyrecon.physics.operator import Chunk, Operator, Place, Pullback
from ptyrecon.physics.randomness import Stream, generator

# Equal modes would stay equal, so they start this far apart, summed over the slices.
FIRST_SPREAD_RAD = 0.01
# The prior is that modes differ no more than the frames demand. Without it, they fit noise.
RIDGE = 0.01


class SplitAmongModes(Operator):
    """Gives each object mode an equal share of the beam. `Transmit` does the rest."""

    place = Place.ENTRANCE

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        modes = len(chunk.values["object_modes"])
        return signal.repeat(1, modes, 1, 1) / math.sqrt(modes)

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        modes = len(chunk.values["object_modes"])
        return self.forward(
            signal, chunk
        ), lambda back: back.unflatten(1, (modes, -1)).sum(1) / math.sqrt(modes)


class ObjectModes(Correction):
    """The value is real-split (modes, slices, y, x) departures d of zero mean. A mode is object · (1 + d)."""

    name = "object_modes"
    scope = Scope.SHARED
    refined_with = "object"
    operator = SplitAmongModes

    def shape(self) -> tuple[int, ...]:
        specimen = self.experiment.design.model.object
        return (specimen.modes, specimen.slices, *self.experiment.canvas.shape, 2)

    def first_guess(self) -> Tensor:
        departures = super().first_guess()
        noise = generator(self.experiment.design.seed, Stream.OBJECT_MODES).standard_normal(self.shape()[:-1])
        departures[..., 1] = torch.from_numpy(noise - noise.mean(0))
        return departures * FIRST_SPREAD_RAD / math.sqrt(self.experiment.setup.slices)

    def project_(self) -> None:
        self.value -= self.value.mean(0)


class ObjectModesStepper(Stepper):
    max_step = 0.1

    compliance: Tensor  # (y, x, 1)

    def __init__(self, correction: Correction, problem: Problem) -> None:
        super().__init__(correction, problem)
        self.register_buffer("compliance", self.experiment.zeros(*self.experiment.canvas.shape, 1))

    def measure_curvature(self) -> None:
        model = self.problem.model
        light = mean_illumination(model)
        passed = floored(light, model.territory) * transmitted_share(model, light)
        # Each mode has a share of the light, and all slices answer to the same residual.
        curvature = 2 * passed * model.slices / len(self.correction.value)
        self.compliance.copy_(curvature.reciprocal()[..., None])

    def add_penalty_(self, gradient: Tensor, num_frames: Tensor | int) -> Tensor:
        pull = num_frames * self.correction.value * self._ridge
        gradient += pull
        return (pull * self.correction.value).sum(dtype=torch.float64) / 2

    @cached_property
    def _ridge(self) -> float:
        """Of the curvature that a frame gives to a pixel, were its light spread evenly over the scan."""
        experiment = self.experiment
        area_px = experiment.canvas.scanned_area_px(experiment.source.positions_m)
        return RIDGE * experiment.scan.counts_per_frame / area_px / len(self.correction.value)

    def precondition(
        self, gradient: Tensor, curvature: Tensor | None = None, frames: Tensor | slice = ALL_FRAMES
    ) -> Tensor:
        return (gradient - gradient.mean(0)) * self.compliance

    def recenter_(self) -> None:
        """`project_` has done it."""


class ObjectModesDataset(Dataset):
    def stored_in(self, start: Reconstruction) -> np.ndarray | None:
        """Its canvas may have been widened or cut since."""
        stored = super().stored_in(start)
        modes, slices, height, *_ = self.correction.shape()
        if stored is None or stored.shape != (modes, slices, *start.transmission.shape[1:], 2):
            return None
        room_px = (height - stored.shape[2]) // 2
        return np.pad(stored, [(0, 0), (0, 0), (room_px, room_px), (room_px, room_px), (0, 0)])

    def describe(self, result: Reconstruction) -> dict[str, Any]:
        top, left = np.floor(result.positions_px.min(0)).astype(int)
        bottom, right = np.ceil(result.positions_px.max(0)).astype(int) + 1
        scanned = result.corrections["object_modes"][:, :, top:bottom, left:right].sum(1)
        return {"object_modes_spread": float(np.sqrt(np.square(scanned).sum(-1).mean()))}


def _has_modes(design: DesignValues) -> bool:
    return design.model.object.modes > 1


KIND = Kind(
    ObjectModes,
    ObjectModesStepper,
    "object_modes",
    ObjectModesDataset,
    wait_epochs=2,
    has_place=_has_modes,
    is_required=_has_modes,
)
