"""The corrections that a design can name. Each file holds one: its unknown, and its operator."""

from ptyrecon.design.stages import REFINABLE
from ptyrecon.model.correction import Correction
from ptyrecon.model.corrections.background import Background
from ptyrecon.model.corrections.beam_shift import BeamShift
from ptyrecon.model.corrections.blur import Blur, PointSpread
from ptyrecon.model.corrections.flux import Flux
from ptyrecon.model.corrections.object_modes import ObjectModes
from ptyrecon.model.corrections.pixel_size import PixelSize
from ptyrecon.model.corrections.positions import Positions
from ptyrecon.model.corrections.thickness import Thickness
from ptyrecon.model.corrections.tilt import Tilt
from ptyrecon.model.corrections.varying_probe import ProbeBasis, ProbeWeights

# `ml` lays out its checkpointed vectors in this order, so new ones go last.
_KINDS: list[type[Correction]] = [
    Background,
    Positions,
    Flux,
    BeamShift,
    Tilt,
    Thickness,
    PixelSize,  # after the two that it rescales
    Blur,
    PointSpread,
    ObjectModes,
    ProbeWeights,
    ProbeBasis,
]
CORRECTIONS = {kind.name: kind for kind in _KINDS}
assert set(REFINABLE) <= {"object", "probe", *CORRECTIONS}, "designs are checked without importing torch"
