"""Probes in the results of ptyrecon and of other programs. All of these store them centred, as we do."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ptyrecon.design.model_keys import MAX_MODES
from ptyrecon.design.units import LENGTH
from ptyrecon.io.formats import find_array, open_container, read_whole, reading
from ptyrecon.io.formats.base import Container
from ptyrecon.io.formats.matlab import MatlabFile
from ptyrecon.messages import InputError, suggest

KEY = "model.probe"
# Programs for electrons give lengths in Å. No pixel in metres is this large, and none in Å is smaller.
MAX_PIXEL_M = 1e-3
# The name of each program's probe, that of its pixel, and whether that is always in Å.
LAYOUTS = (
    (r"(content/probe/[^/]+)/data", r"\1/_psize", False),  # PtyPy
    (r"optimizable_tensors/probe", "model_attributes/dx", False),  # PtyRAD
    (r"probe/data", "probe/sampling", True),  # phaser
    (r"probe", "p/dx_spec", False),  # fold_slice; also ptyrecon, whose pixel is an attribute
    (r"p/probes", "p/dx_spec", False),  # PtychoShelves, from which fold_slice comes
)


@dataclass(frozen=True)
class StoredProbe:
    label: str
    waves: np.ndarray  # (modes, y, x) complex
    pixel_m: tuple[float, float] | None


def _name_of_probe(container: Container) -> str | None:
    names = container.names()
    for pattern, _, _ in LAYOUTS:
        found = [name for name in names if re.fullmatch(pattern, name)]
        if len(found) > 1:
            raise InputError(f"{container.path} holds several probes. Add dataset. {suggest('', found)}", KEY)
        if found:
            return found[0]
    return None


def _pixel_m(container: Container, name: str) -> tuple[float, float] | None:
    sides = container.attributes(("pixel_m",), of="object").get("pixel_m") if name == "probe" else None
    for pattern, pixel_name, is_in_angstrom in LAYOUTS:
        match = re.fullmatch(pattern, name)
        if match and (stored := container.array(match.expand(pixel_name))):
            sides = read_whole(stored, KEY).astype(float)
            sides = sides * (LENGTH.sizes["Å"] if is_in_angstrom or sides.max() > MAX_PIXEL_M else 1)
    if sides is None or not (np.isfinite(sides).all() and np.min(sides) > 0):
        return None
    return float(np.ravel(sides)[0]), float(np.ravel(sides)[-1])


def read_probe(path: Path, name: str | None) -> StoredProbe:
    container = open_container(path, KEY)
    with reading(path, KEY):
        name = name or _name_of_probe(container)
        pixel_m = _pixel_m(container, name.strip("/")) if name else None
    stored = find_array(container, name, KEY)
    shape = stored.shape
    # fold_slice adds an axis for the probe's variations from frame to frame. The first is the mean.
    has_variations = isinstance(container, MatlabFile) and name == "probe" and len(shape) == 4
    if len(shape) < 2 or min(shape[-2:]) < 4 or math.prod(shape[int(has_variations) : -2]) > MAX_MODES:
        raise InputError(
            f"{stored.label} has shape {shape}, but a probe is up to {MAX_MODES} modes of (y, x).", KEY
        )
    waves = read_whole(stored, KEY).astype(np.complex128)
    waves = (waves[0] if has_variations else waves).reshape(-1, *stored.frame_shape)
    if not (np.isfinite(waves).all() and waves.any()):
        raise InputError(f"{stored.label} is all zero, or not finite. Use another probe.", KEY)
    return StoredProbe(stored.label, waves, pixel_m)
