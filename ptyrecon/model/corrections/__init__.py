"""The corrections that a design can name. Each file holds one: its unknown, and its operator."""

from ptyrecon.design.stages import REFINABLE
from ptyrecon.model.correction import Correction
from ptyrecon.model.corrections.background import Background
from ptyrecon.model.corrections.beam_shift import BeamShift
from ptyrecon.model.corrections.flux import Flux
from ptyrecon.model.corrections.positions import Positions

# `ml` lays out its checkpointed vectors in this order, so new ones go last.
_KINDS: list[type[Correction]] = [Background, Positions, Flux, BeamShift]
CORRECTIONS = {kind.name: kind for kind in _KINDS}
assert set(REFINABLE) == {"object", "probe", *CORRECTIONS}, "designs are checked without importing torch"
