"""From a design and a folder to all that `fit` needs, anew or from a checkpoint.

Every function here runs on all ranks together, and refuses bad input on all of them or on none.
"""

import logging
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.data.loading import read_share
from ptyrecon.data.scan import Scan
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.data.screening.choice import Choice
from ptyrecon.data.screening.outliers import without_outliers
from ptyrecon.data.screening.screen import screen_shares
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.io.files import FailedWrites
from ptyrecon.io.folder import CHECKPOINT_NAME
from ptyrecon.messages import InputError
from ptyrecon.plan.descan import with_drift_handled
from ptyrecon.plan.inputs import Inputs, open_inputs
from ptyrecon.plan.memory import budget_of, fits_frames, fits_host, memory_bytes
from ptyrecon.plan.plan import Plan, make_plan
from ptyrecon.run.identity import compare_stages, data_identity, design_identity, refuse_differences
from ptyrecon.selection.calibration import Calibration, calibrate
from ptyrecon.selection.history import Searched, with_searched
from ptyrecon.train.checkpoint import Checkpointer, Manifest, read_manifest
from ptyrecon.train.progress import Progress

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Standing:
    """How far a run has come. It outlasts the run's rounds, and holds no frames."""

    stated: LoadedDesign  # with what was found for `auto`, but with no cure
    found: dict[str, Any]  # by their keys in the summary
    searched: Searched
    progress: Progress
    timing: dict[str, float]
    file: ScanFile | None
    folder: Path
    failed: FailedWrites


@dataclass(frozen=True, kw_only=True)
class Prepared:
    standing: Standing
    inputs: Inputs  # with all that was found or chosen
    plan: Plan
    screened: Scan  # with any outliers, and before the beam's shifts were measured
    scan: Scan
    descan_px: float
    checkpointer: Checkpointer


def _check_folder(folder: Path) -> None:
    if not folder.is_dir():
        raise InputError(
            f"the run folder {folder} cannot be seen. Choose a --base-path that all nodes share."
        )


def _calibrated(inputs: Inputs, ranks: Ranks, stop: StopRequest) -> Calibration:
    if autos := inputs.loaded.design.autos():
        log.info("Finding %s.", ", ".join(autos.values()))
    return ranks.decided_by_first(lambda: calibrate(inputs, stop), Calibration)


def _check_resumable(plan: Plan, folder: Path, manifest: Manifest, asked_batch_size: int | None) -> None:
    if asked_batch_size not in (None, manifest.global_batch_size):
        log.info("Keeping the run's global batch of %d.", manifest.global_batch_size)
    refuse_differences(folder, manifest, design_identity(plan))
    manifest.progress.warnings += compare_stages(folder, manifest, plan.design.train_conf.stages)


def _load_scan(plan: Plan, folder: Path, ranks: Ranks, stop: StopRequest, kept: Choice | None) -> Scan:
    device = ranks.device
    with ranks.refusing_together():
        is_resident = fits_frames(plan, device.type, budget_of(plan.design, ranks))
        is_in_memory = fits_host(memory_bytes(plan, "cpu")["frames"], is_resident, ranks)
        frames = plan.partition.frames_of(ranks.rank)
        share = read_share(plan.source, frames, stop, None if is_in_memory else folder)
    if ranks.those_where(share is None) or share is None:
        raise Stopped
    log.debug("Rank 0 holds %d frames in %.1f MB.", len(frames), len(frames) * plan.source.frame_bytes / 1e6)
    if not is_resident:
        origin = "the host" if is_in_memory else "disk"
        log.info("The frames exceed the memory budget, so they are streamed from %s.", origin)
    return screen_shares(plan.source, share, plan.partition.held_out, ranks, not is_resident, kept)


def prepare(
    inputs: Inputs, folder: Path, resume: bool, ranks: Ranks, stop: StopRequest, failed: FailedWrites
) -> Prepared:
    """It writes nothing. Raises Stopped on a request before the frames are read."""
    has_checkpoint = ranks.those_where(resume and (folder / CHECKPOINT_NAME).exists())
    with ranks.refusing_together():
        _check_folder(folder)
        manifest = read_manifest(folder) if has_checkpoint else None

    timing = {}
    if manifest:
        found = manifest.calibration
        progress = manifest.progress
    else:
        started_s = time.perf_counter()
        calibration = _calibrated(inputs, ranks, stop)
        found = calibration.values
        progress = Progress(warnings=calibration.warnings)
        if found:
            timing["calibrate_s"] = progress.train_s = time.perf_counter() - started_s

    with ranks.refusing_together():
        standing = Standing(
            stated=inputs.loaded.with_found(found) if found else inputs.loaded,
            found=found,
            searched=TypeAdapter(Searched).validate_python(manifest.searched if manifest else {}),
            progress=progress,
            timing=timing,
            file=inputs.file,
            folder=folder,
            failed=failed,
        )
    is_as_opened = not (found or manifest)
    return prepare_round(standing, ranks, stop, inputs=inputs if is_as_opened else None, manifest=manifest)


def prepare_round(
    standing: Standing,
    ranks: Ranks,
    stop: StopRequest,
    *,
    inputs: Inputs | None = None,
    manifest: Manifest | None = None,
    earlier: Prepared | None = None,
) -> Prepared:
    """`earlier` is a round to go on from, whose frames serve again."""
    folder = standing.folder
    searched = standing.searched
    loaded = standing.stated
    with ranks.refusing_together():
        if loaded.design.search is not False:  # or it is a resolved design, which has the cures already
            loaded = with_searched(loaded, searched.change, searched.earlier_stages)
        file = earlier.inputs.file if earlier else standing.file
        if file and manifest:
            file = replace(file, strays=manifest.choice.strays)
        inputs = inputs or open_inputs(loaded, file)
        plan = make_plan(inputs, ranks.world_size, manifest, earlier.plan if earlier else None)
        if manifest:
            _check_resumable(plan, folder, manifest, loaded.design.batch_size)

    started_s = time.perf_counter()
    screened = (
        earlier.screened
        if earlier
        else _load_scan(plan, folder, ranks, stop, manifest.choice if manifest else None)
    )
    with ranks.refusing_together():
        scan = without_outliers(screened, plan.source, plan.design.data)
    partition = plan.partition.without(scan.left_out)
    scan, descan_px = with_drift_handled(
        scan,
        plan.source,
        ranks,
        training=partition.training,
        design=plan.design,
        corrects=plan.corrects_descan,
        start=plan.start,
    )
    standing.timing["load_s"] = standing.timing.get("load_s", 0.0) + time.perf_counter() - started_s
    if manifest:
        with ranks.refusing_together():
            refuse_differences(folder, manifest, data_identity(plan, scan))
    checkpointer = Checkpointer(
        folder=folder,
        interval_s=plan.design.checkpoint_interval_s,
        identity=design_identity(plan) | data_identity(plan, scan),
        room_px=plan.room_px,
        calibration=standing.found,
        searched=asdict(searched),
        resumed=manifest,
        failed=standing.failed,
    )
    return Prepared(
        standing=standing,
        inputs=inputs,
        plan=replace(plan, partition=partition, scratch=folder),
        screened=screened,
        scan=scan,
        descan_px=descan_px,
        checkpointer=checkpointer,
    )
