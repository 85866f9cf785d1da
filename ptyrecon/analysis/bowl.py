"""Shares a bowl in the phase between the fitted object and the beam's steady drift.

The frames cannot tell the two apart. The prior is that no part of a scan is flat by chance, and that a
specimen's own bowl comes with other slow variations. A `bowl` is the phase's (2, 2) curvature, in rad/m².
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from scipy import ndimage

from ptyrecon.analysis.projection import with_projection
from ptyrecon.data.drift.planes import span_px
from ptyrecon.design.fields import EmptySpace
from ptyrecon.io.large_images import bands, folder_of, new_images
from ptyrecon.io.projection import Projection
from ptyrecon.io.result import Reconstruction

# A bowl is the beam's if it is this much deeper than all terms of third and fourth order together.
# Among random specimens, chance gives that less than once in 500 times (an F test, of 3 terms against 9).
MIN_PURITY = 2.0
HARMLESS_SHARE = 0.05  # of the contrast; for a shallower bowl, a steady beam is left steady
# A region is flat if it bends by less than this share of what a drift would bend it by.
MAX_DRIFT_SHARE = 0.2
SAMPLED_PIXELS = 10_000
BLUR_BINS = 4


def _in_polynomials(crop: Projection, region: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A sample of the region's phase, and the QR factors of the powers of y and x there, up to the fourth.

    Terms 0 to 2 are a plane, and 3 to 5 are y², yx and x². Both coordinates run from -1 to 1 over the scan.
    """
    pixels = np.argwhere(region)[:: 1 + int(region.sum()) // SAMPLED_PIXELS]
    y, x = (2 * pixels / region.shape - 1).T
    powers = [y ** (order - of_x) * x**of_x for order in range(5) for of_x in range(order + 1)]
    return crop.phase_rad[tuple(pixels.T)].astype(float), *np.linalg.qr(np.transpose(powers))


def _is_flat(crop: Projection, region: np.ndarray, depth_rad: float) -> bool:
    """Whether the region lacks its part of any bowl that is so deep over the whole scan."""
    phase_rad, terms, to_terms = _in_polynomials(crop, region)
    if region.sum() < crop.scanned.sum() / 10 or len(phase_rad) <= terms.shape[1]:
        return False
    expected_rad = depth_rad * abs(to_terms.diagonal()[3:6]).min()
    return bool(np.linalg.norm(phase_rad @ terms[:, 3:]) < MAX_DRIFT_SHARE * expected_rad)


def _parts(crop: Projection) -> Iterator[np.ndarray]:
    """Empty space, and overlapping patches that are a third as wide as the scan."""
    yield crop.empty
    y, x = np.indices(crop.scanned.shape) / np.reshape(crop.scanned.shape, (2, 1, 1))
    for down, across in product(np.linspace(1 / 6, 5 / 6, 5), repeat=2):
        yield crop.scanned & (np.maximum(abs(y - down), abs(x - across)) < 1 / 6)


def rules_out_drift(result: Reconstruction, drift_px: float) -> bool:
    """A drift of the beam by so many detector pixels across the scan would bend the phase of empty space."""
    assert result.projection
    crop = result.projection.overview()
    windows = np.multiply(crop.scanned.shape, crop.pixel_m) / result.pixel_m / result.probe.shape[1:]
    # A slope of 2π across the window moves the pattern by one pixel.
    return _is_flat(crop, crop.empty, np.pi / 4 * drift_px * windows.min())


def _entropy_gradient(values: np.ndarray, blur: float) -> np.ndarray:
    """By each value, of the entropy of their blurred histogram."""
    places = (values - values.min()) / blur * BLUR_BINS + 4 * BLUR_BINS
    bins = places.astype(int)
    size = bins.max() + 4 * BLUR_BINS
    histogram = np.bincount(bins, bins + 1 - places, size) + np.bincount(bins + 1, places - bins, size)
    log_density = np.log(ndimage.gaussian_filter1d(histogram, BLUR_BINS) + 1e-6)
    slopes = ndimage.gaussian_filter1d(log_density, BLUR_BINS, order=1) * BLUR_BINS / blur
    return -np.interp(places, np.arange(size), slopes)


def _left_over(crop: Projection, least_share: float) -> np.ndarray:
    """The bowl whose removal leaves the sharpest histogram of the phase, or none if that is the specimen's.

    That is shading correction by least entropy (Likar et al., J. Microsc. 197, 285, 2000). Unlike least
    squares it is not misled by where the atoms or grains happen to lie.
    """
    phase_rad, terms, to_terms = _in_polynomials(crop, crop.scanned)
    amounts_rad = phase_rad @ terms
    amounts_rad[6:] = 0
    rest_rad = phase_rad - terms @ amounts_rad
    if not rest_rad.any() or np.linalg.matrix_rank(to_terms) < to_terms.shape[1]:
        return np.zeros((2, 2))

    def sharpen_(count: int) -> None:
        """Fisher's scoring on the first terms, as the blur shrinks."""
        for blur_rad in rest_rad.std() * np.geomspace(0.3, 0.04, 50):
            pulls = _entropy_gradient(phase_rad - terms @ amounts_rad, blur_rad)
            amounts_rad[:count] += 0.7 * pulls @ terms[:, :count] / np.mean(pulls**2)

    sharpen_(6)
    bowl_rad = amounts_rad[3:6].copy()
    sharpen_(len(amounts_rad))
    contrast_rad = np.linalg.norm(rest_rad)
    least_rad = max(MIN_PURITY * np.linalg.norm(amounts_rad[6:]), least_share * contrast_rad)
    # The first measure of the drift is misled only by the specimen's contrast, so it misses no deeper bowl.
    if not least_rad < np.linalg.norm(bowl_rad) < contrast_rad:
        return np.zeros((2, 2))
    of_yy, of_yx, of_xx = np.linalg.solve(to_terms[3:6, 3:6], bowl_rad)
    halves_m = np.multiply(crop.scanned.shape, crop.pixel_m) / 2
    return np.array([[2 * of_yy, of_yx], [of_yx, 2 * of_xx]]) / np.outer(halves_m, halves_m)


def _phase_rad(bowl: np.ndarray, y_m: np.ndarray, x_m: np.ndarray) -> np.ndarray:
    return (bowl[0, 0] * y_m**2 + bowl[1, 1] * x_m**2) / 2 + bowl[0, 1] * y_m * x_m


def _grid_m(shape: tuple[int, ...], pixel_m: tuple[float, float], first_m: np.ndarray) -> list[np.ndarray]:
    """The places of an image's rows, as (y, 1), and of its columns."""
    y_m, x_m = (first_m[axis] + pixel_m[axis] * np.arange(shape[axis - 2]) for axis in (0, 1))
    return [y_m[:, None], x_m]


class Descan:
    """A result's steady drift, and the bowl that it stands for."""

    def __init__(self, result: Reconstruction, padded_shape: tuple[int, int]) -> None:
        self._result = result
        self._centre_m = result.positions_m[result.used].mean(0)
        self._offsets_m = result.positions_m - self._centre_m
        self._px_per_slope = np.multiply(padded_shape, result.pixel_m) / (2 * np.pi)
        self._shifts_px = result.corrections.get("beam_shift_px", np.zeros_like(self._offsets_m))
        px_per_m = np.linalg.lstsq(self._offsets_m[result.used], self._shifts_px[result.used], 1e-3)[0]
        self._drift_px = self._offsets_m[result.used] @ px_per_m
        # A drift that circles the scan's centre is no slope of any phase, so the frames have settled that.
        curvatures = px_per_m / self._px_per_slope
        self._bowl = (curvatures + curvatures.T) / 2

    def _depth_rad(self, bowl: np.ndarray) -> float:
        return float(np.ptp(_phase_rad(bowl, *self._offsets_m[self._result.used].T)))

    def describe(self) -> dict[str, float]:
        """For the summary: what was taken for the beam's, from edge to edge of the scan."""
        return {"descan_px": span_px(self._drift_px), "descan_bowl_rad": self._depth_rad(self._bowl)}

    def settled(self, empty_space: EmptySpace) -> Reconstruction:
        """The result, which must have a projection, as the prior has it. It gives the same frames."""
        assert self._result.projection
        crop = self._result.projection.overview()
        moved = _left_over(crop, least_share=0 if self._bowl.any() else HARMLESS_SHARE)
        grid_m = _grid_m(crop.scanned.shape, crop.pixel_m, crop.origin_m - self._centre_m)
        with_steady_beam = replace(crop, phase_rad=crop.phase_rad + _phase_rad(self._bowl, *grid_m))
        depth_rad = self._depth_rad(self._bowl + moved)
        if depth_rad and any(_is_flat(with_steady_beam, part, depth_rad) for part in _parts(crop)):
            moved = -self._bowl
        return with_projection(self._moved_to_beam(moved), empty_space) if moved.any() else self._result

    def _moved_to_beam(self, bowl: np.ndarray) -> Reconstruction:
        """The object loses the bowl. Its slope at each frame becomes a shift; the probe takes the rest."""
        result = self._result
        shape = result.phase_rad.shape
        transmission = new_images(shape, result.transmission.dtype, folder_of(result.phase_rad))
        phase_rad = new_images(shape, result.phase_rad.dtype, folder_of(result.phase_rad))
        y_m, x_m = _grid_m(shape, result.pixel_m, result.origin_m - self._centre_m)
        for rows in bands(shape):
            band = np.s_[:, rows, :]
            turn_rad = -_phase_rad(bowl, y_m[rows], x_m) / shape[0]
            transmission[band] = result.transmission[band] * np.exp(1j * turn_rad)
            phase_rad[band] = (
                result.phase_rad[band] + turn_rad if result.is_unwrapped else np.angle(transmission[band])
            )
        corner_m = -(np.array(result.probe.shape[1:]) // 2) * result.pixel_m
        lens = np.exp(1j * _phase_rad(bowl, *_grid_m(result.probe.shape, result.pixel_m, corner_m)))
        shifts_px = self._shifts_px + self._offsets_m @ bowl * self._px_per_slope
        corrections = {**result.corrections, "beam_shift_px": shifts_px}
        for name in ("probe_basis", "probe_by_colour"):
            if (waves := result.complex_correction(name)) is not None:
                corrections[name] = np.stack([(waves * lens).real, (waves * lens).imag], -1)
        return replace(
            result,
            transmission=transmission,
            phase_rad=phase_rad,
            probe=(result.probe * lens).astype(result.probe.dtype),
            corrections=corrections,
            projection=None,
        )
