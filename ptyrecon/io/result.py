"""`recon.h5`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ptyrecon.io.files import DeferringFile, replacing
from ptyrecon.io.folder import RESULT_NAME
from ptyrecon.io.formats import find_array, open_container, read_whole, reading
from ptyrecon.io.formats.base import Container
from ptyrecon.io.formats.hdf5 import open_hdf5
from ptyrecon.io.large_images import bands, is_wide
from ptyrecon.io.projection import REFERENCE_TEXTS, Projection
from ptyrecon.messages import InputError
from ptyrecon.physics.optics import interaction_rad_per_va

FORMAT_VERSION = 1
PUPIL_PIXEL = "pupil_pixel_per_m"  # among the corrections of Fourier ptychography
_FACTS = {"wavelength_m": float, "radiation": str, "propagation": str, "distance_m": float}
# Every other array of numbers in the file belongs to a correction, which knows what it means.
_CORE_DATASETS = {
    "object",
    "phase",
    "probe",
    "positions",
    "recorded_positions",
    "used",
    "mask",
    "lost_pixels",
    "projected_potential",
    "projected_phase",
    "projected_amplitude",
    "height",
    "scanned",
    "empty_space",
}


@dataclass(frozen=True)
class Reconstruction:
    """The images of a wide object may lie in a file; see `large_images`."""

    transmission: np.ndarray  # (slices, y, x) complex
    phase_rad: np.ndarray  # (slices, y, x)
    is_unwrapped: bool
    probe: np.ndarray  # (modes, y, x) complex, centred
    positions_m: np.ndarray  # (frames, 2)
    pixel_m: tuple[float, float]
    origin_m: tuple[float, float]
    corrections: Mapping[str, np.ndarray] = field(default_factory=dict)  # by the names of their datasets
    recorded_positions_m: np.ndarray | None = None  # (frames, 2), before they were refined
    is_used: np.ndarray | None = None  # (frames,) bool; None if all frames were
    wavelength_m: float | None = None
    radiation: str | None = None
    propagation: str = "far"
    distance_m: float | None = (
        None  # to the detector; in the near field, that of the equivalent parallel beam
    )
    slice_m: float | None = None  # from one slice to the next
    mask: np.ndarray | None = None  # (y, x) bool, true where a pixel was used
    lost_pixels: np.ndarray | None = None  # (frames,): how many more each frame lacks; None if none does
    projection: Projection | None = None  # None until it has been worked out
    thinned_by: int = 1  # in a picture's copy: the stride at which the object was taken, but not the probe

    @property
    def is_fourier(self) -> bool:
        """Then the probe is the pupil, and the positions are those of the LEDs."""
        return self.propagation == "fourier"

    @property
    def probe_pixel_m(self) -> tuple[float, float] | None:
        """A pupil's pixel is no length."""
        return (
            None
            if self.is_fourier
            else (self.pixel_m[0] / self.thinned_by, self.pixel_m[1] / self.thinned_by)
        )

    @property
    def positions_px(self) -> np.ndarray:
        """Of the frames that were used. Images each show all of the object, so they give its corners."""
        if self.is_fourier:
            return np.indices((2, 2)).reshape(2, -1).T * (np.array(self.phase_rad.shape[1:]) - 1.0)
        return (self.positions_m[self.used] - self.origin_m) / self.pixel_m

    @property
    def used(self) -> np.ndarray | slice:
        return slice(None) if self.is_used is None else self.is_used.astype(bool)

    @property
    def is_whole(self) -> bool:
        """Whether its arrays are finite, not blank, and fit together."""
        positions_m = self.positions_m
        recorded_m = positions_m if self.recorded_positions_m is None else self.recorded_positions_m
        fit_together = (
            self.transmission.ndim == self.probe.ndim == 3
            and self.phase_rad.shape == self.transmission.shape
            and positions_m.shape[1:] == np.shape(self.pixel_m) == np.shape(self.origin_m) == (2,)
            and recorded_m.shape == positions_m.shape
            and (self.is_used is None or self.is_used.shape == positions_m.shape[:1])
        )
        if projection := self.projection:
            images = (projection.phase_rad, projection.amplitude, projection.scanned, projection.empty)
            fit_together &= all(image.shape == self.phase_rad.shape[1:] for image in images)
            fit_together &= projection.reference in REFERENCE_TEXTS and bool(projection.scanned[:, :].any())
        arrays = (self.probe, positions_m, recorded_m, self.pixel_m, self.origin_m)
        if not (fit_together and all(np.isfinite(array).all() for array in arrays) and self.probe.any()):
            return False
        is_blank = True
        for rows in bands(self.transmission.shape):
            transmission = self.transmission[:, rows, :]
            if not (np.isfinite(transmission).all() and np.isfinite(self.phase_rad[:, rows, :]).all()):
                return False
            is_blank &= not transmission.any()
        return not is_blank

    def in_memory(self) -> "Reconstruction":
        return replace(self, transmission=self.transmission[:, :, :], phase_rad=self.phase_rad[:, :, :])

    def complex_correction(self, name: str) -> np.ndarray | None:
        """One that is stored with a last axis of 2, for its real and imaginary parts."""
        split = self.corrections.get(name)
        return None if split is None else split[..., 0] + 1j * split[..., 1]

    def probes_for(self, wavelengths_m: np.ndarray) -> np.ndarray | None:
        """(colours, modes, y, x), if it was fitted with these colours."""
        own_m = self.corrections.get("wavelengths_m", np.zeros(0))
        probes = self.complex_correction("probe_by_colour")
        if probes is None or probes.shape != (*wavelengths_m.shape, *self.probe.shape):
            return None
        return (
            probes
            if own_m.shape == wavelengths_m.shape and np.allclose(own_m, wavelengths_m, atol=0)
            else None
        )

    @property
    def incidence_rad(self) -> float | None:
        stored = self.corrections.get("incidence_rad")
        return None if stored is None else float(stored.flat[0])

    @property
    def beam_pixel_m(self) -> tuple[float, float]:
        """The pixel as the beam sees it."""
        return self.pixel_m[0], self.pixel_m[1] * math.cos(self.incidence_rad or 0)

    @property
    def height_m_per_rad(self) -> float | None:
        """In reflection. A raised area shortens the wave's way, on the way in and on the way out."""
        if self.incidence_rad is None or self.wavelength_m is None:
            return None
        return -self.wavelength_m / (4 * math.pi * math.cos(self.incidence_rad))

    def projected_potential_va(self, rows: slice = slice(None)) -> np.ndarray | None:
        """(y, x) in V·Å, up to an offset; None unless the beam is of electrons of a known wavelength."""
        if self.radiation != "electron" or self.wavelength_m is None:
            return None
        return self.phase_rad[:, rows, :].sum(0) / interaction_rad_per_va(self.wavelength_m)


def _write_by_bands(file: h5py.File, name: str, images: np.ndarray) -> h5py.Dataset:
    dataset = file.create_dataset(name, images.shape, images.dtype)
    for rows in bands(images.shape):
        dataset[..., rows, :] = images[..., rows, :]
    return dataset


def _write_projection(projection: Projection, file: h5py.File) -> None:
    phase = _write_by_bands(file, "projected_phase", projection.phase_rad)
    phase.attrs.update(units="rad", reference=projection.reference)
    _write_by_bands(file, "projected_amplitude", projection.amplitude)
    _write_by_bands(file, "scanned", projection.scanned)
    _write_by_bands(file, "empty_space", projection.empty)


def _write_potential(result: Reconstruction, file: h5py.File) -> None:
    shape = result.phase_rad.shape[1:]
    for rows in bands(shape):
        potential_va = result.projected_potential_va(rows)
        if potential_va is None:
            return
        file.require_dataset("projected_potential", shape, potential_va.dtype)[rows] = potential_va
    file["projected_potential"].attrs["units"] = "V Å"


def _write_height(phase_rad: np.ndarray, height_m_per_rad: float, file: h5py.File) -> None:
    height = file.create_dataset("height", phase_rad.shape, phase_rad.dtype)
    height.attrs["units"] = "m"
    for rows in bands(phase_rad.shape):
        height[rows] = phase_rad[rows, :] * height_m_per_rad


def write_result(result: Reconstruction, folder: Path) -> None:
    with (
        replacing(folder / RESULT_NAME) as partial,
        DeferringFile(partial) as raw,
        h5py.File(raw, "w") as file,
    ):
        file.attrs["format_version"] = FORMAT_VERSION
        _write_by_bands(file, "object", result.transmission)
        file["object"].attrs.update(pixel_m=result.pixel_m, origin_m=result.origin_m)
        _write_by_bands(file, "phase", result.phase_rad)
        file["phase"].attrs["unwrapped"] = int(result.is_unwrapped)
        file["probe"] = result.probe
        file["positions"] = result.positions_m
        file.attrs.update({key: getattr(result, key) for key in _FACTS if getattr(result, key)})
        _write_potential(result, file)
        if result.slice_m:
            file["object"].attrs["slice_m"] = result.slice_m
        optional = {
            "recorded_positions": result.recorded_positions_m,
            "used": result.is_used,
            "mask": result.mask,
            "lost_pixels": result.lost_pixels,
        }
        file.update({name: values for name, values in optional.items() if values is not None})
        file.update(result.corrections)
        if result.projection:
            _write_projection(result.projection, file)
        if result.projection and result.height_m_per_rad:
            _write_height(result.projection.phase_rad, result.height_m_per_rad, file)


def _check_version(container: Container, path: Path, key: str) -> None:
    with reading(path, key):
        version = container.attributes(("format_version",)).get("format_version")
    if not isinstance(version, int | np.integer):
        raise InputError(
            f"{path} is not a result of ptyrecon: it has no format_version. Name a recon.h5.", key
        )
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, from a newer ptyrecon. Upgrade to read it.", key)


def _read_corrections(container: Container, key: str) -> dict[str, np.ndarray]:
    with reading(container.path, key):
        others = {name: container.array(name) for name in container.names() if name not in _CORE_DATASETS}
    return {
        name: read_whole(array, key)
        for name, array in others.items()
        if "/" not in name and array and array.dtype.kind in "iuf"
    }


def read_result(path: Path, key: str, as_start: bool = False) -> Reconstruction:
    """`key` is the design key that named the file. `as_start` leaves a wide object in it, unprojected."""
    container = open_container(path, key)
    _check_version(container, path, key)

    def dataset(name: str) -> np.ndarray:
        return read_whole(find_array(container, name, key), key)

    def optional(name: str) -> np.ndarray | None:
        return dataset(name) if name in container.names() else None

    stays_in_file = as_start and is_wide(find_array(container, "object", key).shape)

    def images(name: str) -> np.ndarray:
        if not stays_in_file:
            return dataset(name)
        find_array(container, name, key)
        with reading(path, key):
            return open_hdf5(path)[name]

    transmission = images("object")
    phase_rad = images("phase")
    with reading(path, key):
        stated = container.attributes(("pixel_m", "origin_m", "slice_m"), of="object")
        fields: dict[str, Any] = {
            name: tuple(np.ravel(stated.get(name, [])).astype(float).tolist())
            for name in ("pixel_m", "origin_m")
        }
        fields |= {name: _FACTS[name](value) for name, value in container.attributes(tuple(_FACTS)).items()}
        fields["slice_m"] = float(np.ravel(stated["slice_m"])[0]) if "slice_m" in stated else None
        is_unwrapped = bool(container.attributes(("unwrapped",), of="phase").get("unwrapped"))
        reference = "projected_phase" in container.names() and container.attributes(
            ("reference",), of="projected_phase"
        ).get("reference")
    if reference and not stays_in_file:
        fields["projection"] = Projection(
            phase_rad=dataset("projected_phase"),
            amplitude=dataset("projected_amplitude"),
            scanned=dataset("scanned").astype(bool),
            empty=dataset("empty_space").astype(bool),
            reference=reference,
            pixel_m=fields["pixel_m"],
            origin_m=fields["origin_m"],
        )
    result = Reconstruction(
        transmission=transmission,
        phase_rad=phase_rad,
        is_unwrapped=is_unwrapped,
        probe=dataset("probe").astype(complex),
        positions_m=dataset("positions"),
        corrections=_read_corrections(container, key),
        recorded_positions_m=optional("recorded_positions"),
        is_used=optional("used"),
        mask=optional("mask"),
        lost_pixels=optional("lost_pixels"),
        **fields,
    )
    with reading(path, key):
        is_whole = result.is_whole
    if not is_whole:
        raise InputError(f"{path} is damaged: its arrays are empty, not finite, or do not fit together.", key)
    return result
