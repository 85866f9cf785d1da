"""Short reconstructions of the middle of a scan, which one rank runs alone to try something out."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.lanes import Partition
from ptyrecon.data.loading import load_alone
from ptyrecon.data.scan import Scan
from ptyrecon.data.source import ScanSource
from ptyrecon.design.schema import MAX_MODES
from ptyrecon.design.stages import Stage, TrainConf
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.model import EXTRAS
from ptyrecon.train.earlier import with_earlier_positions
from ptyrecon.train.guard import Diverged
from ptyrecon.train.initial import initial_problem, result_of
from ptyrecon.train.plan import Plan
from ptyrecon.train.progress import Progress
from ptyrecon.train.trainer import NullObserver, Trainer

MAX_PIXELS = 2**25
STEPS_PER_EPOCH = 40
WHAT_IF_FRAMES, WHAT_IF_EPOCHS, WHAT_IF_ROOM_PX = 160, 4, 4


def middle_of(source: ScanSource, frames: int) -> ScanSource:
    offsets_m = source.positions_m - np.median(source.positions_m, axis=0)
    most = max(16, min(frames, MAX_PIXELS // math.prod(source.optics.frame_shape)))
    return source.only(np.sort(np.argsort(np.hypot(*offsets_m.T), kind="stable")[:most]))


def with_model(plan: Plan, part: str, **changes: Any) -> Plan:
    """With other settings of the design's `object` or `probe`."""
    model = plan.design.model
    model = model.model_copy(update={part: getattr(model, part).model_copy(update=changes)})
    return replace(plan, design=plan.design.model_copy(update={"model": model}))


def run_trial(plan: Plan, scan: Scan, stage: Stage, stop: StopRequest) -> tuple[float, Reconstruction]:
    """The misfit and the result of one stage on the plan's frames, which `scan` holds."""
    changes: dict[str, Any] = {
        "batch_size": max(2, math.ceil(len(scan.frames) / STEPS_PER_EPOCH)),
        "const_local_batch": False,
    }
    changes |= {"precision": "float32", "frames_per_epoch": None, "train_conf": TrainConf(stages=(stage,))}
    design = plan.design.model_copy(update=changes)
    partition = Partition.of(design, plan.source.positions_m, 1, validation_fraction=0).without(scan.empty)
    extras = {*(plan.extras if plan.start else ()), *stage.refine} & set(EXTRAS)
    plan = replace(plan, design=design, partition=partition, room_px=0, extras=tuple(extras))
    problem, _ = initial_problem(plan, scan, Ranks(torch.device("cpu")))
    trainer = Trainer(problem, [stage], Progress(), stop, lambda _: None, math.inf)
    try:
        trainer.train(NullObserver())
        misfit = trainer.final_fit()["misfit"]
    except Diverged:
        misfit = math.inf
    return misfit, result_of(problem.model, plan, scan)


def _cut_to(result: Reconstruction, positions_m: np.ndarray) -> Reconstruction:
    """The part of the object that these positions see."""
    centres_px, reach_px = (
        (positions_m - result.origin_m) / result.pixel_m,
        np.array(result.probe.shape[1:]) // 2 + WHAT_IF_ROOM_PX,
    )
    starts, stops = (
        np.maximum(0, centres_px.min(0) - reach_px).astype(int),
        (centres_px.max(0) + reach_px + 2).astype(int),
    )
    box, (top_m, left_m) = (
        np.s_[:, starts[0] : stops[0], starts[1] : stops[1]],
        (result.origin_m + starts * result.pixel_m).tolist(),
    )
    return replace(
        result,
        transmission=result.transmission[box],
        phase_rad=result.phase_rad[box],
        origin_m=(top_m, left_m),
    )


def what_if(plan: Plan, result: Reconstruction, stop: StopRequest) -> dict[str, float]:
    """For each richer model, its misfit over that of the present one after the same few further epochs."""
    source = middle_of(plan.source, WHAT_IF_FRAMES)
    start = _cut_to(result, result.positions_m[source.input_indices(np.arange(source.frames.num_frames))])
    plan = replace(plan, source=with_earlier_positions(source, start)[0], start=start)
    scan, plain = load_alone(plan.source), Stage(epochs=WHAT_IF_EPOCHS)
    trials = {"modes": (with_model(plan, "probe", modes=min(MAX_MODES, plan.modes + 2)), plain)}
    for name in EXTRAS:
        if not plan.design.refines(name):
            trials[name] = (plan, plain.model_copy(update={"refine": (*plain.refine, name)}))
    present = run_trial(plan, scan, plain, stop)[0]
    return {
        name: run_trial(richer, scan, stage, stop)[0] / present for name, (richer, stage) in trials.items()
    }
