"""Finds what a design leaves to `auto`: facts of the detector, the scan's axes and rotation, and the defocus.

One rank does this alone, so the values do not depend on the number of ranks.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.centering import find_center, sample_of
from ptyrecon.data.disc import disc_radius_px
from ptyrecon.data.noise_level import NoiseLevel
from ptyrecon.data.saturation import find_saturation
from ptyrecon.data.screening import load_alone
from ptyrecon.data.source import ScanSource
from ptyrecon.messages import RunWarning
from ptyrecon.workflows.geometry import GeometryFinder
from ptyrecon.workflows.orientation import Candidate
from ptyrecon.workflows.patches import middle_of, noise_of
from ptyrecon.workflows.plan import Inputs, open_inputs

NOISE_FRAMES = 200


@dataclass
class Calibration:
    values: dict[str, Any] = field(default_factory=dict)  # by their keys in the summary
    warnings: list[RunWarning] = field(default_factory=list)


def find_noise(source: ScanSource) -> NoiseLevel:
    patch = middle_of(source, NOISE_FRAMES)
    return noise_of(patch, load_alone(patch))


def geometry_values(chosen: Candidate, autos: dict[str, str]) -> dict[str, Any]:
    """By their keys in the summary."""
    rotation_deg = math.degrees(math.remainder(chosen.rotation_rad, 2 * math.pi))
    values = {
        "position_axes": list(chosen.axes),
        "scan_rotation_deg": round(rotation_deg, 2) + 0.0,  # which turns -0.0 into 0.0
        "defocus_m": float(f"{chosen.defocus_m:.4g}"),
    }
    values = {key: value for key, value in values.items() if key in autos}
    if chosen.astigmatism_m:
        values["defocus_yx_m"] = [float(f"{each:.4g}") for each in chosen.defocus_yx_m]
    return values


def _with_found(inputs: Inputs, values: dict[str, Any]) -> Inputs:
    return open_inputs(inputs.loaded.with_found(values)) if values else inputs


def calibrate(inputs: Inputs, stop: StopRequest) -> Calibration:
    values: dict[str, Any] = {}
    design = inputs.loaded.design
    if "saturation" in design.autos():
        values["saturation"] = find_saturation(inputs.source)
    if "center" in design.autos():
        values["center"] = list(find_center(inputs.source))
    if "angular_pixel_rad" in design.autos():
        angle_rad = (design.model.probe.semiangle_rad or 0.0) / disc_radius_px(sample_of(inputs.source))
        values["angular_pixel_rad"] = float(f"{angle_rad:.5g}")
    inputs = _with_found(inputs, values)
    if "gain" in design.autos():
        noise = find_noise(inputs.source)
        values |= {"gain": noise.gain, "noise_correlation": noise.correlation}
        inputs = _with_found(inputs, values)
    autos = inputs.loaded.design.autos()
    if not autos:
        return Calibration(values)
    chosen, warnings = GeometryFinder(inputs, stop).find()
    return Calibration(values | geometry_values(chosen, autos), warnings)
