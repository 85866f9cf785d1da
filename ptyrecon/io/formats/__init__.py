"""Opens a file by its content, and finds an array in it."""

import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from ptyrecon.io.formats import empad, tiff, vendors
from ptyrecon.io.formats.base import Container, OneArray, StoredArray
from ptyrecon.io.formats.hdf5 import Hdf5File
from ptyrecon.io.formats.matlab import MatlabFile
from ptyrecon.io.formats.numpy_files import NpyFile, NpzFile
from ptyrecon.messages import InputError, suggest

MAX_WHOLE_ARRAY_VALUES = 2**28


@contextmanager
def reading(what: object, key: str) -> Iterator[None]:
    """Turn the libraries' complaints about a damaged file into a refusal."""
    try:
        yield
    except (
        OSError,
        EOFError,
        ValueError,
        RuntimeError,
        KeyError,
        IndexError,
        struct.error,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise InputError(
            f"cannot read {what}: {error}. Is the file whole, and may you read it?", key
        ) from None


def _by_content(path: Path) -> Container | None:
    if path.is_dir():
        return OneArray(path, "TIFF folder", tiff.open_folder(path))
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"\x93NUMPY"):
        return NpyFile(path)
    if start.startswith(b"PK"):
        return NpzFile(path)
    if h5py.is_hdf5(path):
        return MatlabFile(path) if start.startswith(b"MATLAB") else Hdf5File(path)
    if start.startswith(b"MATLAB"):
        raise InputError(f"{path} is in an older format of MATLAB. Save it with -v7.3.")
    if start.startswith(tiff.MAGICS):
        return OneArray(path, "TIFF", tiff.open_stack(path))
    is_xml = start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"<?xml", b"<root"))
    if is_xml:
        return OneArray(path, "EMPAD", empad.open_empad(path))
    if path.suffix.lower() == ".raw" and (xml := empad.xml_beside(path)):
        return OneArray(xml, "EMPAD", empad.open_empad(xml))
    vendor = path.with_suffix(".mib") if start.startswith(b"HDR,") else path
    return (
        OneArray(vendor, "vendor", vendors.VendorArray(vendor))
        if vendor.suffix.lower() in vendors.READERS
        else None
    )


def open_container(path: Path, key: str) -> Container:
    with reading(path, key):
        if not (path.is_file() or path.is_dir()):
            nearby = sorted(
                file.name for file in path.parent.glob("*" + (path.suffix or ".h5")) if file.is_file()
            )
            hint = suggest(path.name, nearby, most_listed=8) if nearby else "Check the path."
            raise InputError(f"there is no file {path}. {hint}", key)
        if container := _by_content(path):
            return container
    raise InputError(
        f"{path} is not HDF5, .npz or .npy, TIFF, EMPAD, or one of {', '.join(vendors.READERS)}. "
        "If it is raw binary, state its layout in data.raw.",
        key,
    )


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
