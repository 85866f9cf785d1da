"""The true path of a fly scan, the true colours of a beam, and the true directions of a reflected one."""

import math
from dataclasses import replace

import numpy as np
import scipy
from scipy import fft, ndimage

from ptyrecon.data.geometry import with_colours
from ptyrecon.design.schema import Geometry
from ptyrecon.design.simulate_keys import Simulate
from ptyrecon.physics.colours import Colours
from ptyrecon.physics.optics import Optics

MOMENTS = 9
BAND_OFFSETS = np.linspace(-1.2, 1.2, 13)  # in FWHM
PINHOLE_RADIUS = 0.37  # of the window at the geometry's wavelength
FINER = 4  # the far field that a reflection is read from


def true_geometry(stated: Geometry, settings: Simulate) -> Geometry:
    names = ("fly_duty", "bandwidth", "spectrum", "incidence_rad")
    changes = {name: value for name in names if (value := getattr(settings, name)) is not None}
    if "bandwidth" in changes:
        changes.setdefault("spectrum", None)
    return stated.model_copy(update=changes)


def true_colours(geometry: Geometry, optics: Optics) -> Colours:
    """A band has more of them than a model gives it."""
    colours = with_colours(optics, geometry).colours
    if geometry.spectrum or not geometry.bandwidth:
        return colours
    weights = 0.5 ** (4 * BAND_OFFSETS**2)
    ratios = 1 + geometry.bandwidth * BAND_OFFSETS
    return replace(colours, ratios=tuple(ratios), weights=tuple(weights / weights.sum()))


def through_pinhole(spectrum: np.ndarray, ratio: float) -> np.ndarray:
    """Cuts off the tails of a (modes, y, x) probe, which would wrap around a colour's own window."""
    y, x = (ratio * (np.arange(side) / side - 0.5) for side in spectrum.shape[1:])
    pinhole = np.exp(-((np.hypot(y[:, None], x) / PINHOLE_RADIUS) ** 10))
    passed = fft.fft2(fft.ifft2(spectrum) * pinhole)
    return passed * np.linalg.norm(spectrum) / np.linalg.norm(passed)


def paths_m(positions_m: np.ndarray, line_frames: int, duty: float | None) -> np.ndarray:
    """(frames, moments, 2). The stage runs through each line's positions, and returns with a shut shutter."""
    if not duty or line_frames == 1:
        return positions_m[:, None]
    lines_m = positions_m.reshape(-1, line_frames, 2)
    times = np.arange(line_frames)[:, None] + duty * (np.arange(MOMENTS) - MOMENTS // 2) / MOMENTS
    path = scipy.interpolate.make_interp_spline(
        np.arange(line_frames), lines_m, k=min(2, line_frames - 1), axis=1
    )
    return path(times).reshape(-1, MOMENTS, 2)


def reflected(spectra: np.ndarray, optics: Optics) -> np.ndarray:
    """The (y, x) intensity that (modes, y, x) spectra of a surface send to a detector in the specular beam.

    Both have their zero frequency at [0, 0].
    """
    wavelength_m = optics.wavelength_m("geometry.incidence")
    sine, cosine = math.sin(optics.incidence_rad or 0), math.cos(optics.incidence_rad or 0)
    # The pixels' places, on a detector at a distance of 1.
    y, x = (
        wavelength_m * fft.fftfreq(*axis) for axis in zip(optics.window, optics.beam_pixel_m, strict=True)
    )
    y, x = np.meshgrid(y, x, indexing="ij")
    distance = np.sqrt(1 + y**2 + x**2)
    in_surface = np.stack([y / distance, (x * cosine + sine) / distance - sine])
    cycles_per_px = in_surface * np.array(optics.pixel_m)[:, None, None] / wavelength_m
    solid_angle = ((cosine - x * sine) / cosine).clip(min=0) / distance**4

    fine_shape = FINER * np.array(optics.window)
    intensity = np.square(abs(fft.fft2(fft.ifft2(spectra), fine_shape))).sum(0)
    seen = ndimage.map_coordinates(intensity, cycles_per_px * fine_shape[:, None, None], mode="grid-wrap")
    return seen.clip(min=0) * solid_angle * (abs(cycles_per_px) <= 0.5).all(0)
