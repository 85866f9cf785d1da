"""The radius of the bright-field disc, which gives a pixel's angle from the beam's semi-angle."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import scipy
from scipy import special

from ptyrecon.data.beam import beam_pixels, bright_level
from ptyrecon.data.calibration.centering import Sample, sample_of
from ptyrecon.data.source import ScanSource
from ptyrecon.messages import InputError

KEY = "geometry.angular_pixel"
# The edge is fitted within so many pixels of it, or within this share of the radius if that is more.
BAND_PX = 2.5
BAND_SHARE = 0.15
MIN_RADIUS_PX = 2.5
LEAST_WIDTH_PX = 0.02
MIN_EDGE_PIXELS = 20
# Of the disc's brightness, and of its radius: a worse fit or a softer edge is no disc.
MAX_RESIDUAL = 0.25
MAX_SOFTNESS = 0.25
# A microscope's nominal semi-angle and camera length may differ by this factor, which a fit can refine.
SCALE_TOLERANCE = 1.1

# From the distance inside the edge and the edge's width, both in pixels, to a share of the brightness.
Edge = Callable[[np.ndarray, float], np.ndarray]


def _blurred_edge(inside_px: np.ndarray, width_px: float) -> np.ndarray:
    """A sharp aperture, seen through a detector's pixels and point spread."""
    return special.ndtr(inside_px / width_px)


def _soft_aperture(inside_px: np.ndarray, width_px: float) -> np.ndarray:
    """One whose amplitude falls evenly over a pixel, as multislice programs draw it."""
    return (0.5 + inside_px).clip(0, 1) ** 2


def disc_radius_px(sample: Sample) -> float:
    """Of the aperture, on the detector as recorded."""
    mean_frame = sample.mean_frame / max(bright_level(sample.mean_frame), 1e-300)
    lit = np.argwhere(beam_pixels(mean_frame))
    centre_px = lit.mean(0) if len(lit) else np.zeros(2)
    radius_px = math.sqrt(2 * lit.var(0).sum()) if len(lit) else 0.0
    pixels = np.argwhere(sample.good)
    is_near = abs(np.hypot(*(pixels - centre_px).T) - radius_px) < max(BAND_PX, BAND_SHARE * radius_px)
    pixels = pixels[is_near]
    values = mean_frame[tuple(pixels.T)]

    bounds = np.full((2, 7), np.inf) * [[-1], [1]]
    bounds[:, 3] = LEAST_WIDTH_PX, max(1, radius_px)
    fits = []
    for edge in (_blurred_edge, _soft_aperture) if len(pixels) >= MIN_EDGE_PIXELS else ():

        def residuals(unknowns: np.ndarray, edge: Edge = edge) -> np.ndarray:
            y_px, x_px, radius_px, width_px, outside, step, slope = unknowns
            inside_px = radius_px - np.hypot(*(pixels - (y_px, x_px)).T)
            return outside + slope * inside_px + step * edge(inside_px, width_px) - values

        fits.append(
            scipy.optimize.least_squares(residuals, [*centre_px, radius_px, 0.5, 0, 1, 0], bounds=bounds)
        )
    if fits:
        best = min(fits, key=lambda fit: fit.cost)
        radius_px = best.x[2]
        width_px = fits[0].x[3]
        is_disc = best.fun.std() < MAX_RESIDUAL and width_px < MAX_SOFTNESS * radius_px
        if is_disc and radius_px > MIN_RADIUS_PX:
            return float(radius_px)
    raise InputError("the frames show no bright disc with a clear edge. State the angle of a pixel.", KEY)


def contradicting_angle_rad(source: ScanSource, semiangle_rad: float) -> float | None:
    """The angle of a recorded pixel, if both the area and the edge of the disc rule out the stated one.

    Only an electron microscope's aperture is known better than its camera length.
    """
    optics = source.optics
    if optics.radiation != "electron" or optics.near_distance_m is not None:
        return None
    spans_rad = optics.wavelength_m("model.probe.semiangle") / optics.unpadded_pixel_m
    stated_px = semiangle_rad * np.array(source.cleaning.crop) / spans_rad

    def is_like(radius_px: float, others_px: float | np.ndarray) -> bool:
        return bool((abs(np.log(others_px / radius_px)) < math.log(SCALE_TOLERANCE)).all())

    sample = sample_of(source)
    by_area_px = math.sqrt(max(1, beam_pixels(sample.mean_frame).sum()) / math.pi)
    if is_like(by_area_px, stated_px) or not is_like(*stated_px):  # a pixel that is not square has two angles
        return None
    with suppress(InputError):
        radius_px = disc_radius_px(sample)
        if not is_like(radius_px, stated_px) and is_like(radius_px + 0.5, by_area_px):  # the rim is lit too
            return semiangle_rad / radius_px
    return None
