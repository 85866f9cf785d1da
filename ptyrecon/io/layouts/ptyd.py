"""PtyPy's prepared data. Its energy is in keV, and its pairs are (y, x)."""

import h5py
import numpy as np

from ptyrecon.io.formats.base import LoadedArray
from ptyrecon.io.formats.views import Stacked
from ptyrecon.io.layouts.base import Stated, array_in, center_on, known, numbers, pair, quantity, text_of


def _good(file: h5py.File, chunk: str) -> np.ndarray | None:
    weights = file.get(f"{chunk}/weights")
    if isinstance(weights, h5py.Dataset) and weights.ndim == 3 and weights.size:
        return weights[0] > 0
    shared = numbers(file, f"{chunk}/weights", "meta/weight2d", "info/weight2d")
    return shared > 0 if shared is not None and shared.ndim == 2 else None


def describe(file: h5py.File) -> Stated | None:
    meta = file.get("meta")
    numbered = file.get("chunks")
    if not (isinstance(meta, h5py.Group) and isinstance(numbered, h5py.Group)):
        return None
    chunks = [f"chunks/{name}" for name in sorted(filter(str.isdecimal, numbered), key=int)]
    if not chunks:
        raise ValueError("it has no chunks of frames")
    for chunk in chunks:
        if file.get(chunk) is None:
            raise FileNotFoundError(
                f"{chunk} is in {file.get(chunk, getlink=True).filename}, which is missing"
            )
    frames = Stacked(file.filename, [array_in(file, f"{chunk}/data") for chunk in chunks])
    tables = [table for chunk in chunks if (table := numbers(file, f"{chunk}/positions")) is not None]
    geometry = known(
        radiation="photon",
        energy=quantity(numbers(meta, "energy"), "keV"),
        distance=quantity(numbers(meta, "distance"), "m"),
        detector_pixel=pair(numbers(meta, "psize"), "m"),
        propagation=text_of(meta.get("propagation")) == "nearfield" and "near",
    )
    center = numbers(meta, "center")
    center_px = np.ravel(np.nan if center is None else center)
    return Stated(
        "PtyPy",
        frames,
        geometry,
        LoadedArray(f"the positions in {file.filename}", np.concatenate(tables)) if tables else None,
        _good(file, chunks[0]),
        center_on(frames, *np.floor(center_px[[0, -1]])),
        are_axes_sure=True,
    )
