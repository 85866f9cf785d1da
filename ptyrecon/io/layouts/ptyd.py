"""PtyPy's prepared data. Its energy is in keV, and its pairs are (y, x).

`meta` describes the frames as stored. `info` holds the settings with which they were prepared: its darks and
flat fields are already applied, but only it tells the radiation and the propagation.
"""

import h5py
import numpy as np

from ptyrecon.io.formats.base import LoadedArray
from ptyrecon.io.formats.views import FrameMasks, Stacked
from ptyrecon.io.layouts.base import Stated, array_in, center_on, known, numbers, pair, quantity, text_of
from ptyrecon.physics.optics import photon_wavelength_m

# Electrons are stored as the photons of their wavelength. No X-rays that are used are as hard as this.
MAX_PHOTON_KEV = 150
_PROPAGATIONS = {"nearfield": "near", "farfield": "far"}


def _chunks(file: h5py.File) -> list[str]:
    chunks = [f"chunks/{name}" for name in sorted(filter(str.isdecimal, file["chunks"]), key=int)]
    if not chunks:
        raise ValueError("it has no chunks of frames")
    for chunk in chunks:
        if file.get(chunk) is None:
            raise FileNotFoundError(
                f"{chunk} is in {file.get(chunk, getlink=True).filename}, which is missing"
            )
    return chunks


def _positions(file: h5py.File, chunks: list[str]) -> LoadedArray | None:
    tables = [table for chunk in chunks if (table := numbers(file, f"{chunk}/positions")) is not None]
    return LoadedArray(f"the positions in {file.filename}", np.concatenate(tables)) if tables else None


def _frame_masks(file: h5py.File, chunks: list[str]) -> FrameMasks | None:
    names = [f"{chunk}/weights" for chunk in chunks]
    if not all(getattr(file.get(name), "ndim", 0) == 3 and file[name].size for name in names):
        return None
    return FrameMasks(
        Stacked(file.filename, [array_in(file, name) for name in names]), lambda weights: weights > 0
    )


def describe(file: h5py.File) -> Stated | None:
    meta = file.get("meta")
    if not (isinstance(meta, h5py.Group) and isinstance(file.get("chunks"), h5py.Group)):
        return None
    chunks = _chunks(file)
    frames = Stacked(file.filename, [array_in(file, f"{chunk}/data") for chunk in chunks])
    energies_kev = numbers(meta, "energy")
    energy_kev = 0.0 if energies_kev is None else float(energies_kev.flat[0])
    is_hard = energy_kev > MAX_PHOTON_KEV
    is_electron = np.any(numbers(file, "meta/electron_data", "info/electron_data"))
    by_wavelength = energy_kev > 0 and (is_electron or is_hard)
    propagation = text_of(meta.get("propagation")) or text_of(file.get("info/propagation"))
    geometry = known(
        radiation="electron" if is_electron else not is_hard and "photon",
        energy=not by_wavelength and quantity(energy_kev, "keV"),
        wavelength=by_wavelength and quantity(photon_wavelength_m(1e3 * energy_kev), "m"),
        distance=quantity(numbers(meta, "distance"), "m"),
        detector_pixel=pair(numbers(meta, "psize"), "m"),
        propagation=_PROPAGATIONS.get(propagation),
    )
    center = numbers(meta, "center")
    masks = _frame_masks(file, chunks)
    shared = None if masks else numbers(file, f"{chunks[0]}/weights", "meta/weight2d", "info/weight2d")
    return Stated(
        "PtyPy",
        frames,
        geometry,
        _positions(file, chunks),
        good=shared > 0 if shared is not None and shared.ndim == 2 else None,
        frame_masks=masks,
        center=center_on(frames, *np.ravel(np.nan if center is None else center)[[0, -1]]),
        are_axes_sure=True,
        cannot_state=tuple({"radiation", "propagation"} - geometry.keys()),
    )
