"""Reconstructs two halves of the frames apart, for the Fourier ring correlation.

Each starts from empty space, with the run's probe, positions, flux and background, and has a checkpoint
of its own. The ranks keep their frames, and leave out those of the other half.
"""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.data.randomness import Stream, generator
from ptyrecon.io.folder import CHECKPOINT_NAME, HALF_NAME
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.model import Model
from ptyrecon.model.problem import Problem
from ptyrecon.train.checkpoint import load_checkpoint, read_manifest, save_checkpoint
from ptyrecon.train.initial import result_of
from ptyrecon.train.plan import Plan
from ptyrecon.train.progress import Progress
from ptyrecon.train.trainer import NullObserver, Trainer

log = logging.getLogger(__name__)

CURVE_BITS = 20


def interleaved_halves(frames: np.ndarray, positions_m: np.ndarray, seed: int) -> list[np.ndarray]:
    """Neighbours along a space-filling curve go to opposite halves, so that both cover the scan evenly."""
    places = positions_m[frames] - positions_m[frames].min(0)
    cells = (places / max(places.max(), 1e-300) * (2**CURVE_BITS - 1)).round().astype(np.int64)
    along_curve = sum((((cells >> bit) & 1) @ [2, 1]) << (2 * bit) for bit in range(CURVE_BITS))
    pairs = frames[np.argsort(along_curve, kind="stable")][: len(frames) // 2 * 2].reshape(-1, 2)
    return list(generator(seed, Stream.HALVES).permuted(pairs, axis=1).T)


def _half(plan: Plan, whole: Trainer, frames: np.ndarray, folder: Path, stop: StopRequest) -> Reconstruction:
    fitted, scan, ranks = whole.problem.model, whole.problem.scan, whole.ranks
    plan = replace(plan, partition=plan.partition.without(np.setdiff1d(plan.partition.training, frames)))
    model = Model(
        plan.object_kind, fitted.slices, fitted.canvas, fitted.probe.value, fitted.recorded_m, plan.extras
    )
    for name, unknown in model.unknowns(plan.extras).items():
        unknown.copy_(fitted.unknowns([name])[name])
    problem = Problem(
        model, scan, plan.partition, plan.source.optics, plan.design.model.object.slice_spacing_m, ranks
    )
    # A half belongs to one state of the run, and starts again if the run has gone on since.
    identity = {"history": [entry["loss"] for entry in whole.progress.history]}
    with ranks.refusing_together():
        manifest = read_manifest(folder) if (folder / CHECKPOINT_NAME).exists() else None
    manifest = manifest if manifest and manifest.identity == identity else None
    save = partial(save_checkpoint, run=folder, identity=identity, room_px=plan.room_px, calibration={})
    trainer = Trainer(
        problem,
        whole.stages,
        manifest.progress if manifest else Progress(),
        stop,
        save,
        plan.design.checkpoint_interval_s,
    )
    with ranks.refusing_together():
        if manifest:
            load_checkpoint(trainer, folder, manifest)
    try:
        trainer.train(NullObserver())
    except Stopped:
        trainer.save()
        raise
    trainer.save()
    return result_of(model, plan, scan)


def reconstruct_halves(plan: Plan, whole: Trainer, run: Path, stop: StopRequest) -> list[Reconstruction]:
    """On all ranks together. May raise Stopped or Diverged."""
    results = []
    for number, frames in enumerate(
        interleaved_halves(plan.partition.training, plan.source.positions_m, plan.design.seed), 1
    ):
        log.info("Reconstructing half %d of 2, for the resolution.", number)
        results.append(_half(plan, whole, frames, run / HALF_NAME.replace("*", str(number)), stop))
    return results
