"""What differs from frame to frame in a simulated instrument."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ptyrecon.design.simulate_keys import Simulate
from ptyrecon.physics.randomness import Stream, generator
from ptyrecon.simulation.light import paths_m

# Defocus, astigmatism, and coma along x and along y.
PUPIL_SHAPES = 4
# Of the scan's duration: the time over which a drift changes.
DRIFT_TIME_SHARE = 0.15


@dataclass(frozen=True)
class Exposures:
    """The truth of each frame. All but the last two are (frames, 2), along y and x."""

    positions_m: np.ndarray
    descan_px: np.ndarray  # the pattern's shift on the detector
    tilts_rad: np.ndarray
    probe_weights: np.ndarray  # (frames, PUPIL_SHAPES)
    paths_m: np.ndarray  # (frames, moments, 2)


def pupil_shapes(pupil_point: np.ndarray) -> np.ndarray:
    """(PUPIL_SHAPES, y, x) Zernike polynomials of unit RMS, at x + iy in units of the pupil's radius."""
    square = abs(pupil_point) ** 2
    coma = math.sqrt(8) * (3 * square - 2) * pupil_point
    return np.stack(
        [math.sqrt(3) * (2 * square - 1), math.sqrt(6) * (pupil_point**2).real, coma.real, coma.imag]
    )


def _drift(random: np.random.Generator, frames: int, series: int) -> np.ndarray:
    """(frames, series), smooth in time, of zero mean and unit RMS."""
    noise = np.fft.rfft(random.standard_normal((2 * frames, series)), axis=0)
    slow = np.fft.irfft(
        ndimage.fourier_gaussian(noise, (DRIFT_TIME_SHARE * frames, 0), 2 * frames, 0), axis=0
    )
    slow = slow[:frames] - slow[:frames].mean(0)
    return slow / slow.std(0).clip(min=1e-300)


def _position_errors_m(settings: Simulate, seed: int) -> np.ndarray:
    errors = settings.position_errors
    lines, line_frames = settings.scan_shape
    random = generator(seed, Stream.SCAN_ERRORS)
    return (
        (errors.random_m or 0.0) * random.standard_normal((lines * line_frames, 2))
        + (errors.drift_m or 0.0) * _drift(random, lines * line_frames, 2)
        + (errors.lines_m or 0.0) * random.standard_normal((lines, 2)).repeat(line_frames, 0)
    )


def exposures_for(settings: Simulate, seed: int, recorded_m: np.ndarray, fly_duty: float | None) -> Exposures:
    # From -0.5 to 0.5 along each axis of the raster.
    lengths = np.array(settings.scan_shape) - 1
    shares_of_scan = (np.indices(settings.scan_shape).reshape(2, -1).T - lengths / 2) / lengths.clip(min=1)
    bend_rad = 2 * (settings.object.bend_rad or 0.0) * shares_of_scan * (0, 1)
    random = generator(seed, Stream.PROBE_VARIATION)
    slow = _drift(random, len(recorded_m), PUPIL_SHAPES)
    wander = (slow + random.standard_normal(slow.shape)) / math.sqrt(2 * PUPIL_SHAPES)
    positions_m = recorded_m + _position_errors_m(settings, seed)
    return Exposures(
        positions_m=positions_m,
        descan_px=settings.descan_px * shares_of_scan,
        tilts_rad=bend_rad + (settings.object.tilt_rad or 0.0),
        probe_weights=(settings.probe.variation_rad or 0.0) * wander,
        paths_m=paths_m(positions_m, settings.scan_shape[1], fly_duty),
    )
