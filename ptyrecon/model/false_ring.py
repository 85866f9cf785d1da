"""Evenly spaced slices are a lattice of their own, and scatter into a Laue ring that the specimen lacks.

A fit would put that ring out by wiping the finest detail from the object. So its pixels are not fitted. They
still count in `val_loss`, so that runs with other spacings can be compared.
"""

import math
from dataclasses import replace

import torch

from ptyrecon.model.model import Model
from ptyrecon.physics.operator import Setup
from ptyrecon.physics.sampling import to_frame

# In turns of the phase across a gap. A ring lies at each whole turn, and the beam's cone widens it.
RING_WIDTH_TURNS = 0.16
# A ring so far in that it holds more of the counts is fitted: then the slices are too coarse anyway.
MAX_COUNTS_SHARE = 0.01


def without_false_ring(model: Model) -> Setup | None:
    """The experiment's setup with the ring's pixels masked. None if there are none to leave out."""
    experiment = model.experiment
    setup = experiment.setup
    if not model.is_continuous or experiment.is_near:
        return None
    turns = -setup.fresnel_phase_rad(setup.gap_rad) / (2 * math.pi)
    turns = to_frame(turns, setup.frame_shape, setup.oversample) / setup.oversample**2
    is_ring = turns > 1 - RING_WIDTH_TURNS
    if not experiment.design.refines("thickness"):  # which moves the ring, and would hide it in a narrow mask
        is_ring &= (turns - turns.round()).abs() < RING_WIDTH_TURNS
    scan = experiment.scan
    if not is_ring.any() or scan.mean_frame[is_ring].sum() > MAX_COUNTS_SHARE * scan.counts_per_frame:
        return None
    return replace(setup, good=experiment.on_device(torch.logical_and(scan.good, ~is_ring)))
