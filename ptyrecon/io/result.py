"""`recon.h5`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ptyrecon.io.files import replacing
from ptyrecon.io.folder import RESULT_NAME
from ptyrecon.io.formats import find_array, open_container, read_whole, reading
from ptyrecon.messages import InputError
from ptyrecon.physics.optics import interaction_rad_per_va

FORMAT_VERSION = 1
_FACTS = {"wavelength_m": float, "radiation": str, "propagation": str}
_OPTIONAL = {
    "flux": "flux",
    "background": "background",
    "recorded_positions": "recorded_positions_m",
    "used": "is_used",
}


@dataclass(frozen=True)
class Reconstruction:
    transmission: np.ndarray  # (slices, y, x) complex
    phase_rad: np.ndarray  # (slices, y, x)
    is_unwrapped: bool
    probe: np.ndarray  # (modes, y, x) complex, centred
    positions_m: np.ndarray  # (frames, 2)
    pixel_m: tuple[float, float]
    origin_m: tuple[float, float]
    flux: np.ndarray | None = None  # (frames,)
    background: np.ndarray | None = None  # (y, x) counts, laid out like the frames
    recorded_positions_m: np.ndarray | None = None  # (frames, 2), before they were refined
    is_used: np.ndarray | None = None  # (frames,) bool; None if all frames were
    wavelength_m: float | None = None
    radiation: str | None = None
    propagation: str = "far"

    @property
    def positions_px(self) -> np.ndarray:
        """Of the frames that were used."""
        return (self.positions_m[self.used] - self.origin_m) / self.pixel_m

    @property
    def used(self) -> np.ndarray | slice:
        return slice(None) if self.is_used is None else self.is_used.astype(bool)

    def projected_potential_va(self) -> np.ndarray | None:
        """(y, x) in V·Å, up to an offset; None unless the beam is of electrons of a known wavelength."""
        if self.radiation != "electron" or self.wavelength_m is None:
            return None
        return self.phase_rad.sum(0) / interaction_rad_per_va(self.wavelength_m)


def write_result(result: Reconstruction, folder: Path) -> None:
    with replacing(folder / RESULT_NAME) as partial, h5py.File(partial, "w", locking=False) as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file["object"] = result.transmission
        file["object"].attrs.update(pixel_m=result.pixel_m, origin_m=result.origin_m)
        file["phase"] = result.phase_rad
        file["phase"].attrs["unwrapped"] = int(result.is_unwrapped)
        file["probe"] = result.probe
        file["positions"] = result.positions_m
        file.attrs.update({key: value for key in _FACTS if (value := getattr(result, key))})
        if (potential_va := result.projected_potential_va()) is not None:
            file["projected_potential"] = potential_va
            file["projected_potential"].attrs["units"] = "V Å"
        for name, field in _OPTIONAL.items():
            if (values := getattr(result, field)) is not None:
                file[name] = values


def read_result(path: Path, key: str) -> Reconstruction:
    """`key` is the design key that named the file."""
    container = open_container(path, key)
    with reading(path, key):
        version = container.attributes(("format_version",)).get("format_version")
    if not isinstance(version, int | np.integer):
        raise InputError(
            f"{path} is not a result of ptyrecon: it has no format_version. Name a recon.h5.", key
        )
    if version > FORMAT_VERSION:
        raise InputError(f"{path} has format {version}, from a newer ptyrecon. Upgrade to read it.", key)
    names = ("object", "phase", "probe", "positions")
    transmission, phase, probe, positions = (
        read_whole(find_array(container, name, key), key) for name in names
    )
    optional = {
        field: read_whole(find_array(container, name, key), key)
        for name, field in _OPTIONAL.items()
        if name in container.names()
    }
    fitting = {
        "flux": positions.shape[:1],
        "is_used": positions.shape[:1],
        "background": probe.shape[1:],
        "recorded_positions_m": positions.shape,
    }
    with reading(path, key):
        grid = container.attributes(("pixel_m", "origin_m"), of="object")
        pixel_m, origin_m = (np.array(grid.get(name, []), float) for name in ("pixel_m", "origin_m"))
        facts = {name: _FACTS[name](value) for name, value in container.attributes(tuple(_FACTS)).items()}
        is_unwrapped = bool(container.attributes(("unwrapped",), of="phase").get("unwrapped"))
    shapes = (transmission.ndim, probe.ndim, phase.shape, positions.shape[1:], pixel_m.shape, origin_m.shape)
    is_finite = all(
        np.isfinite(array).all()
        for array in (transmission, phase, probe, positions, pixel_m, origin_m, *optional.values())
    )
    if shapes != (3, 3, transmission.shape, (2,), (2,), (2,)) or not (
        is_finite
        and probe.any()
        and transmission.any()
        and all(values.shape == fitting[field] for field, values in optional.items())
        and np.all(optional.get("flux", 1) > 0)
    ):
        raise InputError(f"{path} is damaged: its arrays are empty, not finite, or do not fit together.", key)
    pixel, origin = (tuple(pair.tolist()) for pair in (pixel_m, origin_m))
    extras: dict[str, Any] = optional | facts
    return Reconstruction(
        transmission,
        phase,
        is_unwrapped,
        probe.astype(complex),
        positions,
        pixel,
        origin,
        **extras,
    )
