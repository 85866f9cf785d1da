"""The known phase of a simulated specimen. It scores a run and never steers it."""

from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from ptyrecon.io.files import DeferringFile
from ptyrecon.io.formats import find_array, open_container, read_whole, reading
from ptyrecon.messages import InputError


@dataclass(frozen=True)
class Truth:
    phase_rad: np.ndarray  # (slices, y, x)
    positions_m: np.ndarray  # (frames, 2)
    pixel_m: float
    origin_m: np.ndarray  # (2,)
    unknown_shift_m: float = 0.0  # how far it may lie from where its positions put it
    is_band_limited: bool = False  # to what the result's pixels can hold

    def write(self, path: Path) -> None:
        with DeferringFile(path) as raw, h5py.File(raw, "w") as file:
            file.create_dataset("phase", data=self.phase_rad.astype(np.float32), compression="gzip")
            file["positions"] = self.positions_m
            file.attrs.update(pixel_m=self.pixel_m, origin_m=self.origin_m)


def read_truth(path: Path, num_frames: int | None) -> Truth:
    """With no number of frames, any positions will do."""
    key = "truth.file"
    container = open_container(path, key)
    phase, positions = (read_whole(find_array(container, name, key), key) for name in ("phase", "positions"))
    with reading(path, key):
        stated = container.attributes(("pixel_m", "origin_m"))
        pixel_m, origin_m = (np.ravel(stated.get(name, [])).astype(float) for name in ("pixel_m", "origin_m"))
    is_real = all(
        array.dtype.kind in "iuf" and np.isfinite(array).all()
        for array in (phase, positions, pixel_m, origin_m)
    )
    if not is_real or (phase.ndim, pixel_m.size, origin_m.size) != (3, 1, 2) or pixel_m[0] <= 0:
        raise InputError(
            f"{path} is not a truth. That has finite phase (slices, y, x), positions (frames, 2), and the "
            "attributes pixel_m (one positive number) and origin_m (two).",
            key,
        )
    if num_frames and positions.shape != (num_frames, 2):
        raise InputError(
            f"{path} has positions of shape {positions.shape}, but the scan has {num_frames} frames. "
            "Is it this scan's truth?",
            key,
        )
    return Truth(phase, positions, float(pixel_m[0]), origin_m)
