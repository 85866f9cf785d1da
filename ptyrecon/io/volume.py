"""`volume.h5`: the refractive index n = 1 - δ + iβ of a specimen. It is written and read in slabs."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from ptyrecon.io.files import DeferringFile, replacing
from ptyrecon.io.folder import VOLUME_NAME
from ptyrecon.io.stack import Grid, opened_as
from ptyrecon.messages import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class VolumeFile:
    """An open file. Its (y, z, x) datasets are read as they are indexed."""

    delta: h5py.Dataset
    beta: h5py.Dataset
    voxel_m: tuple[float, float, float]
    wavelength_m: float

    @property
    def _voxel_rad(self) -> float:
        """The phase that light gains across an empty voxel."""
        return 2 * math.pi * self.voxel_m[2] / self.wavelength_m

    def put(self, rows: slice, log_amplitude: np.ndarray, phase_rad: np.ndarray) -> None:
        """Both are (rows, z, x): what each voxel adds to a ray that crosses it."""
        self.delta[rows] = phase_rad / -self._voxel_rad
        self.beta[rows] = log_amplitude / -self._voxel_rad

    def exponent(self) -> np.ndarray:
        """(y, z, x): all of it, as log-amplitude + i·phase."""
        return (self.beta[()] + 1j * self.delta[()]) * -self._voxel_rad


def _volume_in(file: h5py.File) -> VolumeFile:
    if file.attrs["format_version"] > FORMAT_VERSION:
        raise InputError(f"{file.filename} is from a newer ptyrecon. Upgrade to read it.")
    height_m, depth_m, width_m = np.broadcast_to(file.attrs["voxel_m"], 3).tolist()
    return VolumeFile(
        file["delta"], file["beta"], (height_m, depth_m, width_m), float(file.attrs["wavelength_m"])
    )


@contextmanager
def writing_volume(folder: Path, grid: Grid, wavelength_m: float, method: str) -> Iterator[VolumeFile]:
    """It has the rows and the width of the stack's grid."""
    height, width = grid.shape
    height_m, width_m = grid.pixel_m
    with (
        replacing(folder / VOLUME_NAME) as partial,
        DeferringFile(partial) as raw,
        h5py.File(raw, "w") as file,
    ):
        file.attrs.update(format_version=FORMAT_VERSION, wavelength_m=wavelength_m, method=method)
        file.attrs["voxel_m"] = width_m if math.isclose(height_m, width_m) else (height_m, width_m, width_m)
        for name in ("delta", "beta"):
            file.create_dataset(name, (height, width, width), np.float32)
        yield _volume_in(file)


def open_volume(folder: Path) -> AbstractContextManager[VolumeFile]:
    return opened_as(folder / VOLUME_NAME, _volume_in)
