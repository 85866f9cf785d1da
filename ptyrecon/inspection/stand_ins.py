"""Opens a scan for a look even where its geometry is unknown, with stand-ins for what is missing."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from ptyrecon.analysis.region import mean_step
from ptyrecon.data.opening import checked_frames, open_measured
from ptyrecon.data.positions import read_recorded
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.data.source import ScanSource
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.units import LENGTH
from ptyrecon.design.validation import validate
from ptyrecon.inspection.draft import Draft
from ptyrecon.messages import InputError

STEP_M = 1e-9
WAVELENGTH_M = 1e-11
PIXELS_A_STEP = 1.5


@dataclass(frozen=True)
class Viewed:
    design: DesignValues
    source: ScanSource
    is_calibrated: bool  # false if the optics are stand-ins
    knows_step: bool


def _with_stand_ins(tree: dict[str, Any], draft: Draft) -> Viewed:
    knows_step = "geometry.scan_step" not in draft.missing
    geometry = tree.setdefault("geometry", {})
    if not knows_step:
        geometry["scan_step"] = f"{STEP_M} m"
    design = validate(tree | {"model": {}})
    assert design.data
    file = ScanFile.of(design)
    known = file.geometry(design)
    recorded = read_recorded(design.data, known, file, checked_frames(file.stated))
    step_m = mean_step(recorded.values) * LENGTH.sizes.get(recorded.unit, STEP_M) or STEP_M
    tree["geometry"] = {
        # Which decides only the sign of the phase, and whether there is a descan.
        "radiation": known.radiation or ("electron" if recorded.raster_shape else "photon"),
        "wavelength": f"{WAVELENGTH_M} m",
        "object_pixel": f"{step_m / PIXELS_A_STEP} m",
        "scan_step": geometry.get("scan_step"),
        "scan_rotation": geometry.get("scan_rotation", "auto"),
        "propagation": "far",
    }
    design = validate(tree | {"model": {"probe": {"defocus": "auto"}}})
    return Viewed(design, open_measured(design, file), False, knows_step and recorded.unit != "px")


def open_for_a_look(draft: Draft) -> Viewed:
    """Only the positions, or a raster's shape, must be known."""
    for key in ("data.positions", "data.scan_shape"):
        if key in draft.missing:
            raise InputError(f"a quick look needs {key}. Give it by --set: {draft.missing[key]}.")
    tree = {key: value for key, value in draft.tree().items() if key in ("data", "geometry", "model")}
    if not draft.missing:
        with suppress(InputError):  # which inspect lists as a problem
            design = validate(tree)
            source = open_measured(design)
            if not design.geometry.finds_angular_pixel and source.optics.known_wavelength_m:
                return Viewed(design, source, is_calibrated=True, knows_step=True)
    return _with_stand_ins(tree, draft)
