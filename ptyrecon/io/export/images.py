"""What a result or a series offers to the formats that hold one calibrated image a file."""

from collections.abc import Iterator
from dataclasses import dataclass

import h5py
import numpy as np

from ptyrecon.design.units import LENGTH
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.stack import Stack
from ptyrecon.io.volume import VolumeFile
from ptyrecon.physics.optics import interaction_rad_per_va

MIN_MICRON_PIXEL_M = 1e-7


@dataclass(frozen=True)
class SeriesAxis:
    name: str
    unit: str
    values: np.ndarray  # (planes,), not always evenly spaced


@dataclass(frozen=True)
class Image:
    values: np.ndarray | h5py.Dataset  # (y, x), or (planes, y, x)
    pixel_m: tuple[float, float]
    unit: str = ""  # of the values
    origin_m: tuple[float, float] = (0.0, 0.0)
    # Planes are slices that lie so far apart, or the scans of a series, or else only counted.
    slice_m: float | None = None
    series_axis: SeriesAxis | None = None
    about: str = ""  # which run made it
    radiation: str | None = None
    wavelength_m: float | None = None
    has_scale: bool = True  # a pupil's pixel is no length

    @property
    def length_unit(self) -> tuple[str, float]:
        """The one that suits the pixel, and its size in metres."""
        unit = "um" if min(self.pixel_m) > MIN_MICRON_PIXEL_M else "nm"
        return unit, LENGTH.sizes[unit]

    @property
    def stack_shape(self) -> tuple[int, int, int]:
        *planes, height, width = self.values.shape
        return planes[0] if planes else 1, height, width

    def planes(self) -> Iterator[np.ndarray]:
        """Each (y, x) in float32, so that a series is never in memory whole."""
        for plane in self.values if self.values.ndim == 3 else [self.values]:
            yield np.ascontiguousarray(plane, "<f4")


def projections_of(result: Reconstruction) -> dict[str, Image]:
    """By the names of their files. They are cropped to what was scanned."""
    assert result.projection
    crop = result.projection.cropped()
    images = {
        "projected_phase": Image(crop.phase_rad, crop.pixel_m, "rad", crop.origin_m),
        "projected_amplitude": Image(crop.amplitude, crop.pixel_m, "", crop.origin_m),
        "scanned": Image(crop.scanned, crop.pixel_m, "", crop.origin_m),
    }
    if result.height_m_per_rad:
        images["height"] = Image(
            1e9 * result.height_m_per_rad * crop.phase_rad, crop.pixel_m, "nm", crop.origin_m
        )
    if len(result.phase_rad) > 1:
        slices_rad = result.phase_rad[:, *result.projection.box]
        images["phase_slices"] = Image(slices_rad, crop.pixel_m, "rad", crop.origin_m, result.slice_m)
    return images


def potential_of(result: Reconstruction) -> dict[str, Image]:
    """For electrons: the projected phase in V·Å."""
    if result.radiation != "electron" or not result.wavelength_m:
        return {}
    assert result.projection
    crop = result.projection.cropped()
    potential_va = crop.phase_rad / interaction_rad_per_va(result.wavelength_m)
    return {"projected_potential": Image(potential_va, crop.pixel_m, "V Å", crop.origin_m)}


def fitted_of(result: Reconstruction) -> dict[str, Image]:
    """The whole canvas and the probe, as they were fitted."""
    images = {
        "phase": Image(result.phase_rad, result.pixel_m, slice_m=result.slice_m),
        "amplitude": Image(abs(result.transmission), result.pixel_m, slice_m=result.slice_m),
    }
    if len(result.phase_rad) > 1:
        images["phase_sum"] = Image(result.phase_rad.sum(0), result.pixel_m)
    if (potential_va := result.projected_potential_va()) is not None:
        images["projected_potential"] = Image(potential_va, result.pixel_m)
    for name, values in (("probe_amplitude", abs(result.probe)), ("probe_phase", np.angle(result.probe))):
        images[name] = Image(values, result.pixel_m, has_scale=not result.is_fourier)
    return images


def stacks_of(stack: Stack) -> dict[str, Image]:
    axis = None
    if stack.angles_deg is not None:
        axis = SeriesAxis("angle", "deg", stack.angles_deg)
    elif stack.energies_ev is not None:
        axis = SeriesAxis("energy", "eV", stack.energies_ev)
    grid = stack.grid
    return {
        name: Image(values, grid.pixel_m, "rad" if name == "phase" else "", grid.origin_m, series_axis=axis)
        for name, values in stack.images.items()
    }


def volumes_of(volume: VolumeFile) -> dict[str, Image]:
    """Each plane is a cut across the axis."""
    height_m, depth_m, width_m = volume.voxel_m
    return {
        name: Image(values, (depth_m, width_m), slice_m=height_m)
        for name, values in (("delta", volume.delta), ("beta", volume.beta))
    }
