"""PtyLab's conventional ptychography. Its units are SI but for theta's, and its encoder is (y, x)."""

from functools import partial

import h5py
import numpy as np

from ptyrecon.io.formats.views import Turned, transposed
from ptyrecon.io.layouts.base import Stated, Unmodelled, array_in, known, numbers, pair, quantity


def _oriented(frames: np.ndarray, orientation: int) -> np.ndarray:
    """Its bits are, from the highest: transpose, flip the rows, flip the columns."""
    frames = transposed(frames) if orientation & 4 else frames
    return frames[..., :: -1 if orientation & 2 else 1, :: -1 if orientation & 1 else 1]


def describe(file: h5py.File) -> Stated | None:
    if "ptychogram" not in file:
        return None
    if "zled" in file and "zo" not in file:
        raise Unmodelled("it holds Fourier ptychography")
    frames = array_in(file, "ptychogram")
    orientation = numbers(file, "orientation")
    if orientation is not None and orientation.flat[0] in range(1, 8) and len(frames.shape) > 2:
        frames = Turned(frames, partial(_oriented, orientation=int(orientation.flat[0])))
    theta_deg = numbers(file, "theta")
    lines_m = numbers(file, "spectralDensity")
    geometry = known(
        radiation="photon",
        wavelength=quantity(numbers(file, "wavelength"), "m"),
        distance=quantity(numbers(file, "zo"), "m"),
        detector_pixel=pair(numbers(file, "dxd"), "m"),
        incidence=f"{theta_deg.flat[0]} deg"
        if theta_deg is not None and np.nan_to_num(theta_deg).any()
        else None,
    )
    if lines_m is not None and lines_m.size > 1:
        geometry["spectrum"] = {"wavelengths": [f"{line_m} m" for line_m in lines_m.ravel().tolist()]}
    return Stated("PtyLab", frames, geometry, array_in(file, "encoder") if "encoder" in file else None)
