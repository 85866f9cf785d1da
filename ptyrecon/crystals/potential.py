"""A crystal's electrostatic potential, projected along c in slices. Lengths here are in Å.

The potential is the Fourier series of the lattice, cut at a band limit, so it suits any grid and any γ. The
atoms are neutral and independent, with the scattering factors of Peng et al., Acta Cryst. A52, 257 (1996).
"""

import math
from dataclasses import dataclass

import gemmi
import numpy as np

from ptyrecon.physics.optics import VOLT_A2_PER_SCATTERING_LENGTH

# Terms of the series that are summed at once.
BLOCK_REFLECTIONS = 2048


@dataclass(frozen=True)
class Crystal:
    lengths_a: tuple[float, float, float]
    angles_deg: tuple[float, float, float]
    numbers: np.ndarray  # (atoms,) atomic numbers
    fractions: np.ndarray  # (atoms, 3) along a, b and c, from 0 up to 1
    occupancies: np.ndarray  # (atoms,)
    displacements_a2: np.ndarray  # (atoms,) mean square, along one axis

    @property
    def lattice_a(self) -> np.ndarray:
        """The rows are a and b as (y, x). a lies along x."""
        a, b, _ = self.lengths_a
        gamma_rad = math.radians(self.angles_deg[2])
        return np.array([[0, a], [b * math.sin(gamma_rad), b * math.cos(gamma_rad)]])

    @property
    def area_a2(self) -> float:
        return float(abs(np.linalg.det(self.lattice_a)))


def scattering_factor_a(number: int, squared_frequency: np.ndarray) -> np.ndarray:
    """Of electrons, at frequencies k = 2·sin(θ)/λ given as k² in Å⁻²."""
    gaussians = gemmi.Element(number).c4322
    return np.exp(-np.multiply.outer(squared_frequency / 4, gaussians.b)) @ gaussians.a


def _atoms_per_slice(crystal: Crystal, thickness_a: float, slices: int) -> np.ndarray:
    """(slices, atoms): how many of each atom's repeats along c lie in each slice."""
    edges = np.linspace(0, thickness_a / crystal.lengths_a[2], slices + 1)
    # An atom within rounding of an edge belongs to the slice behind it.
    return np.diff(np.ceil(edges[:, None] - crystal.fractions[:, 2] - 1e-4), axis=0)


def _reflections(crystal: Crystal, limit_per_a: float) -> tuple[np.ndarray, np.ndarray]:
    """Indices (h, k) and (y, x) frequencies inside the band limit; both (reflections, 2)."""
    reach = [math.floor(limit_per_a * length) for length in crystal.lengths_a[:2]]
    indices = np.indices([2 * most + 1 for most in reach]).reshape(2, -1).T - reach
    frequencies = indices @ np.linalg.inv(crystal.lattice_a).T
    is_inside = np.hypot(*frequencies.T) < limit_per_a
    return indices[is_inside], frequencies[is_inside]


def projected_potential_va(
    crystal: Crystal, y_a: np.ndarray, x_a: np.ndarray, limit_per_a: float, thickness_a: float, slices: int
) -> tuple[np.ndarray, np.ndarray]:
    """The (different slices, y, x) potentials in V·Å, and for each slice the index of its own."""
    contents, order = np.unique(_atoms_per_slice(crystal, thickness_a, slices), axis=0, return_inverse=True)
    weights = contents * crystal.occupancies * VOLT_A2_PER_SCATTERING_LENGTH / crystal.area_a2
    elements, element_of_atom = np.unique(crystal.numbers, return_inverse=True)
    potential = np.zeros((len(contents), len(y_a), len(x_a)))
    all_indices, all_frequencies = _reflections(crystal, limit_per_a)
    for start in range(0, len(all_indices), BLOCK_REFLECTIONS):
        indices, frequencies = (
            table[start : start + BLOCK_REFLECTIONS] for table in (all_indices, all_frequencies)
        )
        squared = np.square(frequencies).sum(1)
        factors = np.stack([scattering_factor_a(int(number), squared) for number in elements])[
            element_of_atom
        ]
        exponent = -2 * np.pi**2 * np.outer(crystal.displacements_a2, squared)
        structure = weights @ (factors * np.exp(exponent - 2j * np.pi * crystal.fractions[:, :2] @ indices.T))
        along_y = np.exp(2j * np.pi * np.outer(y_a, frequencies[:, 0]))
        along_x = np.exp(2j * np.pi * np.outer(frequencies[:, 1], x_a))
        for layer, coefficients in zip(potential, structure, strict=True):
            layer += ((along_y * coefficients) @ along_x).real
    return potential, order.ravel()
