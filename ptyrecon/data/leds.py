"""Lays an LED-array microscope's images and LEDs out as a scan of the specimen's spectrum."""

import math
from dataclasses import replace

import numpy as np
from scipy.fft import next_fast_len

from ptyrecon.data.cleaning import Cleaning
from ptyrecon.design.model_keys import MAX_OVERSAMPLE, DetectorModel
from ptyrecon.design.schema import Geometry
from ptyrecon.design.units import format_length
from ptyrecon.messages import InputError
from ptyrecon.physics.canvas import Canvas, canvas_around
from ptyrecon.physics.microscope import Microscope
from ptyrecon.physics.optics import Optics

# Images are not periodic, so the model reaches at least so many of the objective's λ/NA beyond each edge.
MARGIN_RESOLUTIONS = 2.5
WINDOW_MULTIPLE_PX = 16  # which the fast kernels like
MIN_PUPIL_RADIUS_PX = 4
MAX_NEIGHBOUR_RADII = 2.0  # pupils that lie further apart share nothing


def microscope_of(geometry: Geometry, wavelength_m: float | None) -> Microscope:
    unmodelled = {
        "fly_duty": geometry.fly_duty,
        "bandwidth": geometry.bandwidth,
        "spectrum": geometry.spectrum,
        "incidence": geometry.incidence_rad,
    }
    if key := next((key for key, value in unmodelled.items() if value), None):
        raise InputError(
            "Fourier ptychography is modelled in transmission, with one still LED of one wavelength "
            "for each image. Remove this key.",
            f"geometry.{key}",
        )
    pixel_m = geometry.image_pixel_m
    if geometry.detector_pixel_m and geometry.magnification:
        height_m, width_m = geometry.detector_pixel_m
        pixel_m = pixel_m or (height_m / geometry.magnification, width_m / geometry.magnification)  # type: ignore[assignment]
    needed = {
        "wavelength": wavelength_m,
        "numerical_aperture": geometry.numerical_aperture,
        "distance (from the LEDs to the specimen)": geometry.distance_m,
        "image_pixel (or detector_pixel with magnification)": pixel_m,
    }
    if not (wavelength_m and geometry.numerical_aperture and geometry.distance_m and pixel_m):
        missing = ", ".join(key for key, value in needed.items() if not value)
        raise InputError(f"Fourier ptychography also needs: {missing}. Add that.", "geometry")
    return Microscope(
        wavelength_m=float(wavelength_m),
        numerical_aperture=geometry.numerical_aperture,
        height_m=float(geometry.distance_m),
        image_pixel_m=(float(pixel_m[0]), float(pixel_m[1])),
    )


def _as_cleaned(microscope: Microscope, cleaning: Cleaning) -> Microscope:
    """A crop sees the LEDs from its own middle, and a bin is a larger pixel."""
    pixel_m = np.array(microscope.image_pixel_m)
    middle_px = np.add(cleaning.center, (cleaning.binning + 1) % 2 / 2)
    return replace(
        microscope,
        image_pixel_m=tuple((pixel_m * cleaning.binning).tolist()),
        off_axis_m=tuple(((middle_px - np.array(cleaning.recorded_shape) // 2) * pixel_m).tolist()),
        middle_m=tuple((middle_px * pixel_m).tolist()),
    )


def _padded_side(side: int, least: float) -> int:
    """The margins are equal, so an odd side stays odd."""
    if side % 2:
        padded = next_fast_len(math.ceil(least))
        while padded % 2 == 0:
            padded = next_fast_len(padded + 1)
        return padded
    return WINDOW_MULTIPLE_PX * next_fast_len(math.ceil(least / WINDOW_MULTIPLE_PX))


def imaging_optics(as_recorded: Optics, cleaning: Cleaning, detector: DetectorModel) -> Optics:
    """Of the cleaned images, with a margin that no pixel sees, and a window that holds the pupil."""
    assert as_recorded.microscope
    microscope = _as_cleaned(as_recorded.microscope, cleaning)
    shape = np.array(cleaning.frame_shape)
    cutoff_per_px = microscope.cutoff_per_m * np.array(microscope.image_pixel_m)
    oversample = max(detector.oversample, math.floor(2 * cutoff_per_px.max()) + 1)
    if oversample > MAX_OVERSAMPLE or (cutoff_per_px * shape).min() < MIN_PUPIL_RADIUS_PX:
        raise InputError(
            f"this objective resolves {format_length(1 / microscope.cutoff_per_m)}, which does not suit "
            f"images of {shape[0]} x {shape[1]} pixels of {format_length(microscope.image_pixel_m[0])}. "
            "Check the units, and that image_pixel is the camera's pixel over the magnification.",
            "geometry",
        )
    margins_px = np.maximum(MARGIN_RESOLUTIONS / cutoff_per_px, (detector.pad - 1) * shape / 2)
    padded = np.array([_padded_side(*each) for each in zip(shape, shape + 2 * margins_px, strict=True)])
    return replace(
        as_recorded,
        frame_shape=cleaning.frame_shape,
        pixel_m=tuple((1 / (padded * microscope.image_pixel_m)).tolist()),
        pad_px=tuple(((padded - shape) // 2).tolist()),
        oversample=oversample,
        microscope=microscope,
    )


def spectrum_canvas(positions_per_m: np.ndarray, optics: Optics, key: str) -> Canvas:
    """It holds every window, and has the zero frequency on a pixel. For impossible LEDs `key` is blamed."""
    microscope = optics.microscope
    assert microscope
    radii = np.linalg.norm(positions_per_m, axis=1) / microscope.cutoff_per_m
    from_nearest = np.linalg.norm(positions_per_m - positions_per_m[radii.argmin()], axis=1)
    faults = {
        "none of them shines into the objective": radii.min() >= 1,
        "they all shine from one direction": from_nearest.max() < min(optics.pixel_m),
        "their images could not overlap": (from_nearest < MAX_NEIGHBOUR_RADII * microscope.cutoff_per_m).sum()
        < 2,
    }
    for fault, applies in faults.items():
        if applies:
            extent_m = np.ptp(microscope.leds_m(positions_per_m), axis=0)
            raise InputError(
                f"the LEDs span {' x '.join(map(format_length, extent_m))} at a distance of "
                f"{format_length(microscope.height_m)}, so {fault}. Check this unit and geometry.distance, "
                "and measure the LEDs from the point under the middle of the images.",
                key,
            )
    canvas = canvas_around(positions_per_m, optics)
    origin_per_m = np.floor(np.divide(canvas.origin_m, canvas.pixel_m)) * canvas.pixel_m
    return replace(canvas, origin_m=tuple(origin_per_m.tolist()))
