"""Reconstructs two halves of the frames apart, for the Fourier ring correlation.

Each starts from empty space, with the run's probe and corrections, and has a checkpoint
of its own. The ranks keep their frames, and leave out those of the other half.
"""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from ptyrecon.analysis.resolution import ring_correlation
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.io.files import FailedWrites
from ptyrecon.io.folder import CHECKPOINT_NAME, HALF_NAME
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import RunWarning
from ptyrecon.physics.randomness import Stream, generator
from ptyrecon.selection.verdict import Verdict
from ptyrecon.train.checkpoint import Checkpointer, Manifest, read_manifest
from ptyrecon.train.fit import Fit, fit
from ptyrecon.train.guard import Diverged
from ptyrecon.train.initial import initial_model

log = logging.getLogger(__name__)

CURVE_BITS = 20
MIN_FRAMES_TO_HALVE = 8


def interleaved_halves(frames: np.ndarray, positions_m: np.ndarray, seed: int) -> list[np.ndarray]:
    """Neighbours along a space-filling curve go to opposite halves, so that both cover the scan evenly."""
    places = positions_m[frames] - positions_m[frames].min(0)
    cells = (places / max(places.max(), 1e-300) * (2**CURVE_BITS - 1)).round().astype(np.int64)
    along_curve = sum((((cells >> bit) & 1) @ [2, 1]) << (2 * bit) for bit in range(CURVE_BITS))
    pairs = frames[np.argsort(along_curve, kind="stable")][: len(frames) // 2 * 2].reshape(-1, 2)
    return list(generator(seed, Stream.HALVES).permuted(pairs, axis=1).T)


def _identity(whole: Fit) -> dict[str, list[float]]:
    """A half belongs to one state of the run, and starts again if the run has gone on since."""
    return {"history": [entry["loss"] for entry in whole.trainer.progress.history]}


def _folders(run: Path) -> list[Path]:
    return [run / HALF_NAME.replace("*", number) for number in "12"]


def _manifest_of(whole: Fit, folder: Path) -> Manifest | None:
    with whole.problem.ranks.refusing_together():
        manifest = read_manifest(folder) if (folder / CHECKPOINT_NAME).exists() else None
    return manifest if manifest and manifest.identity == _identity(whole) else None


def has_finished_halves(whole: Fit, run: Path) -> bool:
    """On all ranks together. If so, the resolution of this very result costs next to nothing."""
    epochs = whole.trainer.progress.epochs_done
    manifests = [_manifest_of(whole, folder) for folder in _folders(run)]
    return all(manifest and manifest.progress.epochs_done == epochs for manifest in manifests)


def _half(
    whole: Fit, frames: np.ndarray, folder: Path, stop: StopRequest, failed: FailedWrites
) -> Reconstruction:
    ranks = whole.problem.ranks
    partition = whole.spec.partition
    spec = replace(whole.spec, partition=partition.without(np.setdiff1d(partition.training, frames)))
    manifest = _manifest_of(whole, folder)
    checkpointer = Checkpointer(
        folder=folder,
        interval_s=spec.design.checkpoint_interval_s,
        identity=_identity(whole),
        room_px=spec.room_px,
        resumed=manifest,
        failed=failed,
    )
    half = fit(
        spec,
        whole.problem.scan,
        ranks,
        stop=stop,
        model=initial_model(spec, whole.problem.scan, ranks, beam_from=whole.problem.model),
        progress=manifest.progress if manifest else None,
        checkpointer=checkpointer,
    )
    half.trainer.save()
    if half.cut_short_by:
        raise half.cut_short_by
    return half.result()


def _reconstruct_halves(
    whole: Fit, run: Path, stop: StopRequest, failed: FailedWrites
) -> list[Reconstruction]:
    """On all ranks together. May raise Stopped or Diverged."""
    spec = whole.spec
    halves = interleaved_halves(spec.partition.training, spec.source.positions_m, spec.design.seed)
    results = []
    for number, (frames, folder) in enumerate(zip(halves, _folders(run), strict=True), 1):
        log.info("Reconstructing half %d of 2, for the resolution.", number)
        results.append(_half(whole, frames, folder, stop, failed))
    return results


def find_resolution(
    verdict: Verdict, fitted: Fit, run: Path, stop: StopRequest, failed: FailedWrites
) -> None:
    spec = fitted.spec
    if len(spec.partition.training) < MIN_FRAMES_TO_HALVE or not spec.design.refines("object"):
        cause = f"it needs an object that is refined, on {MIN_FRAMES_TO_HALVE} frames or more"
        verdict.warnings.append(RunWarning("no_resolution", f"--frc gave no resolution: {cause}."))
        return
    fitted.trainer.save()  # the halves take as long again
    try:
        first, second = _reconstruct_halves(fitted, run, stop, failed)
    except Diverged:
        verdict.warnings.append(RunWarning("no_resolution", "--frc gave no resolution: a half diverged."))
        return
    if fitted.problem.ranks.is_first:
        verdict.correlation = ring_correlation(first, second)
        verdict.final["resolution_m"] = verdict.correlation.resolution_m
        verdict.final["resolution_limit"] = "pixel" if verdict.correlation.is_pixel_limited else "noise"
        if microscope := spec.source.optics.microscope:
            # Beyond this the halves share only the model's ringing.
            finest_m = 0.5 / float(abs(spec.source.positions_m).max() + microscope.cutoff_per_m)
            if verdict.correlation.resolution_m < finest_m:
                verdict.final |= {"resolution_m": finest_m, "resolution_limit": "aperture"}
