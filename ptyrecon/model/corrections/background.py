"""Stray counts in each detector pixel, the same in all frames."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptyrecon.data.beam import bright_level
from ptyrecon.data.scan import Scan
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.correction import Correction
from ptyrecon.model.dataset import Dataset
from ptyrecon.model.kind import Kind
from ptyrecon.model.stepper import ALL_FRAMES, Stepper
from ptyrecon.model.unknown import Scope
from ptyrecon.physics.batch import curvature_of
from ptyrecon.physics.noise import POISSON_FLOOR_COUNTS
from ptyrecon.physics.operator import Chunk, Operator, Place, Pullback

# Pixels below this share of the beam's brightness are outside it.
BEAM_THRESHOLD = 0.01
# Of a pixel over its mean squared: up to this may come from a flickering beam.
FLICKER_VARIANCE = 0.02
# The anchor's curvature over that of the frames. It halves where the variance is this far from shot noise.
ANCHOR_STRENGTH = 10.0
HALF_STRENGTH_EXCESS = 0.07
# Of the mean pixel's counts. It lets the background grow in a pixel that never counted.
LEAST_COUNTS_SHARE = 1e-6
MAX_GROWTH_SIGMAS = 5
TINY_COUNTS = 1e-30


class AddBackground(Operator):
    place = Place.DETECTOR
    reads = ("background", "flare")

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        counts = signal + chunk.values["background"]
        return counts + chunk.values["flare"][:, None, None] if "flare" in chunk.values else counts

    def vjp(self, signal: Tensor, chunk: Chunk) -> tuple[Tensor, Pullback]:
        counts = self.forward(signal, chunk)
        if curvature_of("background") in chunk.gradients:
            curvature = (counts + POISSON_FLOOR_COUNTS).reciprocal_()
            if chunk.batch.is_recorded is not None:
                curvature *= chunk.batch.is_recorded
            chunk.add_derivative(curvature_of("background"), curvature.sum(0).div_(2))
            if curvature_of("flare") in chunk.gradients:
                seen = curvature if self.setup.good is None else curvature * self.setup.good
                chunk.add_derivative(curvature_of("flare"), seen.sum((1, 2)).div_(2))

        def pullback(slope: Tensor) -> Tensor:
            if "background" in chunk.gradients:
                chunk.add_derivative("background", slope.sum(0))
            if "flare" in chunk.gradients:
                chunk.add_derivative("flare", slope.sum((1, 2)))
            return slope

        return counts, pullback


def _steady_counts(scan: Scan) -> Tensor:
    """(y, x): the counts outside the beam that do not flicker as speckle would."""
    mean, variance = scan.darkest or (scan.mean_frame, scan.variance)
    speckle = (variance - mean - FLICKER_VARIANCE * mean**2).clamp(min=0).sqrt()
    light = (mean - scan.floor_counts).clamp(min=0)
    is_outside = light < BEAM_THRESHOLD * bright_level(light.numpy()) if scan.darkest is None else True
    return (light - speckle).clamp(min=0) * (is_outside & scan.good)


class Anchor:
    """Penalises a background that falls below `level`, in pixels that show nothing but shot noise.

    There the likelihood prefers a noisy object, whose speckle can follow that noise, to the true background.
    """

    def __init__(self, scan: Scan, level: Tensor, like: Tensor) -> None:
        excess = scan.variance / (scan.mean_frame + TINY_COUNTS) - 1
        strength = ANCHOR_STRENGTH * (level > 0) / (1 + (excess / HALF_STRENGTH_EXCESS) ** 2)
        self.level = level.to(like)  # (y, x), like the next two
        self.strength = strength.to(like)
        self.curvature = (0.5 * strength / (scan.mean_frame + POISSON_FLOOR_COUNTS)).to(like)  # for a frame


class Background(Correction):
    """The value is (y, x) counts, laid out like the frames in memory."""

    name = "background"
    scope = Scope.SHARED
    operator = AddBackground

    def shape(self) -> tuple[int, ...]:
        return self.experiment.setup.frame_shape

    def steady_counts(self) -> Tensor:
        """In the near field the beam fills the detector, so nothing lies outside it."""
        return _steady_counts(self.experiment.scan) * (not self.experiment.is_near)

    def first_guess(self) -> Tensor:
        """Left to the probe, stray counts would give it a false halo from which it does not recover."""
        return super().first_guess() if self.experiment.start else self.steady_counts()

    def project_(self) -> None:
        """Over a floor it may be negative, as the error of a subtracted dark frame is."""
        self.value.clamp_(min=-self.experiment.scan.floor_counts)

    def at_lower_bound(self) -> Tensor:
        return self.value <= -self.experiment.scan.floor_counts

    @staticmethod
    def beam_only(mean_frame: Tensor, value: Tensor) -> Tensor:
        return (mean_frame - value).clamp(min=0)


class BackgroundStepper(Stepper):
    share = 0.05
    has_curvature = True

    correction: Background

    @cached_property
    def _anchor(self) -> Anchor:
        return Anchor(self.experiment.scan, self.correction.steady_counts(), self.correction.value)

    @cached_property
    def _most_counts(self) -> Tensor:
        """(y, x): a bound on a step's growth. The amplitude loss sets none where the model is dark."""
        scan = self.experiment.scan
        mean, variance = scan.darkest or (scan.mean_frame, scan.variance)
        spread = variance.clamp(min=0).sqrt()
        return self.experiment.on_device(
            mean + MAX_GROWTH_SIGMAS * spread + (1 if scan.darkest else scan.count_size)
        )

    def add_penalty_(self, gradient: Tensor, num_frames: Tensor | int) -> Tensor:
        below = (self.correction.value - self._anchor.level).clamp_(max=0)
        pull = num_frames * self._anchor.curvature * below
        gradient += pull
        return (pull * below).sum(dtype=torch.float64) / 2

    def precondition(
        self, gradient: Tensor, curvature: Tensor | None = None, frames: Tensor | slice = ALL_FRAMES
    ) -> Tensor:
        if curvature is not None:
            return torch.maximum(gradient / curvature.clamp(min=TINY_COUNTS), -self._most_counts)
        mean_frame = self.experiment.scan.mean_frame
        counts = (mean_frame + LEAST_COUNTS_SHARE * mean_frame.mean()).to(gradient)
        return gradient * 2 * counts / (1 + self._anchor.strength)


class BackgroundDataset(Dataset):
    def saved(self) -> np.ndarray:
        return self.experiment.source.as_saved(super().saved())

    def loaded(self, stored: np.ndarray) -> Tensor:
        source = self.experiment.source
        centred = np.fft.fftshift(stored) if source.cleaning.is_wrapped else stored
        return torch.from_numpy(source.as_in_memory(centred)) * self.experiment.scan.good

    def describe(self, result: Reconstruction) -> dict[str, Any]:
        return {"background_counts": float(result.corrections["background"].sum())}


KIND = Kind(Background, BackgroundStepper, "background", BackgroundDataset)
