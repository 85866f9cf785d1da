"""The faults that a design can be changed to model, what points to each, and the change."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ptyrecon.data.source import ScanSource
from ptyrecon.design.changes import REFINE, Change
from ptyrecon.design.schema import DesignValues
from ptyrecon.workflows.search.evidence import Evidence

MORE_MODES = 2
MOST_MODES = 8  # more would only soak up another fault
MOST_SLICES = 32
BASIS_PROBES = 4
WIDER_WINDOW: Change = {"model.detector.oversample": 2}
# For a specimen that was taken to be thin: so many slices, over so many depths of field.
FIRST_SLABS = ((4, 1.0), (8, 2.5))
# The clues from which on a fault is suspected.
LEAST_SHARE = 0.004  # of the residuals
LEAST_SHARED_SHARE = 0.012  # for what fitting the noise also leaves in them
LEAST_BACKGROUND_SHARE = 0.025
LEAST_RIM_POWER = 0.06
LEAST_EDGE_SHARE = 0.008
# What shows directly, and not only in the residuals, is tried first.
DIRECT = math.inf
HINT = 0.4  # weaker evidence, which is followed only where nothing else helps a loose fit

# Object, probe and positions can make up for most of these faults.
HIDDEN = ("pixel_size", "thickness", "blur")

# The simplest come first, and win a tie.
FAULTS = {
    "geometry": "the scan's orientation or the defocus is wrong",
    "saturation": "the detector saturates",
    "pixel_size": "the distance or the camera length is off",
    "thickness": "the specimen's thickness is off",
    "tilt": "the specimen is tilted or bent",
    "blur": "the detector blurs",
    "flux": "the beam's intensity varies",
    "background": "there is a background",
    "beam_shift": "the beam wanders over the detector",
    "positions": "the positions are off",
    "modes": "the beam is less coherent than modelled",
    "slices": "the specimen is too thick for its slices",
    "oversample": "the probe is wider than its window",
    "pad": "light scatters past the detector",
    "varying": "the probe changes during the scan",
}


@dataclass(frozen=True)
class Remedy:
    name: str  # one of FAULTS
    change: Change
    strength: float = 0.0  # from 1 on, the evidence points to it
    # The residuals can look like noise in spite of this fault, so a search tries it in any case.
    is_hidden: bool = False

    @property
    def complexity(self) -> int:
        return list(FAULTS).index(self.name)


def _refinements(design: DesignValues, evidence: Evidence, clue: Callable[[str], float]) -> Iterator[Remedy]:
    strengths = {
        "pixel_size": 0.5 * clue("positions") / LEAST_SHARE,
        # Blur and a lack of coherence both lower the speckles' contrast.
        "blur": max(clue("blur") / LEAST_SHARE, clue("modes") / LEAST_SHARED_SHARE),
        "flux": clue("flux") / LEAST_SHARE,
        "background": clue("background") / LEAST_BACKGROUND_SHARE,
        "beam_shift": clue("beam_shift") / LEAST_SHARE,
        "positions": clue("positions") / LEAST_SHARE,
    }
    if design.model.object.slices > 1:
        strengths["thickness"] = DIRECT if evidence.is_loose else 0.0  # which has no pattern of its own
    if evidence.leans:
        strengths["tilt"] = DIRECT
    for name, strength in strengths.items():
        if not design.refines(name):
            yield Remedy(name, {REFINE: [name]}, strength, is_hidden=name in HIDDEN)


def _more_slices(design: DesignValues, source: ScanSource, evidence: Evidence) -> Iterator[Remedy]:
    slices = design.model.object.slices
    wavelength_m = source.optics.known_wavelength_m
    if slices > 1:
        if 2 * slices <= MOST_SLICES:
            yield Remedy("slices", {"model.object.slices": 2 * slices}, HINT)
        return
    if wavelength_m is None or source.optics.near_distance_m is not None:
        return
    # Without a semi-angle, the beam is taken to fill half of the detector.
    angle_rad = design.model.probe.semiangle_rad or wavelength_m / (4 * min(source.optics.unpadded_pixel_m))
    depth_of_field_m = wavelength_m / angle_rad**2
    is_electron = source.optics.radiation == "electron"
    for count, depths in FIRST_SLABS if is_electron else FIRST_SLABS[:1]:
        change = {
            "model.object.slices": count,
            "model.object.thickness": f"{depths * depth_of_field_m:.3g} m",
            REFINE: ["thickness"],
        }
        # A single slice is seldom enough for a crystal, and what it lacks looks like every other fault.
        yield Remedy("slices", change, DIRECT if is_electron and evidence.is_loose else HINT)


def needs_wider_window(design: DesignValues, evidence: Evidence) -> bool:
    return design.model.detector.oversample == 1 and evidence.clues.get("oversample", 0.0) > LEAST_RIM_POWER


def remedies_for(
    design: DesignValues, source: ScanSource, evidence: Evidence, direct: Sequence[Remedy]
) -> list[Remedy]:
    """All that the design lacks, the likeliest first. The scan may yet prove to have no place for some.

    `direct` are those that were worked out from the frames.
    """

    def clue(name: str) -> float:
        return evidence.clues.get(name, 0.0)

    model = design.model
    remedies = [*_refinements(design, evidence, clue), *_more_slices(design, source, evidence)]
    if design.refines("probe"):
        modes = model.probe.modes or (1 if source.probe is None else len(source.probe))
        if modes + MORE_MODES <= MOST_MODES:
            change: Change = {"model.probe.modes": modes + MORE_MODES}
            remedies.append(Remedy("modes", change, clue("modes") / LEAST_SHARED_SHARE))
        if not model.probe.varying:
            change = {"model.probe.varying": BASIS_PROBES}
            remedies.append(Remedy("varying", change, clue("varying") / LEAST_SHARE))
    # These two cost four times as much, so only their own signs call for them.
    if needs_wider_window(design, evidence):
        remedies.append(Remedy("oversample", WIDER_WINDOW, DIRECT if evidence.is_loose else 0.0))
    if model.detector.pad == 1 and clue("pad") > LEAST_EDGE_SHARE:
        remedies.append(Remedy("pad", {"model.detector.pad": 2}, DIRECT if evidence.is_loose else 0.0))
    taken = {remedy.name for remedy in direct}
    remedies = [*direct, *(remedy for remedy in remedies if remedy.name not in taken)]
    return sorted(remedies, key=lambda remedy: -remedy.strength)
