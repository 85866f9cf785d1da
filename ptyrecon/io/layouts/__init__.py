"""Recognises how a file's arrays make up a scan. Each HDF5 layout returns None for the others."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ptyrecon.design.data_keys import Data
from ptyrecon.io.formats import find_array, open_container, reading
from ptyrecon.io.formats.base import Container, OneArray
from ptyrecon.io.formats.hdf5 import Hdf5File, open_hdf5
from ptyrecon.io.formats.matlab import MatlabFile, OldMatlabFile
from ptyrecon.io.formats.series import Series
from ptyrecon.io.formats.vendors import MerlinFile, VendorFile
from ptyrecon.io.formats.zarr_store import ZarrStore
from ptyrecon.io.layouts import (
    abtem,
    cxi,
    dectris,
    emd,
    fold_slice,
    hyperspy,
    merlin,
    microscopes,
    nexus,
    ptyd,
    ptylab,
)
from ptyrecon.io.layouts.axes import scan_first_by_content
from ptyrecon.io.layouts.base import Stated, Unmodelled
from ptyrecon.io.layouts.series import describe_series
from ptyrecon.messages import InputError

# NeXus comes first, as its files may also be valid CXI with another meaning of the source's energy.
HDF5_LAYOUTS = (
    nexus.describe,
    cxi.describe,
    dectris.describe,
    ptyd.describe,
    ptylab.describe,
    microscopes.describe_events,
    fold_slice.describe,
)
# Root attributes of any HDF5 or zarr file, with the key and the unit that each stands for.
ROOT_ATTRIBUTES = {
    "radiation": ("radiation", ""),
    "energy_eV": ("energy", " eV"),
    "wavelength_m": ("wavelength", " m"),
    "distance_m": ("distance", " m"),
    "detector_pixel_m": ("detector_pixel", " m"),
}
KEY = "data.file"


def _root_geometry(container: Container) -> dict[str, str | list[str]]:
    geometry: dict[str, str | list[str]] = {}
    for attribute, stored in container.attributes(tuple(ROOT_ATTRIBUTES)).items():
        key, unit = ROOT_ATTRIBUTES[attribute]
        values = [f"{value}{unit}" for value in np.ravel(stored).astype(str)]
        geometry[key] = values[0] if len(values) == 1 else values
    return geometry


def _by_layout(container: Container, name: str | None) -> Stated:
    """`name` is that of the frames, if the design gives it."""
    if isinstance(container, MatlabFile):
        version = "v5 to v7" if isinstance(container, OldMatlabFile) else "v7.3"
        return Stated(f"MATLAB {version}", raster_axes=("x", "y"))  # its first scan axis runs fastest
    if isinstance(container, Hdf5File):
        with open_hdf5(container.path) as file:
            stated = next(filter(None, (describe(file) for describe in HDF5_LAYOUTS)), None)
            return stated or emd.describe(file, name) or hyperspy.describe(container, name) or Stated("HDF5")
    if isinstance(container, ZarrStore):
        return abtem.describe(container, name) or hyperspy.describe(container, name) or Stated("zarr")
    if isinstance(container, MerlinFile):
        return merlin.describe(container)
    if isinstance(container, VendorFile):
        return microscopes.describe_vendor(container)
    if not isinstance(container, OneArray):
        return Stated("NumPy")
    if container.kind == "EMPAD":
        return microscopes.describe_empad(container.path, container.stored)
    return Stated(container.kind, container.stored)


def _describe(container: Container, name: str | None) -> Stated:
    with reading(container.path, KEY):
        try:
            stated = _by_layout(container, name)
        except Unmodelled as cause:
            raise InputError(
                f"{container.path} cannot be reconstructed: {cause}, which is not modelled.", KEY
            ) from None
        stated = replace(stated, geometry=_root_geometry(container) | stated.geometry)
    if name is None:
        return stated
    named = find_array(container, name, "data.frames")
    return stated if stated.frames and stated.frames.label == named.label else stated.with_frames(named)


def open_scan_file(
    data: Data, needs_frames: bool = True, may_swap_axes: bool = False
) -> tuple[Container, Stated]:
    """The file, and what it states. Its frames are those that the design names, if it names any."""
    container = open_container(Path(data.file), KEY, data.raw)
    if isinstance(container, Series):
        return container, describe_series(
            container, partial(_describe, name=data.frames), data.frames, needs_frames
        )
    stated = _describe(container, data.frames)
    if needs_frames and stated.frames is None:
        stated = stated.with_frames(find_array(container, None, "data.frames", min_axes=3))
    if may_swap_axes:
        with reading(container.path, KEY):
            stated = scan_first_by_content(stated)
    return container, stated
