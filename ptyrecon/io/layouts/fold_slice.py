"""fold_slice's pair of files: frames in NAME_dp.hdf5, and positions in NAME_para.hdf5."""

from pathlib import Path

import h5py
import numpy as np

from ptyrecon.design.units import LENGTH
from ptyrecon.io.formats.base import LoadedArray
from ptyrecon.io.formats.hdf5 import open_hdf5
from ptyrecon.io.formats.views import Turned, transposed
from ptyrecon.io.layouts.base import Stated, array_in, known, numbers, pair, quantity

# Its electron scripts give every length in Å. No wavelength in metres is this long.
MAX_WAVELENGTH_M = 1e-3


def describe(file: h5py.File) -> Stated | None:
    if "dp" not in file:
        return None
    path = Path(file.filename)
    beside = path.with_name("_para".join(path.name.rsplit("_dp", 1)))
    with open_hdf5(beside if beside.is_file() else path) as parameters:
        y, x, wavelength, pixel = (numbers(parameters, name) for name in ("ppY", "ppX", "lambda", "dx"))
    unit = "Å" if wavelength is not None and wavelength.flat[0] > MAX_WAVELENGTH_M else "m"
    geometry = known(
        radiation=unit == "Å" and "electron",
        wavelength=quantity(wavelength, unit),
        object_pixel=pair(pixel, unit),
    )
    positions = None
    if y is not None and x is not None:
        positions = LoadedArray(
            f"ppY and ppX in {beside}", np.column_stack([y.ravel(), x.ravel()]) * LENGTH.sizes[unit]
        )
    frames = array_in(file, "dp")
    # MATLAB reverses all axes on writing, and gives even a list two. Python scripts write this format too.
    is_from_matlab = y is not None and y.ndim == 2 and len(frames.shape) > 2
    writer = (
        "MATLAB, so its frames are transposed back" if is_from_matlab else "Python, with frames of (y, x)"
    )
    assumed = f"The file is taken to be from {writer}. If it is not, set data.position_axes: [x, y]."
    return Stated(
        "fold_slice",
        Turned(frames, transposed) if is_from_matlab else frames,
        geometry,
        positions,
        assumed=(assumed,) * (positions is not None),
    )
