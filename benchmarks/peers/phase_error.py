"""The one measure of error for all programs: `nrmse`, modulo 2π, at the shift that makes it least.

ptyrecon's own score finds that shift by Gauss-Newton, which a few wrapped atoms can lead astray.
That would count against the peers, so this one searches.
"""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import h5py
import numpy as np
from scipy import fft, interpolate, optimize

INNER_SHARE = 0.85
MAX_SHIFT_PX = 4  # of the coarse search; the fine one may go on from there


def _wrapped(phase_rad: np.ndarray) -> np.ndarray:
    return (phase_rad + np.pi) % (2 * np.pi) - np.pi


def _mean_angle(phase_rad: np.ndarray) -> float:
    return float(np.arctan2(np.sin(phase_rad).sum(), np.cos(phase_rad).sum()))


def _without_plane(phase_rad: np.ndarray) -> np.ndarray:
    """A wrapped (y, x) phase, less its offset and ramp."""
    y, x = (index - index.mean() for index in np.indices(phase_rad.shape, sparse=True))
    # Steps between neighbours give the ramp however often it wraps. Least squares then polish it.
    step_y, step_x = (_mean_angle(np.diff(phase_rad, axis=axis)) for axis in (0, 1))
    rest_rad = phase_rad - step_y * y - step_x * x
    rest_rad = _wrapped(rest_rad - _mean_angle(rest_rad))
    for term in (y, x, np.ones(1)):
        rest_rad = _wrapped(rest_rad - term * (rest_rad * term).mean() / (term**2).mean())
    return rest_rad


@dataclass(frozen=True)
class Truth:
    phase_rad: np.ndarray  # (y, x), summed over the slices
    pixel_m: float
    origin_m: np.ndarray  # (2,)
    positions_m: np.ndarray  # (frames, 2), on a raster along the axes

    @classmethod
    def read(cls, path: Path) -> "Truth":
        with h5py.File(path) as file:
            phase_rad = file["phase"][()].sum(0, dtype=float)
            return cls(phase_rad, file.attrs["pixel_m"], file.attrs["origin_m"], file["positions"][()])

    def _spline(self, pixel_m: float) -> interpolate.RectBivariateSpline:
        """Over coordinates in units of `pixel_m`, without the detail that such pixels cannot hold."""
        phase_rad = self.phase_rad
        if self.pixel_m < 0.99 * pixel_m:
            per_m = np.meshgrid(*(fft.fftfreq(side, self.pixel_m) for side in phase_rad.shape), indexing="ij")
            phase_rad = fft.ifft2(fft.fft2(phase_rad) * (np.hypot(*per_m) < 0.5 / pixel_m)).real
        y_m, x_m = (self.origin_m[axis] + self.pixel_m * np.arange(phase_rad.shape[axis]) for axis in (0, 1))
        return interpolate.RectBivariateSpline(y_m / pixel_m, x_m / pixel_m, phase_rad, kx=5, ky=5)

    def nrmse(self, transmission: np.ndarray, pixel_m: float, origin_m: np.ndarray) -> float:
        """`transmission` is (slices, y, x), and `origin_m` is the position of its first pixel."""
        if not np.isfinite(transmission).all():
            return np.inf
        positions_px = (self.positions_m - origin_m) / pixel_m
        border_px = (1 - INNER_SHARE) / 2 * np.ptp(positions_px, axis=0)
        first_px = np.ceil(positions_px.min(0) + border_px).astype(int)
        stop_px = np.ceil(positions_px.max(0) - border_px).astype(int)
        rows, columns = map(np.arange, first_px, stop_px)
        found_rad = np.angle(transmission).sum(0)[np.ix_(rows, columns)]
        spline = self._spline(pixel_m)

        def at(shift_px: tuple[float, float]) -> float:
            offset_y, offset_x = origin_m / pixel_m + shift_px
            true_rad = spline(rows + offset_y, columns + offset_x)
            return _without_plane(found_rad - true_rad).std() / true_rad.std()

        coarse_px = min(product(range(-MAX_SHIFT_PX, MAX_SHIFT_PX + 1), repeat=2), key=at)
        simplex_px = coarse_px + np.array([[0, 0], [0.5, 0], [0, 0.5]])
        options = {"initial_simplex": simplex_px, "xatol": 0.01}
        return float(optimize.minimize(at, coarse_px, method="Nelder-Mead", options=options).fun)
