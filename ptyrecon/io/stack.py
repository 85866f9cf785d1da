"""`stack.h5`: the scans of a series on one grid. It is written and read a scan at a time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np

from ptyrecon.io.files import DeferringFile, replacing
from ptyrecon.io.folder import STACK_NAME
from ptyrecon.io.formats import reading
from ptyrecon.io.formats.hdf5 import open_hdf5
from ptyrecon.io.projection import Projection
from ptyrecon.messages import InputError

View = TypeVar("View")

FORMAT_VERSION = 1
CHUNK_PX = 256
# What each image holds where nothing was scanned.
BLANKS = {"phase": np.float32(0), "amplitude": np.float32(1), "scanned": np.False_}


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, int]
    pixel_m: tuple[float, float]
    origin_m: tuple[float, float]  # the position of pixel [0, 0]

    @property
    def middle_m(self) -> np.ndarray:
        """(2,): the position of the pixel `shape // 2`."""
        return self.origin_m + np.array(self.shape) // 2 * self.pixel_m

    def factor_for(self, side_px: int) -> float:
        """By which it must be made coarser, to have no more pixels than a square of this side."""
        return max(1.0, math.sqrt(math.prod(self.shape)) / side_px)

    def coarser(self, factor: float) -> "Grid":
        """The same field about the same middle, with pixels so many times as large."""
        height, width = (2 * round(side // 2 / factor) + 1 for side in self.shape)
        pixel_m = (factor * self.pixel_m[0], factor * self.pixel_m[1])
        top_m, left_m = (self.middle_m - np.array([height, width]) // 2 * pixel_m).tolist()
        return Grid((height, width), pixel_m, (top_m, left_m))


class StackWriter:
    def __init__(self, file: h5py.File, grid: Grid, scans: int) -> None:
        self._file = file
        self._grid = grid
        # Chunks that are never written take no room, as with the tiles of a mosaic.
        self._layout = {"shape": (scans, *grid.shape), "chunks": (1, *np.minimum(grid.shape, CHUNK_PX))}
        for name, blank in BLANKS.items():
            file.create_dataset(name, dtype=blank.dtype, fillvalue=blank, **self._layout)
        file["phase"].attrs["units"] = "rad"

    def put(self, index: int, placed: Projection, **further: np.ndarray) -> None:
        """`placed` lies on the grid's pixels, and may cover only some. `further` are images like it."""
        top, left = np.rint(np.subtract(placed.origin_m, self._grid.origin_m) / placed.pixel_m).astype(int)
        height, width = placed.scanned.shape
        images = {"phase": placed.phase_rad, "amplitude": placed.amplitude, "scanned": placed.scanned}
        for name, image in (images | further).items():
            if name not in self._file:
                self._file.create_dataset(name, dtype=np.float32, **self._layout)
            self._file[name][index, top : top + height, left : left + width] = image

    def add(self, **arrays: np.ndarray) -> None:
        self._file.update(arrays)


@contextmanager
def writing_stack(
    folder: Path, grid: Grid, names: Sequence[str], facts: Mapping[str, Any]
) -> Iterator[StackWriter]:
    """`facts` become attributes, unless they are None."""
    with (
        replacing(folder / STACK_NAME) as partial,
        DeferringFile(partial) as raw,
        h5py.File(raw, "w") as file,
    ):
        file.attrs.update(format_version=FORMAT_VERSION, pixel_m=grid.pixel_m, origin_m=grid.origin_m)
        file.attrs.update({name: value for name, value in facts.items() if value is not None})
        file["names"] = np.array([name.encode(errors="replace") for name in names], h5py.string_dtype())
        yield StackWriter(file, grid, len(names))


@dataclass(frozen=True)
class Stack:
    """An open file. Its images are (scans, y, x) datasets, which are read as they are indexed."""

    purpose: str
    grid: Grid
    names: list[str]
    images: dict[str, h5py.Dataset]
    shifts_px: np.ndarray  # (scans, 2)
    angles_deg: np.ndarray | None  # (scans,), like the next two
    energies_ev: np.ndarray | None
    spectrum: np.ndarray | None
    beam_energy_ev: float | None  # of a tomogram


def _stack_in(file: h5py.File) -> Stack:
    def optional(name: str) -> np.ndarray | None:
        return file[name][()] if name in file else None

    if file.attrs["format_version"] > FORMAT_VERSION:
        raise InputError(f"{file.filename} is from a newer ptyrecon. Upgrade to read it.")
    height_m, width_m = file.attrs["pixel_m"].tolist()
    top_m, left_m = file.attrs["origin_m"].tolist()
    return Stack(
        purpose=str(file.attrs["purpose"]),
        grid=Grid(file["phase"].shape[1:], (height_m, width_m), (top_m, left_m)),
        names=list(file["names"].asstr()),
        images={name: file[name] for name in (*BLANKS, "optical_density") if name in BLANKS or name in file},
        shifts_px=file["shifts_px"][()],
        angles_deg=optional("angles_deg"),
        energies_ev=optional("energies_ev"),
        spectrum=optional("spectrum"),
        beam_energy_ev=file.attrs.get("energy_ev"),
    )


@contextmanager
def opened_as(path: Path, view_of: Callable[[h5py.File], View]) -> Iterator[View]:
    """One of a series' own files. Damage is refused, but the caller's errors are left as they are."""
    with reading(path, "series"):
        file = open_hdf5(path)
    with file:
        with reading(path, "series"):
            view = view_of(file)
        yield view


def open_stack(folder: Path) -> AbstractContextManager[Stack]:
    path = folder / STACK_NAME
    if not path.is_file():
        raise InputError(f"{folder} has no {STACK_NAME}. Give the folder of a series whose scans are done.")
    return opened_as(path, _stack_in)
