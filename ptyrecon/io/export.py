"""A result in the formats of other programs."""

from pathlib import Path

import h5py
import numpy as np
import tifffile

from ptyrecon import __version__
from ptyrecon.design.units import LENGTH
from ptyrecon.io.files import replacing, writing
from ptyrecon.io.layouts.cxi import DEFAULT_BASIS
from ptyrecon.io.result import Reconstruction


def to_tiff(result: Reconstruction, folder: Path) -> list[Path]:
    """Float32 images with ImageJ's calibration. Slices and modes are stacks."""
    images = {"phase": result.phase_rad, "amplitude": abs(result.transmission)}
    if len(result.phase_rad) > 1:
        images["phase_sum"] = result.phase_rad.sum(0)
    if (potential_va := result.projected_potential_va()) is not None:
        images["projected_potential"] = potential_va
    images |= {"probe_amplitude": abs(result.probe), "probe_phase": np.angle(result.probe)}
    unit = "um" if min(result.pixel_m) > 1e-7 else "nm"
    height, width = (side_m / LENGTH.sizes[unit] for side_m in result.pixel_m)
    for name, image in images.items():
        stack = image.astype(np.float32).reshape(-1, *image.shape[-2:])
        path = folder / f"{name}.tif"
        with writing(path), replacing(path) as partial:
            metadata = {"unit": unit.replace("um", "micron"), "axes": "ZYX"}
            tifffile.imwrite(
                partial, stack, imagej=True, resolution=(1 / width, 1 / height), metadata=metadata
            )
    return [folder / f"{name}.tif" for name in images]


def to_cxi(result: Reconstruction, folder: Path) -> list[Path]:
    """The object is image_1 and the probe image_2. Translations move the sample, under the default basis."""
    path = folder / "recon.cxi"
    with writing(path), replacing(path) as partial, h5py.File(partial, "w") as file:
        file.update(cxi_version=160, number_of_entries=1)
        entry = file.create_group("entry_1")
        entry.update(
            {"program_name": f"ptyrecon {__version__}", "data_1/data": h5py.SoftLink("/entry_1/image_1/data")}
        )
        entry["sample_1/geometry_1/translation"] = -result.positions_m @ DEFAULT_BASIS
        if result.wavelength_m:
            entry["instrument_1/source_1/wavelength"] = result.wavelength_m
        for number, (title, values, stacked) in enumerate(
            (("object", result.transmission, "z"), ("probe", result.probe, "mode")), 1
        ):
            image = entry.create_group(f"image_{number}")
            image.update(title=title, data=values, data_space="real", is_fft_shifted=0)
            image.update(y_pixel_size=result.pixel_m[0], x_pixel_size=result.pixel_m[1])
            image["image_size"] = [
                values.shape[2] * result.pixel_m[1],
                values.shape[1] * result.pixel_m[0],
                0.0,
            ]
            image["data"].attrs["axes"] = f"{stacked}:y:x"
        entry["image_1"].update(phase=result.phase_rad, origin=result.origin_m)
    return [path]


EXPORTERS = {"tiff": to_tiff, "cxi": to_cxi}
