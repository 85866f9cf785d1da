"""NeXus NXptycho and NXcxi_ptycho. Groups are found by class, and units are stated."""

import h5py
import numpy as np

from ptyrecon.design.units import LENGTH
from ptyrecon.io.layouts.base import (
    Stated,
    array_in,
    energies_ev,
    known,
    lengths_m,
    numbers,
    quantity,
    text_of,
    unused_center,
)
from ptyrecon.io.layouts.cxi import positions_from, read_basis_m
from ptyrecon.io.layouts.detectors import with_detector

MAX_DEPTH = 3


def of_class(group: h5py.Group | None, name: str, depth: int = MAX_DEPTH) -> h5py.Group | None:
    """The nearest group of an NX_class."""
    children = (
        [] if group is None else [item for item in map(group.get, group) if isinstance(item, h5py.Group)]
    )
    for child in children:
        if text_of(child.attrs.get("NX_class")) == name:
            return child
    deeper = (of_class(child, name, depth - 1) for child in children if depth > 1)
    return next((found for found in deeper if found is not None), None)


def _translations_m(
    entry: h5py.Group, groups: list[h5py.Group | None], least_frames: int
) -> np.ndarray | None:
    for group in (*groups, of_class(of_class(entry, "NXsample"), "NXtransformations")):
        if (xyz_m := lengths_m(group, "translation")) is not None and xyz_m.size >= 3 * least_frames:
            return xyz_m
        x_m = lengths_m(group, "x")
        y_m = lengths_m(group, "y")
        if x_m is not None and y_m is not None and x_m.shape == y_m.shape and x_m.size >= least_frames:
            return np.stack([x_m, y_m, np.zeros_like(x_m)], -1)
    return None


def _center_px(detector: h5py.Group | None, axis: str) -> np.ndarray | None:
    name = f"beam_center_{axis}"
    if detector is None or name not in detector:
        return None
    pixel_m = lengths_m(detector, f"{axis}_pixel_size")
    is_length = text_of(detector[name].attrs.get("units")) in LENGTH.sizes
    center_m = lengths_m(detector, name) if is_length else None
    return numbers(detector, name) if center_m is None or not np.all(pixel_m) else center_m / pixel_m


def describe(file: h5py.File) -> Stated | None:
    entry = of_class(file, "NXentry", depth=1)
    if entry is None or "ptycho" not in text_of(entry.get("definition")).lower():
        return None
    detector, beam, plotted = (of_class(entry, name) for name in ("NXdetector", "NXbeam", "NXdata"))
    holder = next((group for group in (detector, plotted) if group is not None and "data" in group), None)
    source = of_class(entry, "NXsource")
    probe = "" if source is None else text_of(source.get("probe"))
    # The source's energy is that of the storage ring.
    geometry = known(
        radiation="electron" if probe.lower() == "electron" else "photon",
        energy=quantity(
            energies_ev(beam, "energy", "incident_beam_energy", "incident_energy", unit="J"), "eV"
        ),
        wavelength=quantity(lengths_m(beam, "incident_wavelength"), "m"),
        distance=quantity(lengths_m(detector, "distance"), "m"),
        detector_pixel=[quantity(lengths_m(detector, f"{axis}_pixel_size"), "m") for axis in "yx"],
    )
    frames = None if holder is None else array_in(holder, "data")
    groups = [entry.get("sample_1/geometry_1"), detector, plotted]
    translations_m = _translations_m(entry, groups, least_frames=min(2, frames.num_frames) if frames else 2)
    unused = unused_center(frames, *(_center_px(detector, axis) for axis in "yx"))
    monitor = numbers(of_class(entry, "NXmonitor"), "data")
    if monitor is not None and np.ptp(monitor):
        unused.append("a monitor of the beam; train_conf.refine: [object, probe, flux] fits its changes")
    positions = positions_from(translations_m, read_basis_m(detector), file, frames)
    return with_detector(
        Stated("NeXus NXptycho", frames, geometry, positions, unused=tuple(unused)), detector
    )
