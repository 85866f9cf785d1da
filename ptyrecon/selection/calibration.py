"""Finds what a design leaves to `auto`, and corrects what the frames contradict before any fit.

One rank does this alone, so the values do not depend on the number of ranks.
"""

import logging
import math
from dataclasses import dataclass, field, replace
from typing import Any

from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.calibration.appearance import look_like_amplitudes
from ptyrecon.data.calibration.centering import find_center, sample_of
from ptyrecon.data.calibration.darks import read_noise_of
from ptyrecon.data.calibration.disc import contradicting_angle_rad, disc_radius_px
from ptyrecon.data.calibration.readings import in_memory, is_count, noise_as_read
from ptyrecon.data.calibration.saturation import find_saturation
from ptyrecon.data.opening import dark_frames
from ptyrecon.data.source import ScanSource
from ptyrecon.design.changes import advice_for
from ptyrecon.design.loading import LoadedDesign, as_keys
from ptyrecon.messages import RunWarning
from ptyrecon.plan.inputs import Inputs
from ptyrecon.selection.geometry.direct_estimate import Candidate
from ptyrecon.selection.geometry.finder import GeometryFinder
from ptyrecon.selection.microscope import find_settings

log = logging.getLogger(__name__)

LEAST_READ_NOISE_COUNTS = 0.7  # with less, it does as well to set negative readings to zero

# By the summary's name of its cure: what the frames can show, and the warning where the design holds the key.
SIGNS = {
    "saturation": ("the detector saturates", "saturated"),
    "stored_as": ("the frames look like amplitudes, the roots of counts", "like_amplitudes"),
    "dark": ("pixels without light read more than zero", "pedestal"),
    "gain": ("the frames' noise is not that of counts", "not_counts"),
    "read_noise": ("the camera has read noise", "read_noise"),
    "angular_pixel_rad": (
        "the bright disc's size contradicts the stated pixel, if model.probe.semiangle is right",
        "disc_mismatch",
    ),
}


@dataclass
class Calibration:
    values: dict[str, Any] = field(default_factory=dict)  # by their keys in the summary
    warnings: list[RunWarning] = field(default_factory=list)

    def cure(self, loaded: LoadedDesign, name: str, value: Any, evidence: float | None = None) -> None:
        """One of `SIGNS`, if the design lets the run do so."""
        sign, code = SIGNS[name]
        advice = advice_for(as_keys({name: value}))
        if name in loaded.correctable():
            log.info("As %s, the run has %s.", sign, advice)
            self.values[name] = value
        else:
            message = f"The design is kept, but {sign}. To allow for that, {advice}."
            self.warnings.append(RunWarning(code, message, evidence))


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


def _calibrate_counts(inputs: Inputs, source: ScanSource, found: Calibration) -> None:
    """From stored values to counts. `source` is in memory."""
    loaded = inputs.loaded
    data = loaded.design.data
    assert data and inputs.file
    saturation = source.cleaning.saturation or find_saturation(source)
    if data.saturation == "auto":
        found.values["saturation"] = saturation
    elif saturation and not data.saturation:
        found.cure(loaded, "saturation", saturation)

    sample = sample_of(source)
    middle = source.frames.read()[source.frames.num_frames // 2][None]
    values = middle[is_count(source, middle)]
    if not data.stored_as and look_like_amplitudes(
        values, sample.mean_frame, sample.variance, sample.num_frames
    ):
        found.cure(loaded, "stored_as", "amplitude")
        if "stored_as" in found.values:
            source = replace(source, cleaning=replace(source.cleaning, is_amplitude=True))
        elif "auto" not in (data.gain, data.read_noise):  # the noise of roots says nothing of counts
            return

    noise = noise_as_read(source, sample, saturation)
    stated_gain = source.cleaning.gain
    gain = float(f"{stated_gain * noise.gain:.3g}")
    has_pedestal = noise.pedestal and data.dark is None and source.cleaning.dark is None
    if has_pedestal:
        dark = [[float(f"{stated_gain * each:.5g}") for each in row] for row in noise.pedestal]
        found.cure(loaded, "dark", dark)
    if data.gain == "auto":
        found.values |= {"gain": gain, "noise_correlation": noise.correlation}
    elif noise.rules_out_counts:
        found.cure(loaded, "gain", gain, noise.gain)

    sigma = read_noise_of(dark_frames(data, inputs.file), source.cleaning.as_stored(sample.good))
    if sigma is None or source.cleaning.is_amplitude:
        sigma = stated_gain * noise.read_sigma
    sigma = float(f"{sigma:.3g}")
    is_telling = sigma > LEAST_READ_NOISE_COUNTS * found.values.get("gain", stated_gain)
    if data.read_noise == "auto":
        found.values["read_noise"] = sigma
    elif is_telling and data.read_noise is None:
        found.cure(loaded, "read_noise", sigma)


def _calibrate_angle(loaded: LoadedDesign, source: ScanSource, found: Calibration) -> None:
    semiangle_rad = loaded.design.model.probe.semiangle_rad
    if not semiangle_rad:
        return
    if loaded.design.geometry.finds_angular_pixel:
        found.values["angular_pixel_rad"] = float(f"{semiangle_rad / disc_radius_px(sample_of(source)):.5g}")
    elif angle_rad := contradicting_angle_rad(source, semiangle_rad):
        found.cure(loaded, "angular_pixel_rad", float(f"{angle_rad:.5g}"))


def _with_found(inputs: Inputs, values: dict[str, Any]) -> Inputs:
    return inputs.under(inputs.loaded.with_found(values).design) if values else inputs


def calibrate(inputs: Inputs, stop: StopRequest) -> Calibration:
    found = Calibration()
    loaded = inputs.loaded
    if inputs.source.optics.microscope:
        return Calibration(*find_settings(loaded, inputs.source))
    if loaded.design.data:
        few = in_memory(inputs.source)
        # Its floor would pass for a pedestal.
        few = replace(few, cleaning=replace(few.cleaning, read_noise=0.0))
        _calibrate_counts(inputs, few, found)
        cleaning = _with_found(inputs, found.values).source.cleaning
        few = replace(few, cleaning=replace(cleaning, read_noise=0.0))
        if "center" in loaded.design.autos():
            found.values["center"] = list(find_center(few))
        _calibrate_angle(loaded, few, found)
        inputs = _with_found(inputs, found.values)
    if autos := inputs.loaded.design.autos():
        chosen, warnings = GeometryFinder(inputs, stop).find()
        found.values |= geometry_values(chosen, autos)
        found.warnings += warnings
    return found
