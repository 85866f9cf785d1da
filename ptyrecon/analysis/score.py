"""The error of a result against a known truth."""

import math
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, ndimage

from ptyrecon.analysis.region import scanned_region
from ptyrecon.io.large_images import bands
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.truth import Truth

INNER_SCALE = 0.85
MAX_SHIFT_PX = 12
MIN_CONTRAST_RAD = 1e-5
MAX_SAMPLES = 40_000
MAX_SHOWN_PIXELS = 4_000_000
# A shift of at most a pixel is tried too, if it matches this well compared with the best one.
RIVAL_MATCH_SHARE = 0.5
MAX_FIELD_SIDE_PX = 1024
TRUTH_MARGIN_PX = 64


def _wrapped(phase_rad: np.ndarray) -> np.ndarray:
    return (phase_rad + np.pi) % (2 * np.pi) - np.pi


def _slopes(phase_rad: np.ndarray) -> np.ndarray:
    """(2, y, x) steps to the next pixel. Wraps and offsets vanish from them, and a ramp is a constant."""
    return _wrapped(np.stack([np.roll(phase_rad, -1, axis) - phase_rad for axis in (0, 1)]))


def _scored_part(result: Reconstruction) -> Reconstruction:
    """Of a microscope's wide field, only the middle, which bounds the memory."""
    shape = np.array(result.phase_rad.shape[1:])
    if not result.is_fourier or shape.max() <= MAX_FIELD_SIDE_PX:
        return result
    top, left = ((shape - MAX_FIELD_SIDE_PX) // 2).clip(min=0).tolist()
    phase_rad = result.phase_rad[:, top : top + MAX_FIELD_SIDE_PX, left : left + MAX_FIELD_SIDE_PX]
    origin_m = result.origin_m + np.multiply((top, left), result.pixel_m)
    return replace(result, phase_rad=phase_rad, origin_m=tuple(origin_m.tolist()))


def _under(truth: Truth, grid: Reconstruction) -> Truth:
    """Its part under a microscope's result, with room for a shift."""
    first_px = (grid.origin_m - truth.origin_m) / truth.pixel_m
    last_px = first_px + np.multiply(grid.phase_rad.shape[1:], grid.pixel_m) / truth.pixel_m
    top, left = (first_px - TRUTH_MARGIN_PX).astype(int).clip(0, np.subtract(truth.phase_rad.shape[1:], 1))
    bottom, right = (last_px + TRUTH_MARGIN_PX).astype(int).clip(min=(top + 1, left + 1))
    origin_m = truth.origin_m + np.array([top, left]) * truth.pixel_m
    return replace(truth, phase_rad=truth.phase_rad[:, top:bottom, left:right], origin_m=origin_m)


@dataclass(frozen=True)
class Comparison:
    """(y, x) images on the result's pixels, masked outside the part that is scored."""

    truth_rad: np.ma.MaskedArray
    error_rad: np.ma.MaskedArray


class Scorer:
    """The RMS error of the summed phase over the RMS of the truth, in the inner part of the scan.

    What ptychography cannot know is removed first: a shift, a phase offset and a phase ramp.
    """

    def __init__(self, truth: Truth, grid: Reconstruction) -> None:
        """`grid` gives the pixels and positions of the results to come."""
        self._truth = truth
        grid = _scored_part(grid)
        truth = _under(truth, grid) if grid.is_fourier else truth
        phase_rad = truth.phase_rad.sum(0, dtype=float)
        shape = grid.phase_rad.shape[1:]
        self._reach_px = max(
            MAX_SHIFT_PX, min(math.ceil(truth.unknown_shift_m / min(grid.pixel_m)) + 1, min(shape) // 2)
        )
        # The result cannot hold finer detail than its pixels.
        if truth.pixel_m < 0.99 * max(grid.pixel_m) and not truth.is_band_limited:
            k_y, k_x = (fft.fftfreq(size, truth.pixel_m) for size in phase_rad.shape)
            phase_rad = fft.ifft2(
                fft.fft2(phase_rad) * (np.hypot(k_y[:, None], k_x) < 0.5 / max(grid.pixel_m))
            ).real
        origin_m = grid.origin_m - truth.origin_m
        if not grid.is_fourier:  # whose images fix the object's place
            origin_m += (truth.positions_m - grid.positions_m)[grid.used].mean(0)
        scale = np.array(grid.pixel_m) / truth.pixel_m
        expected = ndimage.affine_transform(
            phase_rad, scale, origin_m / truth.pixel_m, shape, order=5, mode="nearest"
        )
        self._spline = ndimage.spline_filter(expected, 5, mode="mirror")
        self._slope_spectra = fft.rfft2(_slopes(expected))
        self._inside = scanned_region(grid.positions_px, shape, INNER_SCALE, margin_px=1)
        pixels = np.argwhere(self._inside)
        self._samples = pixels[:: len(pixels) // MAX_SAMPLES + 1].T  # (2, samples)

    def _expected(self, shift_px: np.ndarray) -> np.ndarray:
        points = self._samples + shift_px[:, None]
        return ndimage.map_coordinates(self._spline, points, order=5, mode="mirror", prefilter=False)

    def _whole_pixel_shifts(self, found: np.ndarray) -> np.ndarray:
        """(1 or 2, 2). In a crystal, the best match in whole pixels may be a lattice vector off."""
        slopes = _slopes(found)
        slopes = (slopes - slopes[:, self._inside].mean(1)[:, None, None]) * self._inside
        match = fft.irfft2((self._slope_spectra * fft.rfft2(slopes).conj()).sum(0), found.shape)
        shifts = np.indices((2 * self._reach_px + 1,) * 2).reshape(2, -1).T - self._reach_px
        matches = match[tuple((shifts % found.shape).T)]
        chosen = {matches.argmax()}
        best_small = np.where(abs(shifts).max(1) <= 1, matches, -np.inf).argmax()
        if matches[best_small] > RIVAL_MATCH_SHARE * matches.max():
            chosen.add(best_small)
        return shifts[sorted(chosen)].astype(float)

    def _flattened(self, difference: np.ndarray) -> np.ndarray:
        """A wrapped difference without its ramp and offset, near enough that it no longer wraps."""
        field = np.zeros([fft.next_fast_len(2 * size) for size in self._inside.shape], np.complex64)
        field[tuple(self._samples)] = np.exp(1j * difference)
        peak = np.unravel_index(abs(fft.fft2(field)).argmax(), field.shape)
        level = difference - 2 * np.pi * (np.array(peak) / field.shape) @ self._samples
        return _wrapped(level - np.angle(np.exp(1j * level).mean()))

    def _errors(self, result: Reconstruction) -> tuple[np.ndarray, np.ndarray] | None:
        """The truth and the error at each sample; None if the truth is blank under the scan."""
        result = _scored_part(result)
        shape = result.phase_rad.shape
        image = np.vstack([result.phase_rad[:, rows, :].sum(0, dtype=float) for rows in bands(shape)])
        found = image[tuple(self._samples)]
        aligned = [
            self._aligned(found, shift, result.is_unwrapped) for shift in self._whole_pixel_shifts(image)
        ]
        return min(filter(None, aligned), key=lambda pair: pair[1].std() / pair[0].std(), default=None)

    def _aligned(
        self, found: np.ndarray, shift_px: np.ndarray, is_unwrapped: bool
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """The same, at the best shift near `shift_px`."""
        expected = self._expected(shift_px)
        if expected.std() < MIN_CONTRAST_RAD:
            return None
        if not is_unwrapped:
            found = expected + self._flattened(found - expected)
        plane = np.column_stack([*self._samples, np.ones(len(found))])
        for _ in range(3):  # Gauss-Newton on the rest of the shift
            slopes = [(self._expected(shift_px + 0.01 * axis) - expected) / 0.01 for axis in np.eye(2)]
            multiples = np.linalg.lstsq(np.column_stack([*slopes, plane]), found - expected, rcond=None)[0]
            shift_px += multiples[:2].clip(-1, 1)
            expected = self._expected(shift_px)
        error = found - expected if is_unwrapped else self._flattened(found - expected)
        error -= plane @ np.linalg.lstsq(plane, error, rcond=None)[0]
        return expected, error

    def _suited_to(self, result: Reconstruction) -> "Scorer":
        """A refined pixel size makes another grid."""
        is_stretched = "pixel_scale" in result.corrections or result.incidence_rad is not None
        return Scorer(self._truth, result) if is_stretched else self

    def scores(self, result: Reconstruction) -> dict[str, float]:
        found = self._suited_to(result)._errors(result)
        return {} if found is None else {"nrmse": float(found[1].std() / found[0].std())}

    def comparison(self, result: Reconstruction) -> Comparison | None:
        dense = copy(self._suited_to(result))
        dense._samples = np.argwhere(dense._inside).T
        if len(dense._samples.T) > MAX_SHOWN_PIXELS or (found := dense._errors(result)) is None:
            return None
        images = [np.ma.masked_all(dense._inside.shape) for _ in found]
        for image, values in zip(images, found, strict=True):
            image[dense._inside] = values
        return Comparison(*images)
