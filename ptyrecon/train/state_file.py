"""The arrays of `state.npz`. Those of a split object pass through it in parts, so no rank holds one whole."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

# In a zip member's own header: where the lengths of its name and of its extra field begin.
_LENGTHS_AT = 26


@dataclass(frozen=True)
class Streamed:
    """An array that comes in pieces, in C order."""

    shape: tuple[int, ...]
    dtype: np.dtype
    pieces: Iterator[np.ndarray]

    @classmethod
    def of(cls, array: np.ndarray) -> "Streamed":
        return cls(array.shape, array.dtype, iter([array]))


def write_arrays(file: BinaryIO, arrays: Mapping[str, Streamed]) -> None:
    """As `np.savez` would."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                npy.write_array_header_1_0(member, header)
                for piece in array.pieces:
                    member.write(piece.tobytes())


def check_arrays(path: Path) -> None:
    """Read them all once, for their checksums."""
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} has a wrong checksum")


def map_arrays(path: Path) -> dict[str, np.ndarray]:
    """Only the parts that are used get read."""
    arrays: dict[str, np.ndarray] = {}
    with path.open("rb") as file, zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            file.seek(member.header_offset + _LENGTHS_AT)
            file.seek(int(np.frombuffer(file.read(4), "<u2").sum()), io.SEEK_CUR)
            npy.read_magic(file)
            shape, is_fortran, dtype = npy.read_array_header_1_0(file)
            if dtype.hasobject:
                raise ValueError(f"{member.filename} holds Python objects")
            mapped = np.memmap(path, dtype, "r", file.tell(), shape, "F" if is_fortran else "C")
            arrays[member.filename.removesuffix(".npy")] = mapped
    return arrays
