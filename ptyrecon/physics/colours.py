"""The wavelengths of a beam that has several (Batey et al., Ultramicroscopy 138, 13, 2014).

Each colour has its own probe. All see one object on one grid, though not equally strongly.
"""

import math
from dataclasses import dataclass

import numpy as np

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))
BAND_SIGMAS = 2.3  # to each side of a band's middle
# A band gets another pair of colours whenever it smears a pattern across so many more pixels.
SMEAR_PER_PAIR_PX = 6
MAX_BAND_COLOURS = 15


@dataclass(frozen=True)
class Colours:
    ratios: tuple[float, ...] = (1.0,)  # each wavelength over the geometry's
    weights: tuple[float, ...] = (1.0,)  # their shares of the counts
    has_known_weights: bool = True
    dispersion: int = 1  # the specimen's phase and absorption grow as this power of the wavelength

    @property
    def strengths(self) -> tuple[float, ...]:
        """Of the specimen, for each."""
        return tuple(ratio**self.dispersion for ratio in self.ratios)

    def __len__(self) -> int:
        return len(self.ratios)

    @property
    def main(self) -> int:
        """The one nearest to the geometry's wavelength."""
        return int(np.abs(np.log(self.ratios)).argmin())

    @classmethod
    def of_band(cls, bandwidth: float, frame_side_px: int) -> "Colours":
        """Evenly spaced ones, with the mean and the variance of a Gaussian band."""
        pairs = int(np.clip(round(bandwidth * frame_side_px / SMEAR_PER_PAIR_PX), 1, MAX_BAND_COLOURS // 2))
        sigmas = BAND_SIGMAS * np.arange(-pairs, pairs + 1) / (pairs + 0.5)
        weights = np.exp(-(sigmas**2) / 2)
        weights /= weights.sum()
        sigmas /= math.sqrt(weights @ sigmas**2)
        return cls(tuple((1 + sigmas * bandwidth / FWHM_PER_SIGMA).tolist()), tuple(weights.tolist()))
