"""Opens a file by its content, and finds an array in it."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from ptyrecon.data.formats.base import Container, StoredArray
from ptyrecon.data.formats.hdf5 import Hdf5File
from ptyrecon.data.formats.numpy_files import NpyFile, NpzFile
from ptyrecon.problems import InputError, suggest

MAX_WHOLE_ARRAY_VALUES = 2**28


@contextmanager
def reading(what: object, key: str) -> Iterator[None]:
    """Turn the libraries' complaints about a damaged file into a refusal."""
    try:
        yield
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"cannot read {what}: {error}. Is the file whole, and may you read it?", key
        ) from None


def open_container(path: Path, key: str) -> Container:
    with reading(path, key):
        if not path.is_file():
            nearby = sorted(
                file.name for file in path.parent.glob("*" + (path.suffix or ".h5")) if file.is_file()
            )
            hint = suggest(path.name, nearby, most_listed=8) if nearby else "Check the path."
            raise InputError(f"there is no file {path}. {hint}", key)
        with path.open("rb") as file:
            magic = file.read(6)
        if magic == b"\x93NUMPY":
            return NpyFile(path)
        if magic.startswith(b"PK"):
            return NpzFile(path)
        if h5py.is_hdf5(path):
            return Hdf5File(path)
    raise InputError(f"{path} is not HDF5, .npz or .npy, the formats that this version reads.", key)


def find_array(container: Container, name: str | None, key: str, min_axes: int = 0) -> StoredArray:
    """The array of that name; without a name, the only one with at least `min_axes` axes."""
    with reading(container.path, key):
        if name is None:
            arrays = [array for array in map(container.array, container.names()) if array]
            fitting = [array for array in arrays if len(array.shape) >= min_axes]
            if len(fitting) != 1:
                names = ", ".join(container.names()[:30]) or "(none)"
                raise InputError(f"name the array to use in {container.path}. It holds: {names}.", key)
            found = fitting[0]
        elif array := container.array(name):
            found = array
        else:
            raise InputError(
                f"{container.path} has no array '{name}'. {suggest(name, container.names())}", key
            )
    if found.dtype.kind not in "biufc" or math.prod(found.shape) == 0:
        raise InputError(f"{found.label} holds no numbers: it is {found.dtype} of shape {found.shape}.", key)
    return found


def read_whole(array: StoredArray, key: str) -> np.ndarray:
    if math.prod(array.shape) > MAX_WHOLE_ARRAY_VALUES:
        raise InputError(
            f"{array.label} has shape {array.shape}, above the limit of {MAX_WHOLE_ARRAY_VALUES} values. "
            "Is it the right array?",
            key,
        )
    with reading(array.label, key):
        return array.read()
