"""One calibrated image as a file for Fiji, for HyperSpy, or for the programs that read MRC."""

import math
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import mrcfile
import numpy as np
import tifffile

from ptyrecon.design.units import LENGTH
from ptyrecon.io.export.images import Image, SeriesAxis
from ptyrecon.io.files import DeferringFile
from ptyrecon.io.own_files import SIGNATURE
from ptyrecon.physics.optics import PLANCK_TIMES_C_EV_M, electron_energy_ev
from ptyrecon.version import __version__

HSPY_VERSION = "3.3"
MRC_FLOAT32 = 2
MRC_LABELS = 10
MRC_LABEL_CHARS = 80


def write_tiff(image: Image, path: Path) -> None:
    unit, unit_m = image.length_unit
    metadata: dict[str, Any] = {"unit": unit.replace("um", "micron"), "axes": "ZYX", "Info": image.about}
    resolution = (unit_m / image.pixel_m[1], unit_m / image.pixel_m[0])
    if not image.has_scale:
        metadata["unit"] = "pixel"
        resolution = (1, 1)
    if image.slice_m:
        metadata["spacing"] = image.slice_m / unit_m
    if axis := image.series_axis:
        metadata["Labels"] = [f"{value:.7g} {axis.unit}" for value in axis.values]
    tifffile.imwrite(
        path,
        (plane.tobytes() for plane in image.planes()),  # NumPy's own writing hides the cause of a failure
        shape=image.stack_shape,
        dtype="<f4",
        imagej=True,
        resolution=resolution,
        metadata=metadata,
        software=SIGNATURE,
    )


def _even_axis(name: str, units: str, size: int, scale: float, offset: float) -> dict[str, Any]:
    return {"_type": "UniformDataAxis", "name": name, "units": units} | {
        "size": size,
        "scale": scale,
        "offset": offset,
    }


def _hspy_series_axis(axis: SeriesAxis) -> dict[str, Any]:
    values = axis.values
    steps = np.diff(values)
    if len(steps) and steps[0] and np.allclose(steps, steps[0], rtol=1e-6, atol=0):
        return _even_axis(axis.name, axis.unit, len(values), steps[0], values[0])
    if len(steps) and ((steps > 0).all() or (steps < 0).all()):
        return {"_type": "DataAxis", "name": axis.name, "units": axis.unit, "axis": values}
    # HyperSpy's axes must be ordered. The metadata still list the values.
    return _even_axis("scan", "", len(values), 1.0, 0.0)


def _hspy_axes(image: Image) -> Iterator[dict[str, Any]]:
    unit, unit_m = image.length_unit
    unit = unit.replace("um", "µm")
    planes, *shape = image.stack_shape
    if image.series_axis:
        yield _hspy_series_axis(image.series_axis) | {"navigate": True}
    elif image.values.ndim == 3:
        step = image.slice_m and image.slice_m / unit_m
        # A slice lies in the middle of its part of the depth.
        depth = ("z", unit, planes, step, step / 2) if step else ("plane", "", planes, 1.0, 0.0)
        yield _even_axis(*depth) | {"navigate": True}
    for name, size, side_m, start_m in zip("yx", shape, image.pixel_m, image.origin_m, strict=True):
        yield _even_axis(name, unit, size, side_m / unit_m, start_m / unit_m) | {"navigate": False}


def write_hspy(title: str, image: Image, path: Path) -> None:
    with DeferringFile(path) as raw, h5py.File(raw, "w") as file:
        file.attrs.update(file_format="HyperSpy", file_format_version=HSPY_VERSION)
        file.attrs["creator"] = f"{SIGNATURE} {__version__}"
        signal = file.create_group(f"Experiments/{title}")
        data = signal.create_dataset("data", image.values.shape, np.float32)
        for index, plane in enumerate(image.planes()):
            data[index if data.ndim == 3 else ...] = plane
        for index, axis in enumerate(_hspy_axes(image)):
            group = signal.create_group(f"axis-{index}")
            if "axis" in axis:
                group["axis"] = axis.pop("axis")
            group.attrs.update(axis)
        quantity = title.replace("_", " ") + f" ({image.unit})" * bool(image.unit)
        signal.create_group("metadata/General").attrs.update(title=title, notes=image.about)
        signal.create_group("metadata/Signal").attrs.update(signal_type="", quantity=quantity)
        if image.wavelength_m and image.radiation == "electron":
            microscope = signal.create_group("metadata/Acquisition_instrument/TEM")
            microscope.attrs["beam_energy"] = electron_energy_ev(image.wavelength_m) / 1e3  # in keV
        original = signal.create_group("original_metadata")
        if image.wavelength_m:
            original.attrs["wavelength_m"] = image.wavelength_m
        if image.wavelength_m and image.radiation == "photon":
            original.attrs["photon_energy_eV"] = PLANCK_TIMES_C_EV_M / image.wavelength_m
        if image.series_axis:
            original[f"{image.series_axis.name}_{image.series_axis.unit}"] = image.series_axis.values


def _note_statistics(image: Image, header: np.recarray) -> None:
    lows, highs, means, variances = np.transpose(
        [(each.min(), each.max(), each.mean(dtype=float), each.var(dtype=float)) for each in image.planes()]
    )
    header.dmin = lows.min()
    header.dmax = highs.max()
    header.dmean = means.mean()
    header.rms = math.sqrt(variances.mean() + means.var())


def write_mrc(title: str, image: Image, path: Path) -> None:
    """Lengths are in Å. Without slices the voxel is as deep as it is wide, as IMOD has it."""
    shape = image.stack_shape if image.values.ndim == 3 else image.stack_shape[1:]
    height_m, width_m = image.pixel_m
    top_m, left_m = image.origin_m
    angstrom_m = LENGTH.sizes["Å"]
    with mrcfile.new_mmap(path, shape, MRC_FLOAT32, overwrite=True) as file:
        if image.series_axis:
            file.set_image_stack()
        file.voxel_size = tuple(
            side_m / angstrom_m for side_m in (width_m, height_m, image.slice_m or width_m)
        )
        file.header.origin = (left_m / angstrom_m, top_m / angstrom_m, 0)
        file.add_label(f"{SIGNATURE} {__version__}: {title} {image.unit.replace('Å', 'angstrom')}".strip())
        for line in textwrap.wrap(ascii(image.about)[1:-1], MRC_LABEL_CHARS, max_lines=MRC_LABELS - 1):
            file.add_label(line)
        _note_statistics(image, file.header)
        header_bytes = file.header.nbytes
    # Not through the memory map, where a full disk would kill the process.
    with path.open("r+b") as raw:
        raw.seek(header_bytes)
        raw.writelines(plane.data for plane in image.planes())


def write_values(axis: SeriesAxis, path: Path) -> None:
    """One a line, as IMOD lists the angles that an MRC file has no place for."""
    path.write_text("".join(f"{value:.10g}\n" for value in axis.values))
