"""The faults that a design can be changed to model, what points to each, and the change that cures it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ptyrecon.analysis.diagnostics.outliers import Outliers
from ptyrecon.data.source import ScanSource
from ptyrecon.design.changes import ENGINE, OUTLYING_FRAMES, OUTLYING_PIXELS, REFINE, REGULARIZE, Change
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.stages import STRETCHES
from ptyrecon.selection.evidence import Evidence

MORE_MODES = 2
MOST_MODES = 8  # more would only soak up another fault
MOST_SLICES = 32
BASIS_PROBES = 4
WIDER_WINDOW: Change = {"model.detector.oversample": 2}
# For a specimen that was taken to be thin: so many slices, over so many depths of field.
FIRST_SLABS = ((4, 1.0), (8, 2.5))
# The values that are tried. Half a step from the truth costs an image a few percent.
DUTIES = (0.33, 0.41, 0.51, 0.64, 0.8, 1.0)
FIRST_DUTY = 0.64
BANDWIDTHS = (
    0.011,
    0.015,
    0.02,
    0.026,
    0.034,
    0.044,
    0.057,
    0.074,
    0.096,
    0.125,
    0.16,
    0.21,
    0.27,
    0.35,
    0.45,
)
FIRST_SMEAR_PX = 8  # the bandwidth times the frame's side
# The scores from which on a fault is suspected.
LEAST_SHARE = 0.004  # of the residuals
LEAST_SHARED_SHARE = 0.012  # for what fitting the noise also leaves in them
LEAST_BACKGROUND_SHARE = 0.025
LEAST_RIM_POWER = 0.06
LEAST_EDGE_SHARE = 0.008
# The strengths of evidence.
DIRECT = math.inf  # it shows in more than the residuals
POINTED = 1.0
HINT = 0.4  # it is followed only where nothing else helps a loose fit

# The simplest come first, and win a tie.
FAULTS = {
    "frame_order": "the frames are out of step with their positions",
    "scan_order": "every other line of the scan runs the other way",
    "chip_gaps": "the frames lack the gap between the detector's chips",
    "geometry": "the scan's orientation or the defocus is wrong",
    "twin": "the image is the twin of the specimen",
    "outliers": "some frames or pixels are bad",
    "pixel_size": "the distance or the camera length is off",
    "incidence": "the angle of incidence is off",
    "thickness": "the specimen's thickness is off",
    "tilt": "the specimen is tilted or bent",
    "blur": "the detector blurs",
    "flux": "the beam's intensity varies",
    "background": "there is a background",
    "beam_shift": "the beam wanders over the detector",
    "positions": "the positions are off",
    "fly_duty": "the stage moves during each exposure",
    "modes": "the beam is less coherent than modelled",
    "bandwidth": "the beam has a broad spectrum",
    "slices": "the specimen is too thick for its slices",
    "oversample": "the probe is wider than its window",
    "pad": "light scatters past the detector",
    "varying": "the probe changes during the scan",
    "regularize": "the image is noisy",
    "engine": "the image is noisy",
    "epochs": "the fit has not converged",
}
# With these faults no model can fit, and any other cure would only stand in for theirs.
ARRANGEMENTS = ("frame_order", "scan_order", "chip_gaps")
PRIORS = ("regularize", "engine")
# Faults that leave much the same residuals.
ALIKE = ({"positions", "pixel_size", "incidence"}, {"blur", "modes", "fly_duty", "bandwidth"}, {"slices"})


@dataclass(frozen=True)
class Cure:
    name: str  # one of FAULTS
    change: Change
    strength: float = 0.0
    starts_anew: bool = False  # whether the fit so far is of no use to it
    reason: str | None = None  # for taking it untried, where no loss could judge it
    # For a number that is found by trials: the changes to ever larger ones, and those to ever smaller ones.
    ladders: tuple[Sequence[Change], ...] = ()

    @property
    def complexity(self) -> int:
        """All stretches rank alike, as each adds one number."""
        return list(FAULTS).index(STRETCHES[0] if self.name in STRETCHES else self.name)

    def is_confused_with(self, other: "Cure") -> bool:
        return any({self.name, other.name} <= names for names in ALIKE)


def _refinements(design: DesignValues, source: ScanSource, evidence: Evidence) -> Iterator[Cure]:
    score = evidence.score
    # Object and probe can make up for most of a blur or a wrong scale, so any loose fit hints at those.
    strengths = {
        "pixel_size": HINT,
        # Blur and a lack of coherence both lower the speckles' contrast.
        "blur": max(HINT, score("blur") / LEAST_SHARE, score("modes") / LEAST_SHARED_SHARE),
        "flux": score("flux") / LEAST_SHARE,
        "background": score("background") / LEAST_BACKGROUND_SHARE,
        "beam_shift": score("beam_shift") / LEAST_SHARE,
        "positions": score("positions") / LEAST_SHARE,
    }
    if design.model.object.slices > 1:
        strengths["thickness"] = HINT
    if source.optics.incidence_rad is not None:  # which is seldom known well, and leaves no sign
        strengths["incidence"] = POINTED
    for name, strength in strengths.items():
        if not design.refines(name):
            # A probe that has taken up a background as its halo does not give it back.
            yield Cure(name, {REFINE: [name]}, strength, starts_anew=name == "background")
    if evidence.leans and not design.refines("tilt"):
        reason = f"The slices lean by {evidence.lean_px:.2g} pixels, and matter is taken to stand upright"
        yield Cure("tilt", {REFINE: ["tilt"]}, DIRECT, reason=reason)


def _more_slices(design: DesignValues, source: ScanSource, evidence: Evidence) -> Iterator[Cure]:
    slices = design.model.object.slices
    wavelength_m = source.optics.known_wavelength_m
    if slices > 1:
        if 2 * slices <= MOST_SLICES:
            yield Cure("slices", {"model.object.slices": 2 * slices}, HINT)
        return
    if wavelength_m is None or source.optics.near_distance_m is not None:
        return
    # Without a semi-angle, the beam is taken to fill half of the detector.
    angle_rad = design.model.probe.semiangle_rad or wavelength_m / (4 * min(source.optics.unpadded_pixel_m))
    depth_of_field_m = wavelength_m / angle_rad**2
    is_electron = source.optics.radiation == "electron"
    # A single slice is seldom enough for a crystal, and what it lacks looks like every other fault.
    strength = DIRECT if is_electron and evidence.is_loose else HINT
    for count, depths in FIRST_SLABS if is_electron else FIRST_SLABS[:1]:
        change = {
            "model.object.slices": count,
            "model.object.thickness": f"{depths * depth_of_field_m:.3g} m",
            REFINE: ["thickness"],
        }
        yield Cure("slices", change, strength, starts_anew=True)
        strength = 0.0  # a thicker slab is only tried as an alternative


def _richer_probes(design: DesignValues, source: ScanSource, evidence: Evidence) -> Iterator[Cure]:
    probe = design.model.probe
    modes = probe.modes or (1 if source.probe is None else len(source.probe))
    if modes + MORE_MODES <= MOST_MODES:
        strength = evidence.score("modes") / LEAST_SHARED_SHARE
        yield Cure("modes", {"model.probe.modes": modes + MORE_MODES}, strength)
    if not probe.varying:
        yield Cure("varying", {"model.probe.varying": BASIS_PROBES}, evidence.score("varying") / LEAST_SHARE)


def _on_ladder(name: str, values: Sequence[float], first: float, strength: float) -> Cure:
    """It starts at the value nearest to `first`."""
    changes: list[Change] = [{f"geometry.{name}": value} for value in values]
    start = min(range(len(values)), key=lambda index: abs(values[index] - first))
    return Cure(name, changes[start], strength, ladders=(changes[start + 1 :], changes[:start][::-1]))


def _more_states(design: DesignValues, source: ScanSource, evidence: Evidence) -> Iterator[Cure]:
    """Travel has a sign of its own. A spectrum leaves the residuals of a lack of coherence."""
    geometry = design.geometry
    strength = evidence.score("fly_duty") / LEAST_SHARED_SHARE
    if geometry.fly_duty is None and strength >= POINTED:
        yield _on_ladder("fly_duty", DUTIES, FIRST_DUTY, strength)
    is_stated = geometry.bandwidth is not None or len(source.optics.colours) > 1
    if not is_stated and source.optics.radiation == "photon":
        strength = evidence.score("modes") / LEAST_SHARED_SHARE
        yield _on_ladder("bandwidth", BANDWIDTHS, FIRST_SMEAR_PX / max(source.optics.frame_shape), strength)


def _priors(design: DesignValues) -> Iterator[Cure]:
    """No residual points to these. A penalty would bias a scale that is free to change.

    They start anew, as a fit to all pixels would remember the noise of the held-out ones.
    """
    last = design.train_conf.stages[-1]
    if any(map(design.refines, ("positions", *STRETCHES))):
        return
    if not last.regularize.is_used:
        yield Cure("regularize", {REGULARIZE: {"tv": True}}, starts_anew=True)
    elif last.engine == "gradient":
        yield Cure("engine", {ENGINE: "neural"}, starts_anew=True)


def outlier_cure(design: DesignValues, source: ScanSource, outliers: Outliers) -> Cure | None:
    """No trial can judge it, as it changes what is held against the model."""
    if not (design.data and outliers.are_few):
        return None
    earlier = design.data.outliers
    change: Change = {}
    if outliers.frames:
        change[OUTLYING_FRAMES] = sorted([*(earlier.frames if earlier else ()), *outliers.frames])
    if outliers.pixels:
        cleaning = source.cleaning
        rows, columns = (
            cleaning.as_recorded([pixel[axis] * cleaning.binning for pixel in outliers.pixels], axis)
            for axis in (0, 1)
        )
        pixels = [*(earlier.pixels if earlier else ()), *zip(rows, columns, strict=True)]
        change[OUTLYING_PIXELS] = sorted(map(list, pixels))
    worst = max(outliers.frame_ratio, outliers.pixel_ratio)
    return Cure("outliers", change, reason=f"They fit up to {worst:.3g} times worse than the rest")


def needs_wider_window(design: DesignValues, evidence: Evidence) -> bool:
    is_narrow = design.model.detector.oversample == 1 and evidence.score("oversample") > LEAST_RIM_POWER
    return is_narrow and evidence.is_loose


def cures_for(design: DesignValues, source: ScanSource, evidence: Evidence) -> list[Cure]:
    """Those that need no look at the frames. The scan may yet prove to have no place for some."""
    cures = [
        *_refinements(design, source, evidence),
        *_more_slices(design, source, evidence),
        *_priors(design),
    ]
    cures += _more_states(design, source, evidence)
    if design.refines("probe"):
        cures += _richer_probes(design, source, evidence)
    # It costs four times as much, so only its own sign calls for it.
    if design.model.detector.pad == 1 and evidence.score("pad") > LEAST_EDGE_SHARE and evidence.is_loose:
        cures.append(Cure("pad", {"model.detector.pad": 2}, DIRECT, starts_anew=True))
    return cures
