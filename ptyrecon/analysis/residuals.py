"""How the model misses the frames, over the detector and over the scan."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Residuals:
    """Each χ² is (counts - model)² over what shot noise alone would give, so 1 is a perfect fit.

    Images are (y, x), centred, and NaN at bad pixels.
    """

    chi2: float
    blank_chi2: float  # of the mean frame as the model
    neighbour_correlation: float  # of adjacent pixels' residuals: none for noise, much for a wrong model
    counts_ratio: float  # of the model over the frames
    by_pixel: np.ndarray  # a χ² that is at most about 1 where counts are few
    by_frame: np.ndarray  # (input frames,) χ²; NaN for frames that were not used
    sample_frame: int
    measured: np.ndarray
    modelled: np.ndarray

    @property
    def unexplained(self) -> float:
        """The share of the frames' variation beyond shot noise that the model misses."""
        return max(0.0, self.chi2 - 1) / max(self.blank_chi2 - 1, 1e-9)
