"""How the model misses the frames, over the detector and over the scan."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ptyrecon.data.calibration.noise_level import MAX_WHITE_CORRELATION, NoiseLevel
from ptyrecon.messages import InputError

FAINT_CHI2 = 1.5
COUNTED_CHI2 = (0.7, 1.2)


@dataclass(frozen=True)
class Residuals:
    """Each χ² is (counts - model)² over what shot noise alone would give, so 1 is a perfect fit.

    Images are (y, x), centred, and NaN at bad pixels.
    """

    chi2: float
    blank_chi2: float  # of the mean frame as the model
    neighbour_correlation: float  # of adjacent pixels' residuals: none for noise, much for a wrong model
    counts_ratio: float  # of the model over the frames
    misfit: float  # Σ(√model - √counts)² over the counts, in the pixels that are fitted
    whole_misfit: float | None  # in all good pixels, if some are not fitted
    by_pixel: np.ndarray  # a χ² that is at most about 1 where counts are few
    by_frame: np.ndarray  # (input frames,) χ²; NaN for frames that were not used
    sample_frame: int
    measured: np.ndarray
    modelled: np.ndarray
    measure_noise: Callable[[], NoiseLevel] = NoiseLevel  # which reads frames again, so it waits until needed

    def with_noise(self, noise: NoiseLevel) -> "Residuals":
        return replace(self, measure_noise=lambda: noise)

    @property
    def has_size_of_shot_noise(self) -> bool:
        return COUNTED_CHI2[0] < self.chi2 < COUNTED_CHI2[1]

    @cached_property
    def noise(self) -> NoiseLevel:
        """The detector's. Residuals that are just what counts would leave outweigh an estimate."""
        is_counts = self.has_size_of_shot_noise and self.neighbour_correlation < MAX_WHITE_CORRELATION
        if not is_counts:
            with suppress(InputError):  # a patch may have no counts
                return self.measure_noise()
        return NoiseLevel()

    @property
    def unmodelled(self) -> float:
        """The share of the frames' variation, noise and all, that is left."""
        return self.chi2 / max(self.blank_chi2, 1e-30)

    @property
    def over_noise(self) -> float:
        return self.chi2 / self.noise.chi2

    @property
    def structure(self) -> float:
        """By how much adjacent residuals are more alike than noise is."""
        return self.neighbour_correlation - self.noise.correlation

    @property
    def is_faint(self) -> bool:
        """Then even a wrong model leaves residuals of about the noise's size."""
        return self.blank_chi2 < FAINT_CHI2 * self.noise.chi2

    @property
    def unexplained(self) -> float:
        """The share of the frames' variation beyond their noise that the model misses."""
        return max(0.0, self.over_noise - 1) / max(self.blank_chi2 / self.noise.chi2 - 1, 1e-9)
