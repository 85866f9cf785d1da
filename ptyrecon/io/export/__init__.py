"""A result or a series in the formats of other programs."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ptyrecon.io.export.cxi import write_cxi
from ptyrecon.io.export.image_files import write_hspy, write_mrc, write_tiff, write_values
from ptyrecon.io.export.images import Image, fitted_of, potential_of, projections_of, stacks_of, volumes_of
from ptyrecon.io.export.nxtomo import write_nxtomo
from ptyrecon.io.files import naming, replacing_together, writing_into
from ptyrecon.io.own_files import VALUE_LISTS, is_own_export
from ptyrecon.io.result import Reconstruction
from ptyrecon.io.stack import Stack
from ptyrecon.io.volume import VolumeFile
from ptyrecon.messages import InputError

VOLUME_KINDS = ("tiff", "mrc")
# By file name: what writes that file to a path.
Writers = dict[str, Callable[[Path], None]]


def _image_writers(kind: str, images: dict[str, Image], **facts: Any) -> Writers:
    images = {name: replace(image, **facts) for name, image in images.items()}
    if kind == "tiff":
        return {f"{name}.tif": partial(write_tiff, image) for name, image in images.items()}
    write = write_hspy if kind == "hspy" else write_mrc
    return {f"{name}.{kind}": partial(write, name, image) for name, image in images.items()}


def result_writers(result: Reconstruction, kind: str, about: str) -> Writers:
    """The result must have its projection. `about` says which run made it."""
    if kind == "nxtomo":
        raise InputError("NXtomo holds a series of projections. Export a series whose purpose is tomography.")
    if kind in ("cxi", "ptychodus") and result.is_fourier:
        raise InputError(f"{kind} describes a scanned probe, not a pupil and LEDs. Choose tiff, hspy or mrc.")
    if kind == "cxi":
        return {"recon.cxi": partial(write_cxi, result, "image_1", "image_2", about)}
    if kind == "ptychodus":  # CXI does not say which image is which, and it takes the first for the probe
        return {"product.cxi": partial(write_cxi, result, "image_2", "image_1", about)}
    projections = projections_of(result)
    images = fitted_of(result) | projections if kind == "tiff" else projections | potential_of(result)
    return _image_writers(
        kind, images, about=about, radiation=result.radiation, wavelength_m=result.wavelength_m
    )


def stack_writers(stack: Stack, kind: str, about: str) -> Writers:
    if kind in ("cxi", "ptychodus", "figure"):
        raise InputError(f"{kind} holds one scan. Export one of the folders in the series' scans/.")
    if kind == "nxtomo":
        if stack.angles_deg is None:
            raise InputError(f"NXtomo needs angles, but this series is for {stack.purpose}. Choose hspy.")
        return {"stack.nx": partial(write_nxtomo, stack, about)}
    images = stacks_of(stack)
    writers = _image_writers(kind, images, about=about)
    if kind == "mrc" and (axis := images["phase"].series_axis):
        writers[VALUE_LISTS[axis.name]] = partial(write_values, axis)
    return writers


def volume_writers(volume: VolumeFile, kind: str, about: str) -> Writers:
    return _image_writers(kind, volumes_of(volume), about=about)


def write_exports(writers: Writers, folder: Path) -> list[Path]:
    paths = [folder / name for name in writers]
    for path in paths:
        if path.exists() and not is_own_export(path):
            raise InputError(
                f"{path} is in the way, and is no export of ptyrecon. Move it, or choose another --out."
            )
    with writing_into(folder), replacing_together(paths) as partials:
        for path, write, new in zip(paths, writers.values(), partials, strict=True):
            with naming(path):
                write(new)
    return paths
