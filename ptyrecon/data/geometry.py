"""The wavelength and the sampling that follow from a design and its data file."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ptyrecon.design.schema import Geometry, Radiation
from ptyrecon.design.validation import validate_geometry
from ptyrecon.messages import InputError
from ptyrecon.physics.optics import (
    Optics,
    electron_wavelength_m,
    photon_wavelength_m,
)

# A file's value gives way to any of these keys in the design.
_OVERRULED_BY = {
    "energy": ("wavelength",),
    "wavelength": ("energy",),
    "distance": ("angular_pixel", "object_pixel"),
    "detector_pixel": ("angular_pixel", "object_pixel"),
    "angular_pixel": ("distance", "detector_pixel", "object_pixel"),
    "object_pixel": ("distance", "detector_pixel", "angular_pixel"),
}
# What the detector spans until `angular_pixel: auto` is found.
PLACEHOLDER_SPAN_RAD = 0.1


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
    if geometry.propagation == "near":
        return _near_field(geometry, Optics(radiation, frame_shape, (math.nan, math.nan), wavelength_m))
    if geometry.object_pixel_m:
        height_m, width_m = map(float, geometry.object_pixel_m)
        return Optics(radiation, frame_shape, (height_m, width_m), wavelength_m)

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
    return Optics(
        radiation, frame_shape, (wavelength_m / spans_rad[0], wavelength_m / spans_rad[1]), wavelength_m
    )
