"""The wavelength and the sampling that follow from a design and its data file."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptyrecon.design.model_keys import DetectorModel
from ptyrecon.design.schema import Geometry, Radiation
from ptyrecon.design.units import format_length
from ptyrecon.design.validation import validate_geometry
from ptyrecon.messages import InputError
from ptyrecon.physics.optics import (
    electron_wavelength_m,
    frequencies_per_m,
    fresnel_propagator,
    photon_wavelength_m,
    power,
)
from ptyrecon.physics.sampling import to_frame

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


@dataclass(frozen=True)
class Optics:
    radiation: Radiation
    frame_shape: tuple[int, int]
    pixel_m: tuple[float, float]  # of the object, (y, x)
    known_wavelength_m: float | None
    near_distance_m: float | None = None  # to the detector of the equivalent parallel beam; None if it is far
    pad_px: tuple[int, int] = (0, 0)  # by which the model reaches beyond each edge of the frames
    oversample: int = 1  # model pixels along a side of the detector's

    @property
    def padded_shape(self) -> tuple[int, int]:
        return self.frame_shape[0] + 2 * self.pad_px[0], self.frame_shape[1] + 2 * self.pad_px[1]

    @property
    def window(self) -> tuple[int, int]:
        """The shape of the probe and of all waves."""
        return self.padded_shape[0] * self.oversample, self.padded_shape[1] * self.oversample

    @property
    def unpadded_pixel_m(self) -> np.ndarray:
        """(2,): the object pixel that the frames alone would give."""
        return np.multiply(self.pixel_m, np.divide(self.padded_shape, self.frame_shape))

    def modelled_as(self, detector: DetectorModel) -> "Optics":
        """Padding makes the object's pixels finer, and oversampling widens the window."""
        for key, factor in (("pad", detector.pad), ("oversample", detector.oversample)):
            if factor > 1 and self.near_distance_m is not None:
                raise InputError(
                    "this is modelled only in the far field. Remove it.", f"model.detector.{key}"
                )
        along_y, along_x = (round((detector.pad - 1) * side / 2) for side in self.frame_shape)
        padded = replace(self, pad_px=(along_y, along_x), oversample=detector.oversample)
        height_m, width_m = np.multiply(
            self.pixel_m, np.divide(self.frame_shape, padded.padded_shape)
        ).tolist()
        return replace(padded, pixel_m=(height_m, width_m))

    def wavelength_m(self, needed_by: str) -> float:
        if self.known_wavelength_m is None:
            raise InputError(
                "this needs the wavelength. Add geometry.energy or geometry.wavelength.", needed_by
            )
        return self.known_wavelength_m

    def propagator(self, distance_m: float) -> Tensor:
        """The (y, x) complex128 factor on a spectrum that carries its wave downstream."""
        wavelength_m = self.wavelength_m("model.object.slices") if distance_m else 0.0
        return fresnel_propagator(*frequencies_per_m(self.window, self.pixel_m), wavelength_m, distance_m)

    def fresnel_rad(self, distance_m: float) -> tuple[float, float]:
        """The same as its phase lag along y and along x, at one cycle a pixel."""
        spread_m2 = math.pi * self.wavelength_m("model.object.slices") * distance_m if distance_m else 0.0
        return spread_m2 / self.pixel_m[0] ** 2, spread_m2 / self.pixel_m[1] ** 2

    def near_propagator(self) -> Tensor | None:
        return None if self.near_distance_m is None else self.propagator(self.near_distance_m)

    def at_detector(self, spectrum: Tensor) -> Tensor:
        """What becomes of a (..., y, x) unitary spectrum when there is no specimen."""
        near = self.near_propagator()
        return spectrum if near is None else torch.fft.ifft2(spectrum * near.to(spectrum), norm="ortho")

    def frame_of(self, spectrum: Tensor) -> Tensor:
        """The (y, x) counts that a probe's (modes, y, x) unitary spectrum gives with no specimen."""
        return to_frame(power(self.at_detector(spectrum)).sum(0), self.frame_shape, self.oversample)

    def describe_pixel(self) -> str:
        return " x ".join(dict.fromkeys(map(format_length, self.pixel_m)))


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
