"""What the waves at the detector are compared with: the counts, or the waves that the difference map keeps.

Each comparison returns its figures, and the derivative of its loss by the waves, which it may overwrite.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ptyrecon.physics.detector import Detector
from ptyrecon.physics.noise import Noise, amplitude, amplitude_error, deviance
from ptyrecon.physics.operator import Chunk

TINY_ERROR = 1e-30


class Figures(NamedTuple):
    """Sums over some frames. A kernel returns them as one tensor, in this order."""

    loss: Tensor
    amplitude_error: Tensor
    counts: Tensor
    frames: Tensor
    fourier_error: Tensor  # the difference map's alone, like the next
    exit_error: Tensor


FIGURES = len(Figures._fields)


@dataclass(frozen=True)
class FitCounts:
    noise: Noise

    def __call__(self, wave: Tensor, chunk: Chunk, detector: Detector) -> tuple[list[Tensor], Tensor]:
        expected, pullback = detector.vjp(wave, chunk)
        measured = detector.measured(chunk.batch, expected)
        error = amplitude_error(expected, measured)
        counts = measured.sum()
        loss, slope = self.noise(expected, measured)
        frames = torch.full_like(counts, len(wave))
        return [loss, error, counts, frames], pullback(slope) if chunk.gradients else wave


@dataclass(frozen=True)
class ReflectWaves:
    """Adds to the kept waves the Fourier projection of their reflection about the model, less the model.

    The derivative is that of Σ|wave - kept wave|². The figure `loss` is the model's deviance.
    """

    kept: Tensor  # (rows, modes, y, x) complex
    kept_share: float  # of their distance from the model: 1 is the plain difference map, 0 error reduction
    allowed_error: float  # the amplitude error that the Fourier projection leaves in a frame

    def __call__(self, wave: Tensor, chunk: Chunk, detector: Detector) -> tuple[list[Tensor], Tensor]:
        rows = chunk.batch.rows
        expected = detector.expected(wave, chunk)
        measured = detector.measured(chunk.batch, expected)
        error = amplitude_error(expected, measured)
        counts = measured.sum()
        loss, _ = deviance(expected, measured.clone())

        apart = torch.zeros_like(wave)
        if self.kept_share:  # or else the kept waves may not even be finite
            apart = self.kept.index_select(0, rows).sub_(wave).mul_(self.kept_share)
        reflected = wave - apart
        amplitudes = detector.expected(reflected, chunk)
        _, excess = amplitude(amplitudes, measured)  # which also takes the root of the first
        fourier_errors = amplitudes.mul_(excess).square_().sum((1, 2), keepdim=True)
        excess *= (1 - (self.allowed_error / (fourier_errors + TINY_ERROR)).sqrt()).clamp(min=0)

        change = reflected.mul_(excess.neg_().to(wave.dtype)[:, None]).sub_(apart)
        exit_error = torch.view_as_real(change).square().sum()
        apart.add_(change)
        self.kept.index_copy_(0, rows, wave.add_(apart))
        frames = torch.full_like(counts, len(wave))
        return [loss, error, counts, frames, fourier_errors.sum(), exit_error], apart.neg_().conj_physical_()


@dataclass(frozen=True)
class FitWaves:
    """The loss is Σ|wave - kept wave|². It has no figures."""

    kept: Tensor  # (rows, modes, y, x) complex

    def __call__(self, wave: Tensor, chunk: Chunk, detector: Detector) -> tuple[list[Tensor], Tensor]:
        return [], wave.sub_(self.kept.index_select(0, chunk.batch.rows)).conj_physical_()


Comparison = FitCounts | ReflectWaves | FitWaves
