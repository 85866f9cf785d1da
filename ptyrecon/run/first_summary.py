"""What the summary holds before a round's first epoch."""

import zlib
from collections.abc import Sequence

from ptyrecon.cluster.launchers import Placement
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.design.schema import AUTO_KEYS
from ptyrecon.io.summary import Summary
from ptyrecon.messages import RunWarning
from ptyrecon.run.preparation import Prepared


def first_summary(
    prepared: Prepared,
    name: str,
    provenance: dict[str, str],
    job: Placement,
    ranks: Ranks,
    job_warnings: Sequence[RunWarning],
) -> Summary:
    standing = prepared.standing
    loaded = standing.stated
    change = standing.searched.change
    found = {name: value for name, value in standing.found.items() if AUTO_KEYS.get(name) not in change}
    plan = prepared.plan
    scan = prepared.scan
    judged = scan.good.numpy().tobytes() + plan.partition.held_out.tobytes()
    if scan.numbers["burst_frames"] or scan.lost_px.any():  # other scans keep the first release's id
        judged += scan.left_out.tobytes() + scan.lost_px.tobytes()
    return Summary(
        design=loaded.name,
        facility=loaded.facility,
        exp_name=name,
        provenance=provenance,
        launcher=job.launcher,
        backend=ranks.backend,
        device=ranks.device.type,
        world_size=ranks.world_size,
        local_batch_size=plan.partition.local_batch_size,
        global_batch_size=plan.partition.global_batch_size,
        num_frames=plan.source.frames.num_frames,
        epochs_planned=standing.progress.epochs_planned(plan.design.train_conf.stages),
        data_id=f"{zlib.crc32(judged, scan.checksum % 2**32):08x}",
        timing=standing.timing,
        calibration=found | ({"descan_px": prepared.descan_px} if plan.corrects_descan else {}),
        search=standing.searched.listed(),
        cleaning=plan.describe_cleaning() | scan.numbers,
        warnings=[
            *job_warnings,
            *job.warnings,
            *plan.warnings,
            *scan.warnings,
            *standing.progress.warnings,
        ],
    )
