"""An aligned tomographic series under the NeXus application definition NXtomo."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ptyrecon.io.files import DeferringFile
from ptyrecon.io.own_files import SIGNATURE
from ptyrecon.io.stack import Stack
from ptyrecon.version import __version__

PROJECTION_KEY = 0  # as opposed to a flat or a dark field
# The image in each entry, and its unit.
ENTRIES = {"entry0000": ("phase", "rad"), "entry0001": ("amplitude", "")}


def _group(parent: h5py.Group, name: str, nexus_class: str) -> h5py.Group:
    group = parent.create_group(name)
    group.attrs["NX_class"] = nexus_class
    return group


def _quantity(group: h5py.Group, name: str, value: Any, unit: str) -> None:
    group[name] = value
    group[name].attrs["units"] = unit


def _add_detector(instrument: h5py.Group, stack: Stack, image: str, unit: str) -> h5py.Group:
    """A virtual one that touches the specimen, and so has the object's pixel."""
    detector = _group(instrument, "detector", "NXdetector")
    projections = stack.images[image]
    data = detector.create_dataset("data", projections.shape, np.float32)
    for index, projection in enumerate(projections):
        data[index] = projection
    data.attrs.update(interpretation="image", units=unit)
    for name in ("image_key", "image_key_control"):
        detector[name] = np.full(len(projections), PROJECTION_KEY)
    _quantity(detector, "y_pixel_size", stack.grid.pixel_m[0], "m")
    _quantity(detector, "x_pixel_size", stack.grid.pixel_m[1], "m")
    _quantity(detector, "distance", 0.0, "m")
    detector["x_rotation_axis_pixel_position"] = (stack.grid.shape[1] - 1) / 2
    detector["field_of_view"] = "Full"
    return detector


def _add_entry(entry: h5py.Group, stack: Stack, image: str, unit: str) -> None:
    entry.update(definition="NXtomo", title=f"projected {image}", program_name=f"{SIGNATURE} {__version__}")
    entry.attrs.update(definition="NXtomo", default="data")
    instrument = _group(entry, "instrument", "NXinstrument")
    detector = _add_detector(instrument, stack, image, unit)
    if stack.beam_energy_ev:
        _quantity(_group(instrument, "beam", "NXbeam"), "incident_energy", stack.beam_energy_ev / 1e3, "keV")
        entry["beam"] = h5py.SoftLink(instrument["beam"].name)
    sample = _group(entry, "sample", "NXsample")
    sample["name"] = "specimen"
    _quantity(sample, "rotation_angle", stack.angles_deg, "degree")
    _quantity(sample, "y_pixel_size", stack.grid.pixel_m[0], "m")
    _quantity(sample, "x_pixel_size", stack.grid.pixel_m[1], "m")
    for axis in "xyz":  # the shifts have been undone
        _quantity(sample, f"{axis}_translation", np.zeros(len(stack.names)), "m")
    plotted = _group(entry, "data", "NXdata")
    plotted.attrs["signal"] = "data"
    for group, name in ((detector, "data"), (detector, "image_key"), (sample, "rotation_angle")):
        plotted[name] = h5py.SoftLink(group[name].name)


def write_nxtomo(stack: Stack, about: str, path: Path) -> None:
    with DeferringFile(path) as raw, h5py.File(raw, "w") as file:
        file.attrs.update(
            NX_class="NXroot", creator=f"{SIGNATURE} {__version__}", notes=about, default=next(iter(ENTRIES))
        )
        for name, (image, unit) in ENTRIES.items():
            _add_entry(_group(file, name, "NXentry"), stack, image, unit)
