"""Recognises how a file's arrays make up a scan. Each HDF5 layout returns None for the others."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ptyrecon.design.data_keys import Data
from ptyrecon.io.formats import Container, find_array, open_container, reading
from ptyrecon.io.formats.base import OneArray
from ptyrecon.io.formats.hdf5 import Hdf5File, open_hdf5
from ptyrecon.io.formats.matlab import MatlabFile
from ptyrecon.io.formats.raw import RawArray
from ptyrecon.io.formats.vendors import VendorArray
from ptyrecon.io.layouts import cxi, dectris, fold_slice, microscopes, nexus, ptyd, ptylab
from ptyrecon.io.layouts.base import Stated

# NeXus comes first, as its files may also be valid CXI with another meaning of the source's energy.
HDF5_LAYOUTS = (
    nexus.describe,
    cxi.describe,
    dectris.describe,
    ptyd.describe,
    ptylab.describe,
    microscopes.describe_emd,
    fold_slice.describe,
)
# Root attributes of any HDF5 file, with the key and the unit that each stands for.
ROOT_ATTRIBUTES = {
    "radiation": ("radiation", ""),
    "energy_eV": ("energy", " eV"),
    "wavelength_m": ("wavelength", " m"),
    "distance_m": ("distance", " m"),
    "detector_pixel_m": ("detector_pixel", " m"),
}


def _root_geometry(container: Container) -> dict[str, str | list[str]]:
    geometry: dict[str, str | list[str]] = {}
    for attribute, stored in container.attributes(tuple(ROOT_ATTRIBUTES)).items():
        key, unit = ROOT_ATTRIBUTES[attribute]
        values = [f"{value}{unit}" for value in np.ravel(stored).astype(str)]
        geometry[key] = values[0] if len(values) == 1 else values
    return geometry


def _describe(container: Container) -> Stated:
    if isinstance(container, MatlabFile):
        return Stated("MATLAB v7.3", raster_axes=("x", "y"))  # its first scan axis runs fastest
    if isinstance(container, Hdf5File):
        with open_hdf5(container.path) as file:
            stated = next(filter(None, (describe(file) for describe in HDF5_LAYOUTS)), Stated("HDF5"))
        return replace(stated, geometry=_root_geometry(container) | stated.geometry)
    if not isinstance(container, OneArray):
        return Stated("NumPy")
    if container.kind == "EMPAD":
        return microscopes.describe_empad(container.path, container.stored)
    if isinstance(container.stored, VendorArray):
        return microscopes.describe_vendor(container.stored)
    return Stated(container.kind, container.stored)


def open_scan_file(data: Data, needs_frames: bool = True) -> tuple[Container, Stated]:
    """The file, and what it states. Its frames are those that the design names, if it names any."""
    path = Path(data.file)
    key = "data.file"
    if raw := data.raw:
        with reading(path, "data.raw"):
            stored = RawArray(path, raw.shape, np.dtype(raw.dtype), raw.offset, raw.gap).checked()
        container: Container = OneArray(path, "raw binary", stored)
    else:
        container = open_container(path, key)
    with reading(path, key):
        stated = _describe(container)
    if data.frames or (needs_frames and stated.frames is None):
        stated = replace(stated, frames=find_array(container, data.frames, "data.frames", min_axes=3))
    return container, stated
