"""A short reconstruction of a patch of the scan, which one rank runs alone and judges on held-out pixels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ptyrecon.analysis.gain import Losses
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.data.calibration.noise_level import NoiseLevel
from ptyrecon.data.counts import Resident
from ptyrecon.data.held_out import HeldOutPixels
from ptyrecon.data.scan import Scan
from ptyrecon.data.source import ScanSource
from ptyrecon.design.schema import DesignValues
from ptyrecon.io.result import Reconstruction
from ptyrecon.plan.descan import wants_descan, with_drift_handled
from ptyrecon.plan.inputs import Inputs
from ptyrecon.plan.plan import make_plan
from ptyrecon.selection.patches import on_own_canvas
from ptyrecon.train.fit import Fit, fit
from ptyrecon.train.held_out_losses import held_out_losses

STEPS_PER_EPOCH = 40
MIN_BATCH = 2
TILE_PX = 4  # of held-out pixels, where the noise is correlated
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Trial:
    fitted: Fit
    losses: Losses
    blank_losses: Losses  # of the mean frame


def with_shifts(
    scan: Scan, design: DesignValues, patch: ScanSource, start: Reconstruction | None = None
) -> Scan:
    """With the beam's shifts that a run of this design would start from."""
    training = np.setdiff1d(scan.frames, scan.left_out)
    corrects = wants_descan(design, patch)
    return with_drift_handled(
        scan, patch, Ranks(CPU), training=training, design=design, corrects=corrects, start=start
    )[0]


def with_model(design: DesignValues, part: str, **changes: Any) -> DesignValues:
    """With other settings of the design's `object` or `probe`."""
    changed = getattr(design.model, part).model_copy(update=changes)
    return design.model_copy(update={"model": design.model.model_copy(update={part: changed})})


def _for_trial(design: DesignValues, frames: int) -> DesignValues:
    changes: dict[str, Any] = {
        "batch_size": max(MIN_BATCH, round(frames / STEPS_PER_EPOCH)),
        "const_local_batch": False,
        "coarse_start": False,  # its pixels would not be held out
        "precision": "float32",
        "frames_per_epoch": None,
    }
    for key in ("data", "simulate"):
        if section := getattr(design, key):
            changes[key] = section.model_copy(update={"validation_fraction": 0})
    return design.model_copy(update=changes)


def run_trial(
    inputs: Inputs, scan: Scan, noise: NoiseLevel, stop: StopRequest, device: torch.device = CPU
) -> Trial:
    """Run the design's stages. The source of `inputs` is a patch, whose frames `scan` holds on the host."""
    frames = len(scan.frames)
    design = _for_trial(inputs.loaded.design, frames)
    patch, start = on_own_canvas(inputs.source, design.model.object.slices, inputs.start)
    plan = make_plan(Inputs(replace(inputs.loaded, design=design), inputs.file, patch, start), world_size=1)
    plan = replace(plan, partition=plan.partition.without(scan.left_out))
    tile_px = 1 if noise.is_white else TILE_PX
    assert isinstance(scan.counts, Resident)
    scan = replace(
        scan,
        counts=Resident(scan.counts.frames.to(device)),
        held_out_pixels=HeldOutPixels(frames, patch.optics.frame_shape, tile_px, design.seed, device),
    )
    fitted = fit(plan, scan, Ranks(device), stop=stop)
    if isinstance(fitted.cut_short_by, Stopped):
        raise fitted.cut_short_by
    losses, blank_losses = held_out_losses(fitted.problem)
    has_failed = fitted.cut_short_by or not all(np.isfinite(zone).all() for zone in losses)
    return Trial(fitted, [] if has_failed else losses, blank_losses)
