"""Wavelengths and Fourier optics. Every spectrum has its zero frequency at index [0, 0]."""

import math
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from ptyrecon.design.model_keys import DetectorModel
from ptyrecon.design.schema import Radiation
from ptyrecon.design.units import format_length
from ptyrecon.messages import InputError
from ptyrecon.physics.colours import Colours
from ptyrecon.physics.microscope import Microscope
from ptyrecon.physics.sampling import to_frame

PLANCK_TIMES_C_EV_M = 1.239841984e-6
ELECTRON_REST_ENERGY_EV = 510998.95
# h² / (2π·m·e): times an atom's scattering length in Å, the volume integral of its potential in V·Å³.
VOLT_A2_PER_SCATTERING_LENGTH = 47.8776
SLOPE_REACH_PX = 2
MIN_LIGHT_WAVELENGTH_M = 1e-7  # matter acts on shorter waves as it does on X-rays


def photon_wavelength_m(energy_ev: float) -> float:
    return PLANCK_TIMES_C_EV_M / energy_ev


def electron_wavelength_m(kinetic_energy_ev: float) -> float:
    momentum_ev = math.sqrt(kinetic_energy_ev * (kinetic_energy_ev + 2 * ELECTRON_REST_ENERGY_EV))
    return PLANCK_TIMES_C_EV_M / momentum_ev


def electron_energy_ev(wavelength_m: float) -> float:
    return math.hypot(PLANCK_TIMES_C_EV_M / wavelength_m, ELECTRON_REST_ENERGY_EV) - ELECTRON_REST_ENERGY_EV


def interaction_rad_per_va(wavelength_m: float) -> float:
    """σ, the phase that an electron gains from a projected potential of 1 V·Å."""
    relative_mass = math.hypot(1, PLANCK_TIMES_C_EV_M / wavelength_m / ELECTRON_REST_ENERGY_EV)
    return relative_mass * wavelength_m * 1e10 / VOLT_A2_PER_SCATTERING_LENGTH


def frequencies_per_m(shape: tuple[int, int], pixel_m: tuple[float, float]) -> tuple[Tensor, Tensor]:
    """Spatial frequencies along y, as (y, 1), and along x, as (1, x), in float64."""
    along_y, along_x = (
        torch.fft.fftfreq(size, pixel, dtype=torch.float64)
        for size, pixel in zip(shape, pixel_m, strict=True)
    )
    return along_y[:, None], along_x[None, :]


def fresnel_propagator(k_y: Tensor, k_x: Tensor, wavelength_m: float, distance_m: float) -> Tensor:
    """The (y, x) factor on a spectrum that carries its wave `distance_m` downstream."""
    return torch.exp(-1j * math.pi * wavelength_m * distance_m * (k_y**2 + k_x**2))


def power(wave: Tensor) -> Tensor:
    """|wave|², without the square root that makes complex abs() slow."""
    return torch.addcmul(wave.real.square(), wave.imag, wave.imag)


def sum_along_(waves: Tensor, axis: int) -> Tensor:
    """The sum over a short axis, which may overwrite the waves. On a CPU, that is quicker than sum()."""
    return reduce(Tensor.add_, waves.unbind(axis)) if waves.is_cpu else waves.sum(axis)


def image_slopes(image: Tensor) -> Tensor:
    """(2, ..., y, x): an image's derivatives along y and x, per pixel, by differences of fourth order.

    They are zero within `SLOPE_REACH_PX` of the edges that they would have to look across.
    """
    both = image.new_zeros(2, *image.shape)
    for lines, slopes in ((image.mT, both[0].mT), (image, both[1])):
        inner = slopes[..., 2:-2]
        torch.sub(lines[..., :-4], lines[..., 4:], out=inner)
        inner.add_(lines[..., 3:-1] - lines[..., 1:-3], alpha=8)
    return both.div_(12)


def orthogonal_modes(modes: Tensor) -> Tensor:
    """Mix (modes, y, x) waves into orthogonal ones, strongest first, with the same summed intensity."""
    rows = modes.flatten(1).to(torch.complex128)
    mixing = torch.linalg.eigh(rows @ rows.mH).eigenvectors.flip(1)
    # An eigenvector's phase is free; fixing it keeps results comparable between runs.
    largest = mixing.gather(0, mixing.abs().argmax(0, keepdim=True))
    return ((mixing * largest.sgn().conj()).mH @ rows).reshape(modes.shape).to(modes.dtype)


@dataclass(frozen=True)
class Optics:
    radiation: Radiation
    frame_shape: tuple[int, int]
    pixel_m: tuple[float, float]  # of the object, (y, x)
    known_wavelength_m: float | None
    near_distance_m: float | None = None  # to the detector of the equivalent parallel beam; None if it is far
    pad_px: tuple[int, int] = (0, 0)  # by which the model reaches beyond each edge of the frames
    oversample: int = 1  # model pixels along a side of the detector's
    colours: Colours = Colours()  # noqa: RUF009
    incidence_rad: float | None = None  # in reflection, from the normal. The pixels then lie in the surface
    microscope: Microscope | None = None  # in Fourier ptychography, where `pixel_m` is a frequency

    @property
    def beam_pixel_m(self) -> tuple[float, float]:
        """The object's pixel as the beam sees it."""
        return self.pixel_m[0], self.pixel_m[1] * math.cos(self.incidence_rad or 0)

    def at_incidence(self, incidence_rad: float) -> "Optics":
        height_m, width_m = self.beam_pixel_m
        return replace(
            self, pixel_m=(height_m, width_m / math.cos(incidence_rad)), incidence_rad=incidence_rad
        )

    @property
    def padded_shape(self) -> tuple[int, int]:
        return self.frame_shape[0] + 2 * self.pad_px[0], self.frame_shape[1] + 2 * self.pad_px[1]

    @property
    def window(self) -> tuple[int, int]:
        """The shape of the probe and of all waves."""
        return self.padded_shape[0] * self.oversample, self.padded_shape[1] * self.oversample

    @property
    def unpadded_pixel_m(self) -> np.ndarray:
        """(2,): the object pixel that the frames alone would give, as the beam sees it."""
        return np.multiply(self.beam_pixel_m, np.divide(self.padded_shape, self.frame_shape))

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
        """The (y, x) counts that a probe's (..., y, x) spectrum gives with no specimen, on the FFT's grid."""
        intensity = power(self.at_detector(spectrum)).flatten(0, -3).sum(0)
        return to_frame(intensity, self.frame_shape, self.oversample)

    def describe_pixel(self) -> str:
        return " x ".join(dict.fromkeys(map(format_length, self.pixel_m)))
