"""What `inspect` prints about a file and its scan."""

import re
from dataclasses import replace
from typing import Any

from ptyrecon.analysis.region import mean_step
from ptyrecon.data.opening import checked_frames
from ptyrecon.data.screening.screen import load_alone
from ptyrecon.design.schema import DesignValues, Geometry
from ptyrecon.design.units import format_length, format_size
from ptyrecon.inspection.draft import Draft
from ptyrecon.inspection.guesses import numeric_arrays
from ptyrecon.io.formats.base import Container
from ptyrecon.io.layouts.base import Stated
from ptyrecon.plan.plan import Plan
from ptyrecon.selection.geometry.finder import search_of, search_space_of
from ptyrecon.selection.patches import middle_of

MAX_ARRAYS_LISTED = 12
SURVEYED_FRAMES = 1024


def _rounded(value: Any) -> str:
    values = dict.fromkeys(value if isinstance(value, list) else [value])
    return " x ".join(
        re.sub(r"^\d[\d.e+-]*", lambda match: f"{float(match[0]):.7g}", str(each)) for each in values
    )


def file_facts(draft: Draft, container: Container, stated: Stated, geometry: Geometry) -> dict[str, str]:
    frames = checked_frames(stated)
    arrays = numeric_arrays(container) if "data.frames" in draft.entries else {}
    described = [f"{name} {array.shape} {array.dtype}" for name, array in arrays.items()]
    size = format_size(frames.num_frames * frames.frame_bytes)
    applied = {
        "a mask": stated.good is not None,
        "a mask for each frame": stated.frame_masks,
        "a dark image": stated.dark,
        "a flat field": stated.response is not None,
        "a level of saturation": stated.ceiling,
    }
    keys = geometry.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"scan_rotation_rad"})
    if "numerical_aperture" in keys:
        keys["objective NA"] = keys.pop("numerical_aperture")
    named = draft.entries.get("data.positions", [None])[0]
    if isinstance(named, dict):
        named = " in ".join(named[key] for key in ("dataset", "file") if key in named)
    if geometry.propagation == "far":
        del keys["propagation"]
    return {
        "format": stated.layout,
        "frames": f"{frames.num_frames} of {frames.frame_shape[0]} x {frames.frame_shape[1]} "
        f"{frames.dtype.name}, in shape {frames.shape}; {size}",
        "arrays": "\n".join(described[:MAX_ARRAYS_LISTED]),
        "scan shape": str(stated.scan_shape or ""),
        "positions": "in the file" if stated.positions else str(named or ""),
        "corrections": ", ".join(name for name, is_stated in applied.items() if is_stated),
        **{key.replace("_", " "): _rounded(value) for key, value in keys.items()},
    }


def scan_facts(plan: Plan, design: DesignValues) -> dict[str, str]:
    derived = plan.derived("cpu")
    source = plan.source
    step_m = mean_step(source.positions_m)
    facts = {
        "object pixel": derived["object_pixel"],
        "scan": f"{derived['scan_extent']}, in steps of about {format_length(step_m, 3)}",
        "object": " x ".join(map(str, derived["object_shape"])),
        "memory": f"{format_size(1e6 * derived['memory_per_rank_mb']['total'])} on one rank, of which "
        f"{format_size(1e6 * derived['memory_per_rank_mb']['frames'])} are frames, which ranks share out",
    }
    if (
        source.optics.near_distance_m is not None
        or source.optics.known_wavelength_m is None
        or len(source.positions_m) < 9
    ):
        return facts
    middle = middle_of(source, SURVEYED_FRAMES)
    search = search_of(middle, load_alone(middle), replace(search_space_of(design, source), defocus_m=None))
    best = search.candidates()[0]
    if search.significance(best) < 1:
        return facts | {"overlap": "unknown, as the bright field does not show the probe's size"}
    diameter_m = search.probe_diameter_m(best.defocus_m)
    return facts | {
        "probe": f"about {format_length(diameter_m, 2)} wide, "
        f"{format_length(abs(best.defocus_m), 2)} from its focus",
        "overlap": f"about {max(0, 1 - step_m / diameter_m):.0%} of its width",
    }
