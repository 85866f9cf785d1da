"""The EMD format, as py4DSTEM, HyperSpy and others write it."""

import math
from dataclasses import replace

import h5py

from ptyrecon.io.layouts.axes import Axis, calibrated
from ptyrecon.io.layouts.base import Stated, array_in, numbers, quantity, text_of, unused_center


def _axis(group: h5py.Group, name: str) -> Axis:
    ticks = numbers(group, name)
    if ticks is None or ticks.size < 2:
        return Axis.of(None, "")
    return Axis.of(ticks.flat[1] - ticks.flat[0], text_of(group[name].attrs.get("units")))


def _cube(file: h5py.File, name: str | None) -> h5py.Dataset | None:
    found: list[h5py.Dataset] = []
    if name:
        found = [file.get(name)]
    else:
        file.visititems(lambda _, item: found.append(item))
    stacks = [item for item in found if getattr(item, "ndim", 0) > 2]
    stacks = [item for item in stacks if item.ndim == 4] or stacks
    return stacks[0] if len(stacks) == 1 else None


def _unused_of_py4dstem(calibration: h5py.Group | None, stated: Stated) -> list[str]:
    unused = []
    if (rotation_rad := numbers(calibration, "QR_rotation")) is not None and rotation_rad.any():
        angle = f"{math.degrees(rotation_rad.flat[0]):.4g}°"
        unused.append(f"a QR_rotation of {angle}; geometry.scan_rotation: auto finds it with its sign")
    if (flip := numbers(calibration, "QR_flip")) is not None and flip.any():
        unused.append("QR_flip; data.position_axes: auto finds it")
    # Its x is the first axis.
    return unused + unused_center(stated.frames, *(numbers(calibration, f"q{axis}0_mean") for axis in "xy"))


def describe(file: h5py.File, name: str | None) -> Stated | None:
    if not any("version_major" in getattr(item, "attrs", ()) for item in (file, *map(file.get, file))):
        return None
    cube = _cube(file, name)
    if cube is None:
        return Stated("EMD", geometry={"radiation": "electron"})
    group = cube.parent
    first = 0 if "dim0" in group else 1  # as before version 1.0
    axes = [_axis(group, f"dim{first + index}") for index in range(cube.ndim)]
    frames = array_in(cube.file, cube.name)
    if "signal_type" in group.attrs:  # HyperSpy's mark. It stores all axes in reverse.
        frames = frames.reordered(range(cube.ndim)[::-1])
        axes.reverse()
    microscope = file.get("microscope")
    volts = text_of(None if microscope is None else microscope.attrs.get("voltage"))
    stated = calibrated("EMD", frames, axes)
    unused = _unused_of_py4dstem(group.parent.get("metadatabundle/calibration"), stated)
    if volts.replace(".", "", 1).isdecimal() and quantity(float(volts), "V"):
        unused.append(f"a voltage of {volts}, in no stated unit; give geometry.energy")
    return replace(stated, unused=(*stated.unused, *unused))
