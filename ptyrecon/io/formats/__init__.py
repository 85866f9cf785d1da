"""Opens a file by its content, and finds an array in it."""

import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from ptyrecon.design.data_keys import RawLayout
from ptyrecon.design.paths import is_wildcard
from ptyrecon.io.formats import camera_images, empad, tiff, vendors, zarr_store
from ptyrecon.io.formats.base import Container, OneArray, StoredArray
from ptyrecon.io.formats.hdf5 import OPEN_FOR_WRITING, Hdf5File
from ptyrecon.io.formats.in_memory import lent_as
from ptyrecon.io.formats.matlab import MatlabFile, OldMatlabFile
from ptyrecon.io.formats.numpy_files import NpyFile, NpzFile
from ptyrecon.io.formats.raw import RawArray
from ptyrecon.io.formats.series import Series, SeriesFrames
from ptyrecon.io.formats.zarr_store import ZarrStore
from ptyrecon.io.growing import files_may_grow
from ptyrecon.messages import InputError, suggest

MAX_WHOLE_ARRAY_VALUES = 2**28
MIN_IMAGE_SIDE_PX = 4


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
        cure = "Is the file whole, and may you read it?"
        if OPEN_FOR_WRITING in str(error) and not files_may_grow.get():
            cure = "If it is still being written, or its writer was killed, train with --live."
        raise InputError(f"cannot read {what}: {error}. {cure}", key) from None


def _zipped(path: Path) -> Container:
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if any(name.endswith("data.pkl") for name in names):
        raise InputError(
            f"{path} is a pickle of torch's, and ptyrecon unpickles nothing. Save it as HDF5 or .npy."
        )
    return ZarrStore(path) if set(zarr_store.MARKS) & set(names) else NpzFile(path)


def _by_content(path: Path, key: str) -> Container | None:
    if path.is_dir():
        return ZarrStore(path)
    with path.open("rb") as file:
        start = file.read(64)
    if start.startswith(b"\x93NUMPY"):
        return NpyFile(path)
    if start.startswith(b"PK"):
        return _zipped(path)
    if start.startswith(tiff.MAGICS):
        return OneArray(path, "TIFF", tiff.open_stack(path, key))
    if h5py.is_hdf5(path):
        return MatlabFile(path) if start.startswith(b"MATLAB") else Hdf5File(path)
    if start.startswith(b"MATLAB"):
        return OldMatlabFile(path)
    if start.startswith(camera_images.PNG_MAGIC):
        return OneArray(path, "PNG", camera_images.open_png(path, key))
    is_xml = start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"<?xml", b"<root"))
    if is_xml:
        return OneArray(path, "EMPAD", empad.open_empad(path))
    if path.suffix.lower() == ".raw" and (xml := empad.xml_beside(path)):
        return OneArray(xml, "EMPAD", empad.open_empad(xml))
    if start.startswith(b"HDR,"):
        return vendors.MerlinFile(path.with_suffix(".mib"))
    if path.suffix.lower() == ".mib":
        return vendors.MerlinFile(path)
    return vendors.VendorFile(path) if path.suffix.lower() in vendors.READERS else None


def _open_file(path: Path, key: str, raw: RawLayout | None) -> Container:
    if path.is_file() and not path.stat().st_size:
        raise InputError(
            f"{path} is empty. If its writer was stopped before it began, move it elsewhere.", key
        )
    if raw:
        with reading(path, "data.raw"):
            stored = RawArray(path, raw.shape, np.dtype(raw.dtype), raw.offset, raw.gap).checked()
        return OneArray(path, "raw binary", stored)
    with reading(path, key):
        if container := _by_content(path, key):
            return container
    raise InputError(
        f"{path} is not HDF5, .npz or .npy, zarr, MATLAB, TIFF, PNG, EMPAD, "
        f"or one of {', '.join(vendors.READERS)}. "
        "If it is raw binary, state its layout in data.raw.",
        key,
    )


def _holds_images(file: Path, raw: RawLayout | None) -> bool:
    """Unlike the files of settings that a detector may write beside its frames."""
    with suppress(InputError), reading(file, ""):
        container = _open_file(file, "", raw)
        return any(array and _has_axes(array, 2) for array in map(container.array, container.names()))
    return False


def open_container(path: Path, key: str, raw: RawLayout | None = None) -> Container:
    if lent := lent_as(path):
        return lent
    with reading(path, key):
        if path.is_file() or zarr_store.is_zarr_folder(path):
            return _open_file(path, key, raw)
        if path.is_dir() or is_wildcard(path):
            return Series(path, partial(_open_file, key=key, raw=raw), partial(_holds_images, raw=raw))
        nearby = sorted(
            file.name for file in path.parent.glob("*" + (path.suffix or ".h5")) if file.is_file()
        )
    hint = suggest(path.name, nearby, most_listed=8) if nearby else "Check the path."
    raise InputError(f"there is no file {path}. {hint}", key)


def _has_axes(array: StoredArray, least: int) -> bool:
    """Numbers and lists, which MATLAB also gives two axes, are no images."""
    return len(array.shape) >= least and (least != 2 or min(array.frame_shape) >= MIN_IMAGE_SIDE_PX)


def find_array(container: Container, name: str | None, key: str, min_axes: int = 0) -> StoredArray:
    """The array of that name; without a name, the only one with at least `min_axes` axes."""
    with reading(container.path, key):
        if name is None:
            arrays = [array for array in map(container.array, container.names()) if array]
            fitting = [array for array in arrays if _has_axes(array, min_axes)]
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


def find_frames(container: Container, name: str | None, key: str, min_axes: int = 2) -> StoredArray:
    """Like `find_array`, but from all the files of a series."""
    if not isinstance(container, Series):
        return find_array(container, name, key, min_axes)

    def frames_in(file: Path) -> StoredArray:
        frames = find_array(container.open_file(file), name, key, min_axes=2)
        if len(frames.shape) < 2:
            raise ValueError(f"{frames.label} has shape {frames.shape}, and so is no frame")
        return frames

    with reading(container.path, key):
        return SeriesFrames(container, frames_in)


def read_whole(array: StoredArray, key: str) -> np.ndarray:
    if math.prod(array.shape) > MAX_WHOLE_ARRAY_VALUES:
        raise InputError(
            f"{array.label} has shape {array.shape}, above the limit of {MAX_WHOLE_ARRAY_VALUES} values. "
            "Is it the right array?",
            key,
        )
    with reading(array.label, key):
        return array.read()
