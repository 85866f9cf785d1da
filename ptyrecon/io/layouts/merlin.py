"""What a Merlin's header file states."""

import math

from ptyrecon.design.data_keys import ChipGaps
from ptyrecon.io.formats.vendors import MerlinFile
from ptyrecon.io.layouts.base import Stated

COUNTER_DEPTHS = (1, 6, 12, 24)
QUAD_GAP_PX = 2
QUAD_WITH_GAPS_PX = 514


def _number(header: dict[str, str], name: str) -> int:
    """Zero where there is none."""
    text = header.get(name, "").strip()
    return int(text) if text.isdecimal() else 0


def _scan_shape(header: dict[str, str], frames: int) -> tuple[int, int] | None:
    """As it was planned. The acquisition may have been stopped before its end."""
    planned = max(frames, _number(header, "Frames in Acquisition (Number)"))
    lines = _number(header, "ScanY")
    per_line = _number(header, "ScanX")
    if lines * per_line >= frames and min(lines, per_line) > 1:
        return lines, per_line
    per_trigger = _number(header, "Frames per Trigger (Number)")
    return (math.ceil(planned / per_trigger), per_trigger) if 1 < per_trigger < planned else None


def describe(file: MerlinFile) -> Stated:
    header = file.header
    height, width = file.stored.frame_shape
    is_quad = header.get("Assembly Size (NX1, 2X2)", file.assembly).strip().lower() == "2x2"
    gaps = ChipGaps(rows=(height // 2,), columns=(width // 2,), width=QUAD_GAP_PX)
    bits = _number(header, "Counter Depth (number)")
    return Stated(
        ".mib, through RosettaSciIO",
        file.stored,
        {"radiation": "electron"},
        scan_shape=_scan_shape(header, file.stored.num_frames),
        full_count=2.0**bits - 1 if bits in COUNTER_DEPTHS else None,
        chip_gaps=gaps if is_quad and width != QUAD_WITH_GAPS_PX else None,
    )
