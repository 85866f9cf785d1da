"""A result as a CXI file."""

from pathlib import Path

import h5py
import numpy as np

from ptyrecon.io.files import DeferringFile
from ptyrecon.io.layouts.base import JOULES_PER_EV
from ptyrecon.io.layouts.cxi import DEFAULT_BASIS, DETECTOR, SOURCE
from ptyrecon.io.own_files import SIGNATURE
from ptyrecon.io.result import Reconstruction
from ptyrecon.physics.optics import PLANCK_TIMES_C_EV_M
from ptyrecon.version import __version__

# Where only angles are known, any distance serves, with the detector pixel that goes with it.
NOMINAL_DISTANCE_M = 1.0


def _add_instrument(file: h5py.File, result: Reconstruction) -> None:
    """The source and the detector from which other programs work out the object's pixel."""
    if not result.wavelength_m:
        return
    # CXI has only photons, so electrons get the energy of the photon with their wavelength.
    energy_j = PLANCK_TIMES_C_EV_M / result.wavelength_m * JOULES_PER_EV
    file.create_group(SOURCE).update(wavelength=result.wavelength_m, energy=energy_j)
    if result.propagation == "near":
        distance_m = result.distance_m
        sides_m = np.array(result.pixel_m)
    else:
        distance_m = result.distance_m or NOMINAL_DISTANCE_M
        sides_m = result.wavelength_m * distance_m / np.multiply(result.probe.shape[1:], result.beam_pixel_m)
    if distance_m:
        file.create_group(DETECTOR).update(
            distance=distance_m,
            y_pixel_size=sides_m[0],
            x_pixel_size=sides_m[1],
            basis_vectors=(DEFAULT_BASIS * sides_m[:, None]).T,
        )


def _add_image(image: h5py.Group, title: str, values: np.ndarray, pixel_m: tuple[float, float]) -> None:
    image.update(title=title, data=values, data_space="real", is_fft_shifted=0)
    image.update(y_pixel_size=pixel_m[0], x_pixel_size=pixel_m[1])
    image["image_size"] = [values.shape[2] * pixel_m[1], values.shape[1] * pixel_m[0], 0.0]
    image["data"].attrs["axes"] = "z:y:x" if title == "object" else "mode:y:x"


def _add_for_ptychodus(entry: h5py.Group, result: Reconstruction) -> None:
    slices, *shape = result.transmission.shape
    middle_y_m, middle_x_m = result.origin_m + np.array(shape) // 2 * result.pixel_m
    entry.create_group("ptychodus").update(
        object_center_y_m=middle_y_m,
        object_center_x_m=middle_x_m,
        object_layer_spacing_m=np.full(slices - 1, result.slice_m or 0.0),
        probe_photon_count=np.square(abs(result.probe)).sum(),
    )


def write_cxi(result: Reconstruction, object_image: str, probe_image: str, about: str, path: Path) -> None:
    """Translations move the sample, under the default basis."""
    with DeferringFile(path) as raw, h5py.File(raw, "w") as file:
        file.update(cxi_version=160, number_of_entries=1)
        entry = file.create_group("entry_1")
        entry["program_name"] = f"{SIGNATURE} {__version__}"
        entry["process_1/comments"] = about
        entry["data_1/data"] = h5py.SoftLink(f"/entry_1/{object_image}/data")
        entry["sample_1/geometry_1/translation"] = -result.positions_m @ DEFAULT_BASIS
        _add_instrument(file, result)
        _add_image(entry.create_group(object_image), "object", result.transmission, result.pixel_m)
        _add_image(entry.create_group(probe_image), "probe", result.probe, result.pixel_m)
        entry[object_image].update(phase=result.phase_rad, origin=result.origin_m)
        _add_for_ptychodus(entry, result)
