"""The wavelength and the sampling that follow from a design and its data file."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ptyrecon.data.leds import microscope_of
from ptyrecon.design.light_keys import Lines
from ptyrecon.design.schema import Geometry, Radiation
from ptyrecon.design.validation import validate_geometry
from ptyrecon.messages import InputError
from ptyrecon.physics.colours import Colours
from ptyrecon.physics.optics import (
    MIN_LIGHT_WAVELENGTH_M,
    Optics,
    electron_wavelength_m,
    photon_wavelength_m,
)

# A file's value gives way to any of these keys in the design.
_OVERRULED_BY = {
    "energy": ("wavelength",),
    "wavelength": ("energy",),
    "distance": ("angular_pixel", "object_pixel"),
    "detector_pixel": ("angular_pixel", "object_pixel", "image_pixel"),
    "magnification": ("image_pixel",),
    "image_pixel": ("magnification",),
    "angular_pixel": ("distance", "detector_pixel", "object_pixel"),
    "object_pixel": ("distance", "detector_pixel", "angular_pixel"),
    "spectrum": ("bandwidth",),
}
# What the detector spans until `angular_pixel: auto` is found.
PLACEHOLDER_SPAN_RAD = 0.1
# Beyond this, a short wave's pattern leaves most of the detector unmodelled, or a long one's the window.
MAX_COLOUR_RATIO = 2.0


def _is_voltage(geometry: Geometry) -> bool:
    return geometry.energy_ev is not None and not geometry.energy_ev.unit.endswith("eV")


def with_stated(geometry: Geometry, stated: Mapping[str, Any]) -> Geometry:
    """Fill in what the design leaves out from what the data file states, under the same keys."""
    tree = geometry.model_dump(mode="json", by_alias=True, exclude_none=True)
    if _is_voltage(geometry):
        tree.setdefault("radiation", "electron")
    for key, value in stated.items():
        if not any(other in tree for other in (key, *_OVERRULED_BY.get(key, ()))):
            tree[key] = value
    return validate_geometry({"propagation": "far"} | tree)


def _radiation(geometry: Geometry) -> Radiation:
    is_voltage = _is_voltage(geometry)
    if is_voltage and geometry.radiation == "photon":
        raise InputError(
            "a photon's energy is in eV, keV or MeV; volts are for electrons.", "geometry.energy"
        )
    if geometry.energy_ev and not is_voltage and geometry.radiation is None:
        raise InputError(
            "needed to turn the energy into a wavelength. Choose from: photon, electron.",
            "geometry.radiation",
        )
    return geometry.radiation or ("electron" if is_voltage else "photon")


def _near_field(geometry: Geometry, optics: Optics) -> Optics:
    """By the Fresnel scaling theorem, a cone beam is a parallel one with a smaller pixel and distance."""
    if not (geometry.distance_m and geometry.detector_pixel_m):
        raise InputError(
            "the near field needs distance and detector_pixel. Add them.", "geometry.propagation"
        )
    optics.wavelength_m("geometry.propagation")
    magnification = 1 + geometry.distance_m / (geometry.focus_to_sample_m or math.inf)
    height_m, width_m = (side_m / magnification for side_m in geometry.detector_pixel_m)
    return replace(optics, pixel_m=(height_m, width_m), near_distance_m=geometry.distance_m / magnification)


def derive_optics(geometry: Geometry, frame_shape: tuple[int, int]) -> Optics:
    radiation = _radiation(geometry)
    wavelength_m: float | None = geometry.wavelength_m
    if geometry.energy_ev:
        from_energy = photon_wavelength_m if radiation == "photon" else electron_wavelength_m
        wavelength_m = from_energy(geometry.energy_ev)
    if geometry.propagation == "fourier":
        microscope = microscope_of(geometry, wavelength_m)
        along_y, along_x = (1 / np.multiply(frame_shape, microscope.image_pixel_m)).tolist()
        return Optics(radiation, frame_shape, (along_y, along_x), wavelength_m, microscope=microscope)
    incidence_rad = None if geometry.incidence_rad is None else float(geometry.incidence_rad)
    if geometry.propagation == "near":
        unknown_m = (math.nan, math.nan)
        return _near_field(
            geometry, Optics(radiation, frame_shape, unknown_m, wavelength_m, incidence_rad=incidence_rad)
        )
    if incidence_rad is not None and wavelength_m is None:
        raise InputError(
            "this needs the wavelength. Add geometry.energy or wavelength.", "geometry.incidence"
        )
    if geometry.object_pixel_m:
        height_m, width_m = map(float, geometry.object_pixel_m)
        in_surface = (height_m, width_m)
        return Optics(radiation, frame_shape, in_surface, wavelength_m, incidence_rad=incidence_rad)

    if geometry.finds_angular_pixel:
        angles_rad = [PLACEHOLDER_SPAN_RAD / max(frame_shape)] * 2
    elif geometry.angular_pixel_rad:
        angles_rad = list(geometry.angular_pixel_rad)
    elif geometry.distance_m and geometry.detector_pixel_m:
        angles_rad = [pixel_m / geometry.distance_m for pixel_m in geometry.detector_pixel_m]
    else:
        raise InputError(
            "the pixel size is unknown. Give distance with detector_pixel, angular_pixel, or object_pixel.",
            "geometry",
        )
    if wavelength_m is None:
        raise InputError("the pixel size depends on the wavelength. Add energy or wavelength.", "geometry")
    spans_rad = [size * angle for size, angle in zip(frame_shape, angles_rad, strict=True)]
    if not 1e-12 < min(spans_rad) <= max(spans_rad) < math.pi:
        raise InputError(f"the detector would span {max(spans_rad):.3g} rad. Check the units.", "geometry")
    pixel_m = (wavelength_m / spans_rad[0], wavelength_m / spans_rad[1])
    optics = Optics(radiation, frame_shape, pixel_m, wavelength_m)
    return optics if incidence_rad is None else optics.at_incidence(incidence_rad)


def _colours_of(lines: Lines, optics: Optics) -> Colours:
    wavelength_m = optics.wavelength_m("geometry.spectrum")
    lines_m = lines.wavelengths_m or [photon_wavelength_m(energy_ev) for energy_ev in lines.listed]
    ratios = tuple(line_m / wavelength_m for line_m in lines_m)
    for line, ratio in zip(lines.listed, ratios, strict=True):
        if not 1 / MAX_COLOUR_RATIO <= ratio <= MAX_COLOUR_RATIO:
            raise InputError(
                f"the line at {line.text} has {ratio:.3g} times the geometry's wavelength, but the window "
                f"holds only {1 / MAX_COLOUR_RATIO:g} to {MAX_COLOUR_RATIO:g} times that. "
                "Check its unit, leave it out, or give the geometry a wavelength amid the lines.",
                "geometry.spectrum",
            )
    weights = lines.weights or (1.0,) * len(ratios)
    return Colours(ratios, tuple(each / sum(weights) for each in weights), bool(lines.weights))


def with_colours(optics: Optics, geometry: Geometry) -> Optics:
    """Of the cleaned frames, whose size sets how finely a band is divided."""
    if geometry.spectrum:
        colours = _colours_of(geometry.spectrum, optics)
    elif geometry.bandwidth:
        colours = Colours.of_band(geometry.bandwidth, max(optics.frame_shape))
    else:
        return optics
    # Matter's refraction grows as λ² for X-rays. A height or a glass is a fixed path, of fewer long waves.
    is_short = optics.wavelength_m("geometry.bandwidth") < MIN_LIGHT_WAVELENGTH_M
    dispersion = 1 if is_short and optics.incidence_rad is None else -1
    return replace(optics, colours=replace(colours, dispersion=dispersion))
