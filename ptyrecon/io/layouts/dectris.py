"""A Dectris detector's master file, which links to numbered files of compressed frames."""

import re
from itertools import takewhile
from pathlib import Path

import h5py

from ptyrecon.io.formats.hdf5 import open_hdf5
from ptyrecon.io.formats.views import Stacked
from ptyrecon.io.growing import files_may_grow
from ptyrecon.io.layouts.base import (
    Stated,
    array_in,
    center_on,
    energies_ev,
    known,
    lengths_m,
    numbers,
    quantity,
    text_of,
)
from ptyrecon.io.layouts.detectors import with_detector

ELECTRON_DETECTORS = re.compile(r"\b(ARINA|ELA|QUADRO|SINGLA)\b", re.IGNORECASE)


def _scan_shape(master: Path) -> tuple[int, int] | None:
    """An ARINA's scan engine writes a file of the same name without _master."""
    beside = master.with_name(master.name.replace("_master", ""))
    if beside == master or not h5py.is_hdf5(beside):
        return None
    with open_hdf5(beside) as file:
        scan = file["STEM Metadata"].attrs if "STEM Metadata" in file else {}
        slow, fast = (text_of(scan.get(f"NumPixels{axis}")) for axis in "YX")
    return (int(slow), int(fast)) if slow.isdecimal() and fast.isdecimal() else None


def describe(file: h5py.File) -> Stated | None:
    data = file.get("entry/data")
    detector = file.get("entry/instrument/detector")
    names = (
        sorted(name for name in data if re.fullmatch(r"data_\d{6}", name))
        if isinstance(data, h5py.Group)
        else []
    )
    if names and files_may_grow.get():  # the master may link to files that are still to come
        names = [names[0], *takewhile(lambda name: data.get(name) is not None, names[1:])]
    if not names:
        return None
    frames = Stacked(file.filename, [array_in(file, f"entry/data/{name}") for name in names])
    is_electron = ELECTRON_DETECTORS.search(text_of(file.get("entry/instrument/detector/description")))
    geometry = known(
        radiation="electron" if is_electron else "photon",
        wavelength=not is_electron
        and quantity(lengths_m(file, "entry/instrument/beam/incident_wavelength", unit="Å"), "m"),
        energy=quantity(energies_ev(detector, "detectorSpecific/photon_energy"), "eV"),
        distance=quantity(lengths_m(detector, "detector_distance", "distance"), "m"),
        detector_pixel=[quantity(lengths_m(detector, f"{axis}_pixel_size"), "m") for axis in "yx"],
    )
    stated = Stated(
        "Dectris master",
        frames,
        geometry,
        center=center_on(frames, *(numbers(detector, f"beam_center_{axis}") for axis in "yx")),
        scan_shape=_scan_shape(Path(file.filename)),
    )
    return with_detector(stated, detector)
