"""The Coherent X-ray Imaging format, version 1.6. Its units are SI, and its energy is in joules."""

import h5py
import numpy as np

from ptyrecon.io.formats.base import LoadedArray
from ptyrecon.io.layouts.base import (
    JOULES_PER_EV,
    Stated,
    array_in,
    energies_ev,
    known,
    lengths_m,
    numbers,
    quantity,
)

# Some writers store eV. No photon has this many joules, nor so few eV.
MAX_JOULES = 1e-6
ABOVE_BACKGROUND_FLAG = 0x1000
DETECTOR = "entry_1/instrument_1/detector_1"
SOURCE = "entry_1/instrument_1/source_1"
# The directions in the laboratory of the next row and of the next column.
DEFAULT_BASIS = np.array([[0.0, -1.0, 0.0], [-1.0, 0.0, 0.0]])
_FRAMES = (f"{DETECTOR}/data", "entry_1/data_1/data")
_TRANSLATIONS = (
    "entry_1/sample_1/geometry_1/translation",
    "entry_1/data_1/translation",
    f"{DETECTOR}/translation",
)


def read_basis_m(detector: h5py.Group | None) -> np.ndarray | None:
    basis = numbers(detector, "basis_vectors")
    if basis is None or not basis.any():
        return None
    basis = (basis.T if basis.shape == (3, 2) else basis).astype(float)
    if basis.shape != (2, 3) or not np.linalg.norm(np.cross(*basis)) > 0:
        raise ValueError("basis_vectors must be two directions of three numbers each")
    return basis


def positions_from(
    translations_m: np.ndarray | None, basis: np.ndarray | None, file: h5py.File
) -> LoadedArray | None:
    """Translations move the sample, so the beam moves over it the other way."""
    if translations_m is None or translations_m.size <= 3:
        return None
    if 3 not in (translations_m.shape[0], translations_m.shape[-1]):
        raise ValueError(f"its translations have shape {translations_m.shape}, not x, y and z for each frame")
    xyz_m = translations_m if translations_m.shape[-1] == 3 else np.moveaxis(translations_m, 0, -1)
    directions = DEFAULT_BASIS if basis is None else basis / np.linalg.norm(basis, axis=1, keepdims=True)
    return LoadedArray(f"the translation in {file.filename}", -xyz_m @ directions.T)


def describe(file: h5py.File) -> Stated | None:
    frames = next((name for name in _FRAMES if name in file), None)
    if frames is None:
        return None
    detector = file.get(DETECTOR)
    source = file.get(SOURCE)
    basis_m = read_basis_m(detector)
    sides_m = [lengths_m(detector, f"{axis}_pixel_size") for axis in "yx"]
    if basis_m is not None and any(side_m is None for side_m in sides_m):
        sides_m = list(np.linalg.norm(basis_m, axis=1))
    corner_m = lengths_m(detector, "corner_position")
    energy_ev = energies_ev(source, "energy", unit="J")
    if energy_ev is not None and energy_ev.max() * JOULES_PER_EV > MAX_JOULES:
        energy_ev *= JOULES_PER_EV
    geometry = known(
        radiation="photon",
        wavelength=quantity(lengths_m(source, "wavelength"), "m"),
        energy=quantity(energy_ev, "eV"),
        distance=quantity(lengths_m(detector, "distance"), "m")
        or (corner_m is not None and quantity(corner_m.flat[-1], "m")),
        detector_pixel=[quantity(side_m, "m") for side_m in sides_m],
    )
    mask = numbers(detector, "mask")
    positions = positions_from(lengths_m(file, *_TRANSLATIONS), basis_m, file)
    good = None if mask is None else np.isin(mask, (0, ABOVE_BACKGROUND_FLAG))
    return Stated("CXI", array_in(file, frames), geometry, positions, good, are_axes_sure=True)
