"""The Coherent X-ray Imaging format, version 1.6. Its units are SI, and its energy is in joules."""

import math
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from ptyrecon.io.formats.base import LoadedArray, StoredArray
from ptyrecon.io.formats.views import Turned, transposed
from ptyrecon.io.layouts.base import (
    JOULES_PER_EV,
    Stated,
    Unmodelled,
    array_in,
    energies_ev,
    known,
    lengths_m,
    numbers,
    quantity,
    text_of,
    unused_center,
    with_mask,
)

# Some writers store eV. No photon has this many joules, nor so few eV.
MAX_JOULES = 1e-6
ABOVE_BACKGROUND_FLAG = 0x1000
DETECTOR = "entry_1/instrument_1/detector_1"
SOURCE = "entry_1/instrument_1/source_1"
SAMPLE = "entry_1/sample_1/geometry_1"
MAX_IGNORED_TILT_DEG = 5
MAX_DETECTOR_TILT_DEG = 15
_UNUSED_OF_DETECTOR = {
    "data_white": "data_white, an image without the sample; if it is a flat field, give it as data.flat",
    "data_error": "data_error; the noise is taken to be that of counting",
    "counts_per_joule": "counts_per_joule; if the frames are not in photons, set data.gain",
}
# The directions in the laboratory of the next row and of the next column.
DEFAULT_BASIS = np.array([[0.0, -1.0, 0.0], [-1.0, 0.0, 0.0]])
_FRAMES = (f"{DETECTOR}/data", "entry_1/data_1/data")
_TRANSLATIONS = (
    f"{SAMPLE}/translation",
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
    translations_m: np.ndarray | None, basis: np.ndarray | None, file: h5py.File, frames: StoredArray | None
) -> LoadedArray | None:
    """Translations move the sample, so the beam moves over it the other way."""
    # One translation for many frames only says where the sample is mounted.
    least_values = 3 if frames and frames.num_frames == 1 else 4
    if translations_m is None or translations_m.size < least_values:
        return None
    if 3 not in (translations_m.shape[0], translations_m.shape[-1]):
        raise ValueError(f"its translations have shape {translations_m.shape}, not x, y and z for each frame")
    xyz_m = translations_m if translations_m.shape[-1] == 3 else np.moveaxis(translations_m, 0, -1)
    directions = DEFAULT_BASIS if basis is None else basis / np.linalg.norm(basis, axis=1, keepdims=True)
    return LoadedArray(f"the translation in {file.filename}", -xyz_m @ directions.T)


def _is_good(mask: np.ndarray) -> np.ndarray:
    return (mask == 0) | (mask == ABOVE_BACKGROUND_FLAG)


def _tilt_deg(normal: np.ndarray) -> float:
    """Of a plane, from one that faces the beam."""
    return math.degrees(math.atan2(math.hypot(*normal[:2]), abs(normal[2])))


def _sides_m(detector: h5py.Group | None, basis: np.ndarray | None) -> list[np.ndarray | None]:
    """The pitch from row to row and from column to column."""
    sides_m = [lengths_m(detector, f"{axis}_pixel_size") for axis in "yx"]
    if basis is None:
        return sides_m
    lengths = np.linalg.norm(basis, axis=1)
    along_y_m, along_x_m = sides_m
    if along_y_m is None or along_x_m is None:
        return list(lengths)
    # Rows that run along x are x_pixel_size apart.
    is_swapped = np.allclose(lengths, [along_x_m.flat[0], along_y_m.flat[0]], rtol=1e-3, atol=0)
    return sides_m[::-1] if is_swapped else sides_m


def _geometry(file: h5py.File, basis: np.ndarray | None) -> dict[str, Any]:
    detector = file.get(DETECTOR)
    source = file.get(SOURCE)
    corner_m = lengths_m(detector, "corner_position")
    energy_ev = energies_ev(source, "energy", unit="J")
    if energy_ev is not None and energy_ev.max() * JOULES_PER_EV > MAX_JOULES:
        energy_ev *= JOULES_PER_EV
    return known(
        radiation="photon",
        wavelength=quantity(lengths_m(source, "wavelength"), "m"),
        energy=quantity(energy_ev, "eV"),
        distance=quantity(lengths_m(detector, "distance"), "m")
        or (corner_m is not None and quantity(corner_m.flat[-1], "m")),
        detector_pixel=[quantity(side_m, "m") for side_m in _sides_m(detector, basis)],
    )


def _unused(file: h5py.File, frames: StoredArray, basis: np.ndarray | None) -> list[str]:
    detector = file.get(DETECTOR, {})
    unused = [meaning for name, meaning in _UNUSED_OF_DETECTOR.items() if name in detector]
    monitor = numbers(file, *(name.replace("translation", "intensities") for name in _TRANSLATIONS))
    if monitor is not None and np.ptp(monitor):
        unused.append("each frame's incoming intensity; train_conf.refine: [object, probe, flux] fits it")
    normal = numbers(file, f"{SAMPLE}/surface_normal")
    if normal is None and (axes := numbers(file, f"{SAMPLE}/orientation")) is not None and axes.size == 6:
        normal = np.cross(*axes.reshape(2, 3))
    if normal is not None and normal.shape == (3,) and _tilt_deg(normal) > MAX_IGNORED_TILT_DEG:
        unused.append(f"that the sample is tilted by {_tilt_deg(normal):.0f}°; the image is its projection")
    corner_m = lengths_m(file, f"{DETECTOR}/corner_position")
    if basis is not None and corner_m is not None and corner_m.shape == (3,):
        unused += unused_center(frames, *(-basis @ corner_m / np.square(basis).sum(1) - 0.5))
    return unused


def _in_stated_order(stated: Stated, axes: str, has_basis: bool) -> Stated:
    """`axes` names the array's axes, such as translation:y:x. A basis says for itself how the rows run."""
    names = [name.strip() for name in axes.lower().split(":")]
    frames = stated.frames
    if frames is None or len(names) != len(frames.shape) or not {"x", "y"} <= set(names):
        return stated
    of_frame = [names.index("y"), names.index("x")]
    is_transposed = of_frame[0] > of_frame[1] and not has_basis
    order = [axis for axis in range(len(names)) if axis not in of_frame] + sorted(
        of_frame, reverse=is_transposed
    )
    masks = stated.frame_masks
    stated = replace(
        stated,
        frames=frames.reordered(order),
        frame_masks=masks and replace(masks, stored=masks.stored.reordered(order)),
    )
    if not is_transposed:
        return stated
    return replace(
        stated,
        good=None if stated.good is None else stated.good.T,
        response=None if stated.response is None else stated.response.T,
        dark=stated.dark and Turned(stated.dark, transposed),
    )


def describe(file: h5py.File) -> Stated | None:
    name = next((name for name in _FRAMES if name in file), None)
    if name is None:
        return None
    frames = array_in(file, name)
    basis = read_basis_m(file.get(DETECTOR))
    if basis is not None and (tilt_deg := _tilt_deg(np.cross(*basis))) > MAX_DETECTOR_TILT_DEG:
        raise Unmodelled(f"its detector is turned {tilt_deg:.0f}° from the beam, as for a reflection")
    stated = Stated(
        "CXI",
        frames,
        _geometry(file, basis),
        positions_from(lengths_m(file, *_TRANSLATIONS), basis, file, frames),
        are_axes_sure=True,
        dark=array_in(file, f"{DETECTOR}/data_dark") if f"{DETECTOR}/data_dark" in file else None,
        response=numbers(file, f"{DETECTOR}/qe_mask"),
        unused=tuple(_unused(file, frames, basis)),
    )
    stated = with_mask(stated, file.get(f"{DETECTOR}/mask"), _is_good)
    return _in_stated_order(stated, text_of(file[name].attrs.get("axes")), has_basis=basis is not None)
