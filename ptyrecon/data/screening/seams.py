"""Finds rows and columns of the detector with another gain, as where two of its chips meet.

A seam is off by one factor all along, wherever the light is smooth enough across it to tell. A streak of real
scattering is no brighter inside the beam, or has a twin on the beam's other side.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ptyrecon.data.beam import beam_pixels

MAX_WIDTH_PX = 4
# A seam's gain differs from 1 by at least the first factor, and by at most the second.
GAINS = (1.15, 10.0)
MIN_FLANK_COUNTS = 10
# A pixel tells its gain if that is uncertain by less than this share of the seam's.
TELLING_SHARE = 0.5
# It agrees if it is this near, beyond its uncertainty; and so many of those that tell must agree.
TOLERANCE = 0.3
AGREEING_SHARE = 0.7
MIN_TELLING = 4
MIN_SIGMAS = 10
# A seam that the beam cannot confirm needs more pixels and a clearer gain. It must also lie off the beam's
# middle, where streaks run, and its mirror image must have less than this share of its gain.
MIN_AGREEING = 12
MIN_GAIN_OUTSIDE = 1.4
CENTRAL_PX = 2.5
TWIN_SHARE = 0.4


@dataclass(frozen=True)
class _Band:
    """Adjacent rows, against the two on either side of them. All is in logarithms."""

    gains: np.ndarray  # (rows, x); NaN where the flanks are too dim
    errors: np.ndarray  # (x,), from shot noise and from the flanks' roughness

    @classmethod
    def at(cls, logs: np.ndarray, row: int, width: int) -> "_Band":
        far_above, above, below, far_below = logs[[row - 2, row - 1, row + width, row + width + 1]]
        inside = logs[row : row + width]
        curvature = (far_above - above + far_below - below) / 2
        kink = far_below - far_above - (below - above) * (width + 3) / (width + 1)
        # The parabola through the flanks.
        steps = np.arange(1, width + 1)[:, None]
        bulge = steps * (width + 1 - steps) / (width + 2)
        between = above + (below - above) * steps / (width + 1) - curvature * bulge
        shot_noise = np.sqrt(np.exp(-inside).max(0) + np.exp(-between).mean(0))
        errors = np.hypot(shot_noise, np.maximum(abs(curvature) * bulge.max() * 2, abs(kink) / 3))
        is_lit = (np.minimum(above, below) >= math.log(MIN_FLANK_COUNTS)) & np.isfinite(errors)
        return cls(np.where(is_lit, inside - between, np.nan), np.where(is_lit, errors, np.inf))

    def typical_gains(self) -> np.ndarray:
        """(rows,): the median over the surest pixels."""
        surest = np.argsort(self.errors, kind="stable")[
            : max(MIN_AGREEING, np.isfinite(self.errors).sum() // 3)
        ]
        surest = surest[np.isfinite(self.errors[surest])]
        return np.median(self.gains[:, surest], axis=1) if len(surest) else np.zeros(len(self.gains))


def gains_of_seam(counts: np.ndarray, row: int, width: int) -> np.ndarray:
    """(width,): of each of these rows, from the (y, x) counts of a whole scan."""
    return np.exp(_Band.at(np.log(np.where(counts > 0, counts, np.nan)), row, width).typical_gains())


def _has_twin(logs: np.ndarray, gains: np.ndarray, mirrored_row: int) -> bool:
    """Also if its place is off the detector, where nothing rules one out."""
    rows = [row for row in range(mirrored_row - 1, mirrored_row + 2) if 2 <= row < len(logs) - len(gains) - 1]
    likeness = [_Band.at(logs, row, len(gains)).typical_gains() @ gains / (gains @ gains) for row in rows]
    return len(rows) < 3 or max(likeness) > TWIN_SHARE


def _seam_sigmas(logs: np.ndarray, beam: np.ndarray, middle_px: float, row: int, width: int) -> float:
    """How clearly these rows are a seam; zero if they are none."""
    band = _Band.at(logs, row, width)
    gains = band.typical_gains()
    least = abs(gains).min()
    if not math.log(GAINS[0]) < least <= abs(gains).max() < math.log(GAINS[1]):
        return 0.0
    tells = band.errors < TELLING_SHARE * least
    agrees = tells & (abs(band.gains - gains[:, None]) < TOLERANCE * abs(gains[:, None]) + band.errors).all(0)

    def agreeing_share(pixels: np.ndarray) -> float:
        return agrees[pixels].sum() / tells[pixels].sum() if tells[pixels].sum() >= MIN_TELLING else math.nan

    in_beam = beam[row - 1] & beam[row + width]
    if math.isnan(agreeing_share(in_beam)):
        is_seam = (
            agrees.sum() >= max(MIN_AGREEING, AGREEING_SHARE * tells.sum())
            and least > math.log(MIN_GAIN_OUTSIDE)
            and abs(row + (width - 1) / 2 - middle_px) > CENTRAL_PX
            and not _has_twin(logs, gains, round(2 * middle_px - row - (width - 1)))
        )
    else:  # a stripe in the beam itself ends with it
        is_seam = (
            agreeing_share(in_beam) >= AGREEING_SHARE and not agreeing_share(~in_beam) < AGREEING_SHARE / 2
        )
    return least * math.sqrt(np.sum(band.errors[agrees] ** -2)) if is_seam else 0.0


def _kinks(logs: np.ndarray) -> np.ndarray:
    """(y,): how far each row typically lies off the line through its neighbours, as a seam's edges do."""
    is_lit = np.minimum(logs[:-2], logs[2:]) >= math.log(MIN_FLANK_COUNTS)
    offsets = np.ma.masked_invalid(np.where(is_lit, np.diff(logs, 2, axis=0) / 2, np.nan))
    return np.pad(abs(np.ma.median(offsets, axis=1).filled(0)), 1)


def _seam_rows(logs: np.ndarray, beam: np.ndarray) -> list[int]:
    middle_px = float(np.nonzero(beam)[0].mean())
    is_kinked = _kinks(logs) > math.log(GAINS[0]) / 3
    bands = [(row, width) for width in range(1, MAX_WIDTH_PX + 1) for row in range(2, len(logs) - width - 1)]
    bands = [(row, width) for row, width in bands if is_kinked[row] and is_kinked[row + width - 1]]
    sigmas = {band: _seam_sigmas(logs, beam, middle_px, *band) for band in bands}
    rows: list[int] = []
    # The clearest come first, since a seam among their flanks makes other rows look like one.
    for row, width in sorted(
        (band for band in bands if sigmas[band] > MIN_SIGMAS), key=lambda band: -sigmas[band]
    ):
        if not any(other in rows for other in range(row - 2, row + width + 2)):
            rows += range(row, row + width)
    return sorted(rows)


def find_seams(counts: np.ndarray, good: np.ndarray) -> tuple[list[int], list[int]]:
    """The rows and the columns, from the (y, x) counts of a whole scan."""
    beam = beam_pixels(ndimage.median_filter(counts * good, 3))
    if not beam.any():
        return [], []
    logs = np.log(np.where(good & (counts > 0), counts, np.nan))
    return _seam_rows(logs, beam), _seam_rows(logs.T, beam.T)


def seam_pixels(seams: tuple[list[int], list[int]], shape: tuple[int, ...]) -> np.ndarray:
    rows, columns = seams
    return np.isin(np.arange(shape[0]), rows)[:, None] | np.isin(np.arange(shape[1]), columns)
