"""Steps on the positions, where they are those of LEDs on one rigid board."""


import numpy as np
import torch
from torch import Tensor

from ptyrecon.model.correction import Correction
from ptyrecon.model.microscopy import seen_power
from ptyrecon.model.problem import Problem
from ptyrecon.model.stepper import ALL_FRAMES, Stepper
from ptyrecon.physics.optics import image_slopes


OWN_DAMPING = 0.1  # of a frame's curvature
# In counts over a pixel squared. An image that shows its LED's place less well than this follows the board.
BOARD_STIFFNESS = 200.0
NUDGE = 1e-3


class LedStepper(Stepper):
    share = 0.5
    max_step = 0.5

    curvature: Tensor  # (all frames, 2, 2)

    def __init__(self, correction: Correction, problem: Problem) -> None:
        super().__init__(correction, problem)
        self.register_buffer("curvature", self.experiment.zeros(self.experiment.num_frames, 2, 2))
        self._board_moves_px = self.experiment.on_device(self._moves_of_board())

    def _moves_of_board(self) -> np.ndarray:
        """(all frames, 2, 4): each frame's move as the board shifts along y and x, turns, and rises."""
        source = self.experiment.source
        microscope = source.optics.microscope
        assert microscope
        leds_m = microscope.leds_m(source.positions_m)
        changes_m = [*np.eye(2) * microscope.height_m, leds_m @ [[0, 1], [-1, 0]], leds_m]
        nudged = np.stack([microscope.positions_per_m(leds_m + NUDGE * each) for each in changes_m], -1)
        return (nudged - source.positions_m[..., None]) / np.reshape(source.optics.pixel_m, (2, 1))

    def measure_curvature(self) -> None:
        """Moving a frame changes its wave by object · ∇pupil, which is mostly at the aperture's edge."""
        model = self.problem.model
        slopes = image_slopes(model.probe.waves()[0]).flatten(1)
        products = (slopes[:, None] * slopes.conj()).real.flatten(0, 1)  # (4, pixels)
        frames = torch.arange(self.experiment.num_frames, device=self.experiment.device)
        curvature = 2 * torch.cat([passed @ products.T for passed in seen_power(model, frames)])
        self.curvature.copy_(curvature.view(-1, 2, 2))

    def precondition(
        self, gradient: Tensor, curvature: Tensor | None = None, frames: Tensor | slice = ALL_FRAMES
    ) -> Tensor:
        own = self.curvature[frames]
        damping = OWN_DAMPING * own.diagonal(0, 1, 2).sum(1) + BOARD_STIFFNESS
        return torch.linalg.solve(own + damping[:, None, None] * torch.eye(2).to(own), gradient)

    def recenter_(self) -> None:
        """Fit the board to the LEDs that show their places, and draw the others towards it."""
        shown = self.curvature.diagonal(0, 1, 2).sum(1)
        trust = shown / (shown + BOARD_STIFFNESS)
        moves_px = self.correction.value
        weighted = (self._board_moves_px * trust[:, None, None]).flatten(0, 1).T  # (4, 2 · frames)
        normal = weighted @ self._board_moves_px.flatten(0, 1)
        board = torch.linalg.pinv(normal.double(), hermitian=True).to(normal) @ weighted @ moves_px.flatten()
        moves_px.lerp_(self._board_moves_px @ board, 1 - trust[:, None])
