"""How the images of the bright field's segments are shifted against each other.

In a defocused beam the shift is proportional to the segment's place on the detector. Unlike the estimate
that a run starts from, this one is purely geometric: it is rougher, but needs no wavelength and no scale.
"""

import numpy as np
from scipy import fft

from ptyrecon.analysis.region import mean_step

KEPT_FREQUENCIES = 150
MAX_CYCLES = 20  # across the patch of the scan
PADDING = 4
# At the edge of the bright field, in steps of the scan.
SHIFTS_STEPS = np.geomspace(0.25, 40, 60)


class ParallaxShifts:
    def __init__(self, contrasts: np.ndarray, cells: np.ndarray, places: np.ndarray) -> None:
        """`contrasts` is (frames, segments), of mean zero. `cells` is (segments, 2), each segment's whole
        place on the detector, and `places` is (frames, 2)."""
        step = mean_step(places) or 1.0
        spacing = 1 / max(np.ptp(places, axis=0).max(), 2 * step)
        reach = min(MAX_CYCLES, round(0.5 / step / spacing))
        cycles = np.mgrid[: reach + 1, -reach : reach + 1].reshape(2, -1).T
        q = spacing * cycles[(np.hypot(*cycles.T) <= reach) & ((cycles[:, 0] > 0) | (cycles[:, 1] > 0))]
        spectra = np.exp(-2j * np.pi * q @ (places - places.mean(0)).T).astype(np.complex64) @ contrasts
        strongest = np.argsort(-np.square(abs(spectra)).sum(1), kind="stable")[:KEPT_FREQUENCIES]
        self._q = q[strongest]  # (frequencies, 2)
        self._spectra = spectra[strongest]  # (frequencies, segments)
        self._cells = cells - cells.min(0)
        # The shifts from one segment to the next that are worth trying, in the places' unit.
        self.rates = SHIFTS_STEPS * step / max(1, self._cells.max() / 2)

    def power(self, turn: np.ndarray, rate: float) -> float:
        """Of the sum of all images, once each is shifted by `rate` · its cell · `turn`."""
        phases = -2j * np.pi * rate * self._q @ (self._cells @ turn).T
        return float(np.square(abs((self._spectra * np.exp(phases)).sum(1))).sum())

    def rough_powers(self, turns: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """The same as (turns, rates), looked up in each frequency's Fourier transform over the segments."""
        side = PADDING * (self._cells.max() + 1)
        powers = np.zeros((len(turns), len(rates)))
        on_detector = np.zeros((side, side), np.complex64)
        for q, spectrum in zip(self._q, self._spectra, strict=True):
            on_detector[tuple(self._cells.T)] = spectrum
            fringes = np.square(abs(fft.fft2(on_detector)))
            row, column = np.rint((side * turns @ q).T[..., None] * rates).astype(int)
            powers += fringes[row % side, column % side] * (np.maximum(abs(row), abs(column)) <= side // 2)
        return powers
