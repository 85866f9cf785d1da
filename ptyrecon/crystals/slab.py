"""A slab of a crystal under a scan: the phase that it gives to electrons."""

import math
from pathlib import Path

import numpy as np

from ptyrecon.io.truth import Truth
from ptyrecon.messages import InputError
from ptyrecon.physics.canvas import Canvas
from ptyrecon.physics.optics import Optics, interaction_rad_per_va

ANGSTROM_M = 1e-10
MAX_TILT_DEG = 0.01
# Of the Fourier series: its terms, times the atoms and pixels that each is summed over.
MAX_WORK = 5e12
MAX_FREQUENCY_PER_A = 50


class Slab:
    def __init__(self, path: Path, thickness_m: float, optics: Optics, key: str) -> None:
        from ptyrecon.crystals.files import read_crystal  # gemmi is slow to import

        self.crystal = read_crystal(path, key)
        self._thickness_a = thickness_m / ANGSTROM_M
        self._key = key
        if optics.radiation != "electron":
            raise InputError(
                "a crystal's potential acts on electrons. Set geometry.radiation: electron.", key
            )
        alpha, beta, _ = self.crystal.angles_deg
        if max(abs(alpha - 90), abs(beta - 90)) > MAX_TILT_DEG:
            raise InputError(
                f"{path} cannot be sliced along c: α = {alpha:g}° and β = {beta:g}° must both be 90°. "
                "Transform it to a cell whose c is normal to a and b.",
                key,
            )
        self._interaction = interaction_rad_per_va(optics.wavelength_m(key))

    def phase_rad(self, canvas: Canvas, limit_per_m: float, slices: int) -> tuple[np.ndarray, np.ndarray]:
        """The (different slices, y, x) phases, and for each slice the index of its own."""
        from ptyrecon.crystals.potential import projected_potential_va

        limit_per_a = min(limit_per_m * ANGSTROM_M, MAX_FREQUENCY_PER_A)
        terms = math.pi * limit_per_a**2 * self.crystal.area_a2
        if terms * slices * (math.prod(canvas.shape) + 100 * len(self.crystal.numbers)) > MAX_WORK:
            raise InputError(
                f"a cell of {self.crystal.area_a2:.0f} Å² is too large for {slices} slices of {canvas.shape} "
                "pixels. Use a smaller cell, which is tiled, or a smaller scan.",
                self._key,
            )
        y_a, x_a = (
            (start_m + pixel_m * np.arange(size)) / ANGSTROM_M
            for start_m, pixel_m, size in zip(canvas.origin_m, canvas.pixel_m, canvas.shape, strict=True)
        )
        potential_va, order = projected_potential_va(
            self.crystal, y_a, x_a, limit_per_a, self._thickness_a, slices
        )
        return self._interaction * potential_va, order

    def truth(self, canvas: Canvas, positions_m: np.ndarray, slices: int) -> Truth:
        """With all the detail that the canvas can hold, on finer pixels. Its place in the cell is unknown."""
        pixel_m = min(canvas.pixel_m) / 2
        height, width = (
            math.ceil(size * side_m / pixel_m)
            for size, side_m in zip(canvas.shape, canvas.pixel_m, strict=True)
        )
        fine = Canvas((height, width), (pixel_m, pixel_m), canvas.origin_m, canvas.window)
        phase_rad, order = self.phase_rad(fine, 0.5 / max(canvas.pixel_m), slices)
        cell_m = abs(self.crystal.lattice_a).sum(0).max() * ANGSTROM_M
        return Truth(
            phase_rad[order],
            positions_m,
            pixel_m,
            np.array(canvas.origin_m),
            cell_m / 2,
            is_band_limited=True,
        )
