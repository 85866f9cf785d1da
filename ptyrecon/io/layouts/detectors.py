"""What NeXus files, Dectris's among them, state of their detector."""

from dataclasses import replace

import h5py
import numpy as np

from ptyrecon.io.layouts.base import Stated, array_in, numbers, with_mask

# The upper bits only describe a pixel.
REJECTING_BITS = 0xFFFF


def _is_good(mask: np.ndarray) -> np.ndarray:
    return mask.astype(np.int64) & REJECTING_BITS == 0


def _is_applied(detector: h5py.Group, *flags: str) -> bool | None:
    stated = numbers(detector, *flags)
    return None if stated is None else bool(stated.any())


def _with_flat_field(stated: Stated, detector: h5py.Group) -> Stated:
    flat = numbers(detector, "flatfield", "detectorSpecific/flatfield")
    is_applied = _is_applied(detector, "flatfield_applied", "flatfield_correction_applied")
    if flat is None or is_applied or np.ptp(flat) == 0:
        return stated
    if is_applied is None or flat.ndim != 2:
        unused = "a flat field, but not whether it was applied; if it was not, give it as data.flat"
        return replace(stated, unused=(*stated.unused, unused))
    # NeXus stores each pixel's response, and Dectris the factor that makes up for it.
    is_factor = "detectorSpecific" in detector or "flatfield_correction_applied" in detector
    with np.errstate(divide="ignore"):
        return replace(stated, response=1 / flat if is_factor else flat)


def with_detector(stated: Stated, detector: h5py.Group | None) -> Stated:
    if detector is None:
        return stated
    masks = [
        name for name in detector if name == "pixel_mask" or name.removeprefix("pixel_mask_").isdecimal()
    ]
    for name in masks or [name for name in ("detectorSpecific/pixel_mask", "mask") if name in detector]:
        if (mask := detector.get(name)) is None:
            doubt = f"Its {name} is a link to a file that is missing. Fetch that, or give data.mask."
            stated = replace(stated, doubts=(*stated.doubts, doubt))
        stated = with_mask(stated, mask, _is_good)
    unused = []
    if _is_applied(detector, "countrate_correction_applied") is False:
        unused.append("that the count rate is not corrected, so bright pixels may read too low")
    if _is_applied(detector, "efficiency_correction_applied") is False and "efficiency" in detector:
        unused.append("an efficiency; if it differs between pixels, give it as data.flat")
    dark = next(
        (item for item in map(detector.get, ("data_dark", "dark")) if isinstance(item, h5py.Dataset)), None
    )
    ceiling = numbers(detector, "saturation_value")
    return replace(
        _with_flat_field(replace(stated, unused=(*stated.unused, *unused)), detector),
        dark=None if dark is None else array_in(dark.file, dark.name),
        ceiling=float(ceiling.flat[0]) if ceiling is not None and ceiling.flat[0] > 0 else None,
    )
