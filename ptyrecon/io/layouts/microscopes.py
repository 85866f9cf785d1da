"""The files of electron detectors: EMPAD, the 4D Camera, and those that RosettaSciIO reads."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from ptyrecon.io.formats.base import StoredArray
from ptyrecon.io.formats.empad import read_xml
from ptyrecon.io.formats.events import EVENTS, EventFrames
from ptyrecon.io.formats.vendors import VendorFile
from ptyrecon.io.layouts.axes import Axis, calibrated
from ptyrecon.io.layouts.base import Stated, known, quantity

# The axes as Direct Electron's side file states them. Its unknown values are -1.
_DIRECT_ELECTRON_AXES = {
    "Specimen Pixel Size Y (nanometers)": "nm",
    "Specimen Pixel Size X (nanometers)": "nm",
    "Diffraction Pixel Size Y": "1/nm",
    "Diffraction Pixel Size X": "1/nm",
}


def describe_empad(xml: Path, frames: StoredArray) -> Stated:
    root = read_xml(xml)
    voltages = (
        element.text for element in root.iter() if element.tag in ("high_voltage", "source.get_voltage")
    )
    volts = next(
        (float(text) for text in voltages if re.fullmatch(r"\s*[\d.]+\s*", text or "") and text), None
    )
    nominal = (
        "The field of view, camera length and scan rotation in an EMPAD's .xml are nominal, and are not used."
    )
    return Stated(
        "EMPAD", frames, known(radiation="electron", energy=quantity(volts, "V")), assumed=(nominal,)
    )


def describe_events(file: h5py.File) -> Stated | None:
    if EVENTS not in file:
        return None
    frames = EventFrames(file)
    rows, columns = frames.shape[:2]
    doubts = []
    if columns == rows + 1:
        doubts.append(
            "The scan's last column may be the flyback. data.region: [[0, 1], [0, 0.9999]] drops it."
        )
    return Stated("4D Camera events", frames, {"radiation": "electron"}, doubts=tuple(doubts))


def _energy_kev(signal: dict[str, Any]) -> float | None:
    """RosettaSciIO leaves it where the vendor put it, and only says where that is."""
    for source, (target, convert) in signal.get("mapping", {}).items():
        if str(target).endswith("beam_energy"):
            value = signal["original_metadata"]
            for name in source.split("."):
                value = value.get(name, {}) if isinstance(value, dict) else {}
            if not isinstance(value, dict):
                return float(convert(value) if convert else value)
    return signal["metadata"].get("Acquisition_instrument", {}).get("TEM", {}).get("beam_energy")


def _vendor_axes(file: VendorFile) -> list[Axis]:
    if side_file := file.signal["original_metadata"].get("de_metadata"):
        steps = [max(0, float(side_file.get(key, 0))) for key in _DIRECT_ELECTRON_AXES]
        axes = list(map(Axis.of, steps, _DIRECT_ELECTRON_AXES.values()))
        return axes if len(file.stored.shape) == 4 else axes[2:]
    # Only DigitalMicrograph stores its units. For the others the reader supplies one, and a step of 1.
    has_units = file.path.suffix.lower().startswith(".dm")
    return [
        Axis.of(axis.get("scale") if has_units or axis.get("scale") != 1 else None, axis.get("units"))
        for axis in file.signal["axes"]
    ]


def _unused(signal: dict[str, Any]) -> list[str]:
    original = signal["original_metadata"]
    block = original.get("blockfile_header", {})
    unused = []
    if block.get("Scan_rotation"):
        angle = f"{block['Scan_rotation'] / 100:g}°"
        unused.append(f"a scan rotation of {angle}; geometry.scan_rotation: auto finds it with its sign")
    if block.get("Camera_length"):
        unused.append("a nominal camera length; give geometry.angular_pixel")
    gain = float(original.get("de_metadata", {}).get("ADUs Per Electron Bin1x", 1))
    if gain > 1:
        unused.append(f"{gain:g} units an electron; if the frames are in those, set data.gain")
    return unused


def describe_vendor(file: VendorFile) -> Stated:
    signal = file.signal
    layout = f"{file.path.suffix}, through RosettaSciIO"
    stated = calibrated(layout, file.stored, _vendor_axes(file), quantity(_energy_kev(signal), "keV"))
    return replace(stated, unused=(*stated.unused, *_unused(signal)))
