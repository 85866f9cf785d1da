"""The angle by which the specimen was turned for a scan, where its file states it."""

import math

import h5py
import numpy as np

from ptyrecon.design.units import ANGLE
from ptyrecon.io.formats import reading
from ptyrecon.io.formats.base import Container
from ptyrecon.io.formats.hdf5 import Hdf5File, open_hdf5
from ptyrecon.io.layouts.base import numbers, text_of

# Within a scan, a read-back may tremble by this much.
MAX_SPREAD_DEG = 0.1


def _from_nexus(file: h5py.File) -> np.ndarray | None:
    for entry in file.values():
        sample = entry.get("sample") if isinstance(entry, h5py.Group) else None
        if isinstance(sample, h5py.Group) and (angles := numbers(sample, "rotation_angle")) is not None:
            unit = ANGLE.unit(text_of(sample["rotation_angle"].attrs.get("units")) or "deg")
            return np.degrees(angles * ANGLE.sizes[unit])
    return None


def stated_angle_deg(container: Container) -> float | None:
    """From the root attribute `angle_deg`, or from NeXus's `sample/rotation_angle`."""
    with reading(container.path, "series.angles"):
        angles_deg = container.attributes(("angle_deg",)).get("angle_deg")
        if angles_deg is None and isinstance(container, Hdf5File):
            with open_hdf5(container.path) as file:
                angles_deg = _from_nexus(file)
        if angles_deg is None:
            return None
        angles_deg = np.asarray(angles_deg, float)
        if not (math.isfinite(angles_deg.sum()) and np.ptp(angles_deg) <= MAX_SPREAD_DEG):
            raise ValueError("it states no single angle")
        return float(angles_deg.mean())
