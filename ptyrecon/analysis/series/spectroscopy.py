"""Scans at several energies: one reference for all, and the optical density of the specimen."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ptyrecon.analysis.planes import smoothed_within
from ptyrecon.analysis.projection import MIN_AMPLITUDE, levelled
from ptyrecon.io.projection import Projection

# The spectrum is of this share of the specimen's pixels, the densest. Its edges would blur with any shift.
DENSE_SHARE = 1 / 3
MIN_SPECIMEN_SHARE = 0.1  # of the highest density
SMOOTHING_PX = 2


def optical_density(projection: Projection) -> np.ndarray:
    """(y, x): minus the natural logarithm of the transmitted intensity."""
    return -2 * np.log(projection.amplitude.clip(min=MIN_AMPLITUDE))


@dataclass(frozen=True)
class Regions:
    """Each is (y, x) bool, and the same at every energy."""

    level: np.ndarray  # empty space, or else the clearest part
    dense: np.ndarray
    common: np.ndarray  # scanned at every energy
    has_empty_space: bool

    def applied_to(self, placed: Projection) -> Projection:
        return levelled(placed, self.level if self.has_empty_space else self.common)

    def density_of(self, placed: Projection) -> float:
        density = optical_density(placed)
        return float(density[self.dense].mean() - density[self.level].mean())


def find_regions(placed: Iterable[Projection]) -> Regions | None:
    """From all scans on one grid. None if no pixel is in all of them."""
    sums: np.ndarray = np.zeros(1)  # becomes (3, y, x)
    count = 0
    for projection in placed:
        sums = sums + np.array([projection.scanned, projection.empty, optical_density(projection)])
        count += 1
    times_scanned, times_empty, density = sums
    common = times_scanned == count
    if not common.any():
        return None
    density = smoothed_within(density, common, SMOOTHING_PX)
    empty = common & (times_empty > count / 2)
    level = empty if empty.any() else common & (density <= np.quantile(density[common], DENSE_SHARE))
    density -= density[level].mean()
    specimen = common & (density >= MIN_SPECIMEN_SHARE * density[common].max())
    specimen = specimen if specimen.any() else common
    dense = specimen & (density >= np.quantile(density[specimen], 1 - DENSE_SHARE))
    return Regions(level, dense, common, bool(empty.any()))
