"""The EMPAD detector's .xml, and the .raw file that it names."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ptyrecon.io.formats.raw import RawArray

MAX_XML_BYTES = 2**22
FRAME_SHAPE = (128, 128)
FOOTER_BYTES = 2 * 128 * 4


def read_xml(path: Path) -> ElementTree.Element:
    if path.stat().st_size > MAX_XML_BYTES:
        raise ValueError(f"it is above the limit of {MAX_XML_BYTES // 2**20} MiB for an EMPAD .xml")
    try:
        return ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(f"its XML is broken: {error}") from None


def raw_name(root: ElementTree.Element) -> str:
    element = root.find("raw_file")
    return "" if element is None else re.split(r"[/\\]", element.get("filename", "").strip())[-1]


def xml_beside(raw: Path) -> Path | None:
    """The .xml that names this .raw file."""
    small = (path for path in sorted(raw.parent.glob("*.xml")) if path.stat().st_size <= MAX_XML_BYTES)
    return next((path for path in small if f'{raw.name}"'.encode() in path.read_bytes()), None)


def _scan_shape(root: ElementTree.Element) -> tuple[int, ...]:
    # scan_resolution is the panel's setting, which need not be what was recorded, so it comes last.
    named = re.search(r"_x(\d+)_y(\d+)\.raw", raw_name(root))
    for sizes in (
        [root.findtext("scan_parameters/series_count") or root.findtext("count")],
        [root.findtext("pix_y"), root.findtext("pix_x")],
        [named[2], named[1]] if named else [None],
        [root.findtext(f"scan_parameters[@mode='acquire']/scan_resolution_{axis}") for axis in "yx"],
    ):
        if all(sizes):
            return tuple(int(size or 0) for size in sizes)
    raise ValueError("it does not state the scan's size")


def open_empad(path: Path) -> RawArray:
    root = read_xml(path)
    if not raw_name(root):
        raise ValueError("it is XML, but has no raw_file as an EMPAD's has")
    shape = (*_scan_shape(root), *FRAME_SHAPE)
    raw = path.with_name(raw_name(root))
    if not raw.is_file():
        raise FileNotFoundError(f"its EMPAD frames, of shape {shape}, are in {raw}, which is missing")
    return RawArray(raw, shape, np.dtype("<f4"), gap=FOOTER_BYTES).checked()
