"""Steps on the positions, where they are those of LEDs on one rigid board."""

import numpy as np
import torch
from torch import Tensor

from ptyrecon.model.correction import Correction
from ptyrecon.model.experiment import Experiment
from ptyrecon.model.microscopy import first_levels, seen_power
from ptyrecon.model.problem import Problem
from ptyrecon.model.stepper import ALL_FRAMES, Stepper
from ptyrecon.physics.optics import image_slopes

OWN_DAMPING = 0.1  # of a frame's curvature
# In counts over a pixel squared. An image that shows its LED's place less well than this follows the board.
BOARD_STIFFNESS = 200.0
NUDGE = 1e-3
# An LED within this share of the pupil's radius from its edge, and a pixel more, may be on the wrong side.
EDGE_REACH_SHARE = 0.05
FULLY_LIT_SHARE = 0.7  # of the bright field


def moves_to_edge_px(experiment: Experiment) -> np.ndarray:
    """(all frames, 2): they put each LED on that side of the aperture's edge which its image shows.

    There a fraction of a pixel changes the brightness a hundredfold. A fit would blame the LED's own.
    """
    source = experiment.source
    optics = source.optics
    assert optics.microscope
    radii = np.linalg.norm(source.positions_m, axis=1).clip(min=1e-30)
    radius_px = optics.microscope.cutoff_per_m / max(optics.pixel_m)
    outside_px = radii / max(optics.pixel_m) - radius_px
    reach_px = 1 + EDGE_REACH_SHARE * radius_px
    levels, bright = first_levels(experiment)
    # Just outside the edge, the specimen scatters more light into the pupil than under any further LED.
    scattered = min(2 * levels[outside_px > reach_px].max(initial=0), bright / 2)
    lit = (levels - scattered) / (bright - scattered)
    wanted_px = np.select(
        [lit > FULLY_LIT_SHARE, lit <= 0],
        [outside_px.clip(max=-1), outside_px.clip(min=1)],
        0.5 - np.sqrt(lit.clip(min=0)),
    )
    moves_px = (wanted_px - outside_px) * (abs(outside_px) < reach_px)
    return source.positions_m * (moves_px * max(optics.pixel_m) / radii)[:, None] / optics.pixel_m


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
