"""Wavelengths and Fourier optics. Every spectrum has its zero frequency at index [0, 0]."""

import math
from functools import reduce

import torch
from torch import Tensor

PLANCK_TIMES_C_EV_M = 1.239841984e-6
ELECTRON_REST_ENERGY_EV = 510998.95
# h² / (2π·m·e): times an atom's scattering length in Å, the volume integral of its potential in V·Å³.
VOLT_A2_PER_SCATTERING_LENGTH = 47.8776
SLOPE_REACH_PX = 2


def photon_wavelength_m(energy_ev: float) -> float:
    return PLANCK_TIMES_C_EV_M / energy_ev


def electron_wavelength_m(kinetic_energy_ev: float) -> float:
    momentum_ev = math.sqrt(kinetic_energy_ev * (kinetic_energy_ev + 2 * ELECTRON_REST_ENERGY_EV))
    return PLANCK_TIMES_C_EV_M / momentum_ev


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
