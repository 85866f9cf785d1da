"""The prior on a potential's depth: slices too close for the beam to tell apart are alike, most at the ends.

Thin screens stand for continuous matter, and the error of that gathers at the ends. The fit would make up
for it by moving phase from the second slice to the outermost, which then looks like a surface layer.
"""

import torch

from ptyrecon.model.model import Model
from ptyrecon.physics.optics import power

INNER_COUPLING = 0.3
END_COUPLING = 10.0
# Where a gap turns the pupil's rim by this much, the beam begins to tell slices apart, and the prior fades.
RESOLVED_RAD = 1.3
FADING_POWER = 8


def _unresolved_share(model: Model) -> float:
    setup = model.experiment.setup
    pupil = power(model.probe.as_complex).sum(0).cpu()
    rim_rad = -2 * (setup.fresnel_phase_rad(setup.gap_rad) * pupil).sum() / pupil.sum()
    return float(1 / (1 + (rim_rad / RESOLVED_RAD) ** FADING_POWER))


def smooth_in_depth_(model: Model, pace: float) -> None:
    """One implicit step of diffusion between the slices' phases, whose sum stays as it is."""
    identity = torch.eye(model.slices, dtype=torch.float64)
    differences = identity.diff(dim=0)  # (gaps, slices)
    couplings = torch.full((len(differences), 1), INNER_COUPLING, dtype=torch.float64)
    couplings[[0, -1]] = END_COUPLING
    stiffness = pace * _unresolved_share(model) * differences.T @ (couplings * differences)
    phase_rad = model.object.phase_rad()
    mixing = torch.linalg.inv_ex(identity + stiffness).inverse
    phase_rad.copy_(torch.tensordot(mixing.to(phase_rad), phase_rad, 1))
