"""Short reconstructions of the middle of a scan, which one rank runs alone to try something out."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.data.lanes import Partition
from ptyrecon.data.scan import Scan
from ptyrecon.data.screening import load_alone
from ptyrecon.data.source import ScanSource
from ptyrecon.design.model_keys import MAX_MODES
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.stages import Stage, TrainConf
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import InputError
from ptyrecon.model.corrections import CORRECTIONS
from ptyrecon.train.evaluation import final_figures
from ptyrecon.train.fit import fit
from ptyrecon.train.spec import FitSpec, corrections_for
from ptyrecon.workflows.descan import wants_descan, with_drift_handled
from ptyrecon.workflows.earlier import with_earlier_positions

MIN_FRAMES = 16
MAX_PIXELS = 2**25
STEPS_PER_EPOCH = 40
MIN_BATCH = 2
WHAT_IF_FRAMES = 160
WHAT_IF_EPOCHS = 4
WHAT_IF_ROOM_PX = 4
WHAT_IF_MODES = 2
TRIED_CORRECTIONS = ("background", "positions", "flux", "beam_shift")


def middle_of(source: ScanSource, frames: int) -> ScanSource:
    offsets_m = source.positions_m - np.median(source.positions_m, axis=0)
    most = max(MIN_FRAMES, min(frames, MAX_PIXELS // math.prod(source.optics.frame_shape)))
    return source.only(np.sort(np.argsort(np.hypot(*offsets_m.T), kind="stable")[:most]))


def load_for_trials(design: DesignValues, source: ScanSource) -> Scan:
    """All of a small scan, with the beam's shifts that the run itself would start from."""
    scan = load_alone(source)
    scan, _ = with_drift_handled(
        scan,
        source,
        Ranks(torch.device("cpu")),
        training=np.setdiff1d(scan.frames, scan.left_out),
        design=design,
        corrects=wants_descan(design, source),
    )
    return scan


def with_model(design: DesignValues, part: str, **changes: Any) -> DesignValues:
    """With other settings of the design's `object` or `probe`."""
    changed = getattr(design.model, part).model_copy(update=changes)
    return design.model_copy(update={"model": design.model.model_copy(update={part: changed})})


def run_trial(
    design: DesignValues,
    source: ScanSource,
    scan: Scan,
    stage: Stage,
    *,
    stop: StopRequest,
    start: Reconstruction | None = None,
) -> tuple[float, Reconstruction]:
    """The misfit and the result of one stage on the source's frames, which `scan` holds."""
    changes = {
        "batch_size": max(MIN_BATCH, math.ceil(len(scan.frames) / STEPS_PER_EPOCH)),
        "const_local_batch": False,
        "precision": "float32",
        "frames_per_epoch": None,
        "train_conf": TrainConf(stages=(stage,)),
    }
    design = design.model_copy(update=changes)
    partition = Partition.of(design, source.positions_m, 1, validation_fraction=0).without(scan.left_out)
    spec = FitSpec(
        design=design,
        source=source,
        partition=partition,
        start=start,
        corrections=corrections_for(design, start),
    )
    fitted = fit(spec, scan, Ranks(torch.device("cpu")), stop=stop)
    if isinstance(fitted.cut_short_by, Stopped):
        raise fitted.cut_short_by
    misfit = math.inf if fitted.cut_short_by else final_figures(fitted.problem)["misfit"]
    return misfit, fitted.result()


def _cut_to(result: Reconstruction, positions_m: np.ndarray) -> Reconstruction:
    """The part of the object that these positions see."""
    centres_px = (positions_m - result.origin_m) / result.pixel_m
    reach_px = np.array(result.probe.shape[1:]) // 2 + WHAT_IF_ROOM_PX
    starts = np.maximum(0, centres_px.min(0) - reach_px).astype(int)
    stops = (centres_px.max(0) + reach_px + 2).astype(int)
    box = np.s_[:, starts[0] : stops[0], starts[1] : stops[1]]
    top_m, left_m = (result.origin_m + starts * result.pixel_m).tolist()
    corrections = dict(result.corrections)
    if "object_modes" in corrections:
        corrections["object_modes"] = corrections["object_modes"][(slice(None), *box)]
    return replace(
        result,
        corrections=corrections,
        transmission=result.transmission[box],
        phase_rad=result.phase_rad[box],
        origin_m=(top_m, left_m),
    )


def unused_corrections(spec: FitSpec) -> list[str]:
    """The names of those that could model this scan, but that no stage refines."""
    names = []
    for name, kind in CORRECTIONS.items():
        try:
            kind.check(spec.source, "train_conf.refine")
        except InputError:
            continue
        if name in TRIED_CORRECTIONS and not spec.design.refines(name):
            names.append(name)
    return names


def what_if(spec: FitSpec, result: Reconstruction, stop: StopRequest) -> dict[str, float]:
    """For each richer model, its misfit over that of the present one after the same few further epochs."""
    source = middle_of(spec.source, WHAT_IF_FRAMES)
    start = _cut_to(result, result.positions_m[source.input_indices(np.arange(source.frames.num_frames))])
    source, _ = with_earlier_positions(source, start)
    scan = load_alone(source)
    plain = Stage(epochs=WHAT_IF_EPOCHS)

    def misfit_of(design: DesignValues, stage: Stage) -> float:
        return run_trial(design, source, scan, stage, stop=stop, start=start)[0]

    present = misfit_of(spec.design, plain)
    more_modes = with_model(spec.design, "probe", modes=min(MAX_MODES, spec.modes + WHAT_IF_MODES))
    ratios = {"modes": misfit_of(more_modes, plain) / present}
    for name in unused_corrections(spec):
        ratios[name] = (
            misfit_of(spec.design, plain.model_copy(update={"refine": (*plain.refine, name)})) / present
        )
    return ratios
