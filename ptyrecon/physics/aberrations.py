"""The phase χ that a lens gives to its pupil, which multiplies the wave by exp(-iχ).

Names and signs are Krivanek's, as abTEM has them. Azimuths run from x towards y. C10 is minus the defocus.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor


def term_rad_per_m(order: int, symmetry: int, k_y: Tensor, k_x: Tensor, wavelength_m: float) -> Tensor:
    """Complex: χ is the real part of this times Cnm · exp(-i · m · phinm)."""
    angle_rad = wavelength_m * torch.hypot(k_y, k_x)
    radial = 2 * math.pi / wavelength_m * angle_rad ** (order + 1) / (order + 1)
    return torch.polar(radial, symmetry * torch.atan2(k_y, k_x))


def pupil_factor(
    k_y: Tensor,
    k_x: Tensor,
    wavelength_m: float,
    defocus_yx_m: tuple[float, float],
    aberrations: Mapping[str, float],
) -> Tensor:
    """(y, x), for frequencies in cycles a metre, and aberrations such as C30 or phi12 in SI units."""
    chi_rad = -math.pi * wavelength_m * (defocus_yx_m[0] * k_y**2 + defocus_yx_m[1] * k_x**2)
    for name, size_m in aberrations.items():
        if name.startswith("C"):
            order, symmetry = int(name[1]), int(name[2])
            turn_rad = symmetry * aberrations.get(f"phi{order}{symmetry}", 0.0)
            term = term_rad_per_m(order, symmetry, k_y, k_x, wavelength_m)
            chi_rad = chi_rad + size_m * (term.real * math.cos(turn_rad) + term.imag * math.sin(turn_rad))
    return torch.exp(-1j * chi_rad)
