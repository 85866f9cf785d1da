"""From a plan and a folder to a Trainer that is ready to step, anew or from its checkpoint.

Every function here runs on all ranks together, and refuses bad input on all of them or on none.
"""

import json
import logging
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter

from ptyrecon.cluster.devices import memory_share_bytes
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.data.loading import combine_shares, read_share
from ptyrecon.data.scan import Scan
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.io.folder import CHECKPOINT_NAME, RESULT_NAME
from ptyrecon.messages import InputError
from ptyrecon.train.checkpoint import Manifest, load_checkpoint, read_manifest, save_checkpoint
from ptyrecon.train.initial import initial_problem
from ptyrecon.train.plan import Plan, ResumedSettings, make_plan
from ptyrecon.train.progress import Progress
from ptyrecon.train.trainer import Trainer
from ptyrecon.workflows.calibration import Calibration, calibrate
from ptyrecon.workflows.identity import compare_stages, data_identity, design_identity, refuse_differences

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    trainer: Trainer
    timing: dict[str, float]
    calibration: dict[str, Any]


def _check_folder(loaded: LoadedDesign, folder: Path) -> None:
    if not folder.is_dir():
        raise InputError(
            f"the run folder {folder} cannot be seen. Choose a --base-path that all nodes share."
        )
    model, outputs = loaded.design.model, (folder.resolve(), (folder / RESULT_NAME).resolve())
    with loaded.origins.cited():
        for key, file in (("model.start_from", model.start_from), ("model.probe.file", model.probe.file)):
            if file and Path(file).resolve() in outputs:
                raise InputError(
                    f"this run would replace {file}, which it starts from. Give it another name.", key
                )


def _continued_plan(loaded: LoadedDesign, plan: Plan, folder: Path, manifest: Manifest) -> Plan:
    if manifest.global_batch_size != plan.partition.global_batch_size:
        log.info("Keeping the run's global batch of %d.", manifest.global_batch_size)
    kept = ResumedSettings(manifest.global_batch_size, manifest.room_px, manifest.extras)
    plan = make_plan(loaded, plan.partition.world_size, kept)
    refuse_differences(folder, manifest, design_identity(plan))
    manifest.progress.warnings += compare_stages(folder, manifest, plan.design.train_conf.stages)
    return plan


def _calibrated(loaded: LoadedDesign, plan: Plan, ranks: Ranks, stop: StopRequest) -> Calibration:
    if not loaded.design.autos():
        return Calibration()
    text = ""
    with ranks.refusing_together(), loaded.origins.cited(), suppress(Stopped):
        if ranks.is_first:
            log.info("Finding %s.", ", ".join(loaded.design.autos().values()))
            text = json.dumps(asdict(calibrate(loaded, plan, stop)))
    if not (text := ranks.text_from(0, text)):
        raise Stopped
    return TypeAdapter(Calibration).validate_json(text)


def _load_scan(loaded: LoadedDesign, plan: Plan, folder: Path, ranks: Ranks, stop: StopRequest) -> Scan:
    partition, device, budget_bytes = plan.partition, ranks.device, plan.design.memory_budget_bytes
    with ranks.refusing_together(), loaded.origins.cited():
        is_resident = plan.fits_frames(
            device.type, budget_bytes or memory_share_bytes(device, ranks.on_this_host)
        )
        host_bytes = memory_share_bytes(torch.device("cpu"), ranks.on_this_host)
        is_in_memory = (
            is_resident if device.type == "cpu" else plan.memory_bytes("cpu")["frames"] < host_bytes
        )
        share = read_share(
            plan.source, partition.frames_of(ranks.rank), stop, None if is_in_memory else folder
        )
    if ranks.those_where(share is None) or share is None:
        raise Stopped
    size_mb = len(share.frames) * plan.source.frame_bytes / 1e6
    log.debug("Rank 0 holds %d frames in %.1f MB.", len(share.frames), size_mb)
    if not is_resident:
        log.info(
            "The frames exceed the memory budget, so they are streamed from %s.",
            "the host" if is_in_memory else "disk",
        )
    with loaded.origins.cited():
        return combine_shares(plan.source, share, partition.held_out, ranks, not is_resident)


def prepare(
    loaded: LoadedDesign, plan: Plan, folder: Path, resume: bool, ranks: Ranks, stop: StopRequest
) -> Prepared:
    """Changes nothing in the folder. Raises Stopped if a stop is requested before the frames are read."""
    manifest, found = None, {}
    has_checkpoint = ranks.those_where(resume and (folder / CHECKPOINT_NAME).exists())
    with ranks.refusing_together():
        _check_folder(loaded, folder)
        if has_checkpoint:
            manifest = read_manifest(folder)
            found, loaded = manifest.calibration, loaded.with_found(manifest.calibration)
            plan = _continued_plan(loaded, plan, folder, manifest)
    progress, started_s = manifest.progress if manifest else Progress(), time.perf_counter()
    timing = {}
    if not manifest and (calibration := _calibrated(loaded, plan, ranks, stop)).values:
        found, loaded, progress.warnings = (
            calibration.values,
            loaded.with_found(calibration.values),
            calibration.warnings,
        )
        with ranks.refusing_together():
            plan = make_plan(loaded, ranks.world_size)
        timing["calibrate_s"] = time.perf_counter() - started_s
    loading_s = time.perf_counter()
    scan = _load_scan(loaded, plan, folder, ranks, stop)
    timing["load_s"] = time.perf_counter() - loading_s
    identity, plan = (
        design_identity(plan) | data_identity(scan),
        replace(plan, partition=plan.partition.without(scan.empty)),
    )

    with ranks.refusing_together(), loaded.origins.cited():
        if manifest:
            refuse_differences(folder, manifest, data_identity(scan))
        problem, probe_scale = initial_problem(plan, scan, ranks)
    progress.train_s += time.perf_counter() - started_s - timing["load_s"]
    save = partial(save_checkpoint, run=folder, identity=identity, room_px=plan.room_px, calibration=found)
    trainer = Trainer(
        problem, plan.design.train_conf.stages, progress, stop, save, plan.design.checkpoint_interval_s
    )
    if manifest:
        with ranks.refusing_together():
            load_checkpoint(trainer, folder, manifest)
        log.info("Resuming after %d epochs and %d steps.", progress.epochs_done, progress.step)
    return Prepared(
        plan, trainer, timing, found | ({} if probe_scale is None else {"probe_scale": probe_scale})
    )
