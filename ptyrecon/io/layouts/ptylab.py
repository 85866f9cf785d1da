"""PtyLab's files, also of an LED array. Its units are SI but for theta's, and its encoder is (y, x)."""

from functools import partial
from typing import Any

import h5py
import numpy as np

from ptyrecon.io.formats.views import Turned, transposed
from ptyrecon.io.layouts.base import Stated, array_in, known, numbers, pair, quantity


def _oriented(frames: np.ndarray, orientation: int) -> np.ndarray:
    """Its bits are, from the highest: transpose, flip the rows, flip the columns."""
    frames = transposed(frames) if orientation & 4 else frames
    return frames[..., :: -1 if orientation & 2 else 1, :: -1 if orientation & 1 else 1]


def _microscope(file: h5py.File) -> dict[str, Any]:
    """Its encoder lists the LEDs with our signs.

    PtyLab puts the pupil at -sin/λ on its object, whose forward FFT is the specimen: the frequency +sin/λ.
    """
    return known(
        propagation="fourier",
        wavelength=quantity(numbers(file, "wavelength"), "m"),
        distance=quantity(numbers(file, "zled"), "m"),
        detector_pixel=pair(numbers(file, "dxd"), "m"),
        magnification=quantity(numbers(file, "magnification"), ""),
        numerical_aperture=quantity(numbers(file, "NA"), ""),
    )


def describe(file: h5py.File) -> Stated | None:
    if "ptychogram" not in file:
        return None
    frames = array_in(file, "ptychogram")
    orientation = numbers(file, "orientation")
    if orientation is not None and orientation.flat[0] in range(1, 8) and len(frames.shape) > 2:
        frames = Turned(frames, partial(_oriented, orientation=int(orientation.flat[0])))
    encoder = array_in(file, "encoder") if "encoder" in file else None
    if "zled" in file and ("magnification" in file or "zo" not in file):
        return Stated("PtyLab", frames, _microscope(file), encoder)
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
    return Stated("PtyLab", frames, geometry, encoder)
