"""HyperSpy's own files: .hspy, which is HDF5, and .zspy, which is zarr."""

import re

from ptyrecon.io.formats.base import Container
from ptyrecon.io.layouts.axes import Axis, calibrated
from ptyrecon.io.layouts.base import Stated, quantity, text_of

_SIGNAL = re.compile(r"/?(Experiments/[^/]+)/data")


def describe(container: Container, name: str | None) -> Stated | None:
    if text_of(container.attributes(("file_format",)).get("file_format")) != "HyperSpy":
        return None
    signals = list(filter(None, map(_SIGNAL.fullmatch, [name] if name else container.names())))
    frames = container.array(signals[0][0]) if len(signals) == 1 else None
    if frames is None:
        return Stated("HyperSpy")
    group = signals[0][1]
    axes = []
    for index in range(len(frames.shape)):
        axis = container.attributes(("scale", "units"), of=f"{group}/axis-{index}")
        axes.append(Axis.of(axis.get("scale"), text_of(axis.get("units"))))
    energy = None
    for microscope in ("SEM", "TEM"):
        settings = container.attributes(
            ("beam_energy",), of=f"{group}/metadata/Acquisition_instrument/{microscope}"
        )
        energy = quantity(Axis.of(settings.get("beam_energy"), "").step, "keV") or energy
    stated = calibrated("HyperSpy", frames, axes, energy)
    if energy is None:  # it serves X-rays as well
        del stated.geometry["radiation"]
    return stated
