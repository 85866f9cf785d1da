"""ptyrecon train"""

import gc
import math
import os
import shlex
import sys

import click

from ptyrecon.api.running import STARTUP_TIMEOUT_S, STEP_TIMEOUT_S, execute
from ptyrecon.cli.options import design_option, device_option, facility_option, set_option
from ptyrecon.cluster.launchers import find_placement
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.design.loading import LoadedDesign, Overrides, design_text, load_design
from ptyrecon.garbage import uncollected
from ptyrecon.io.folder import FolderChoice
from ptyrecon.messages import InputError
from ptyrecon.report.wording import printable

_SECONDS = click.FloatRange(1, 10**6)
REUSED_BYTES = 30 * 2**20  # glibc heeds at most 32 MiB


def _reuse_freed_memory() -> None:
    """glibc takes fresh pages for each large array, which is slow, until it has freed a larger one."""
    bytes(REUSED_BYTES)


def _print_plan(loaded: LoadedDesign, world_size: int, requested_device: str) -> None:
    import yaml

    from ptyrecon.cluster.devices import usable_gpus
    from ptyrecon.cluster.missing_gpus import unused_gpu_warnings
    from ptyrecon.plan.inputs import open_inputs
    from ptyrecon.plan.plan import make_plan

    if loaded.design.series:
        from ptyrecon.series.joint.need import check_beforehand
        from ptyrecon.series.members import roster_of
        from ptyrecon.series.one_scan import open_first

        with loaded.origins.cited():
            roster = roster_of(loaded.design.series)
            first = open_first(loaded, roster)
            budget_bytes = loaded.design.memory_budget_bytes or math.inf  # the job's machine is unknown
            check_beforehand(loaded.design, first.source, roster.expected, world_size, budget_bytes)
        plan = make_plan(first, world_size=1)
        resolved = loaded.design.as_written()
        facts = {"scans": [member.name for member in roster.members], "planned_for": plan.source.frames.label}
    else:
        plan = make_plan(open_inputs(loaded), world_size)
        resolved = plan.resolved()
        facts = {}
    device = requested_device
    if device == "auto":
        device = "cuda" if usable_gpus() else "cpu"
    notes = {"notes": list(plan.source.notes)} if plan.source.notes else {}
    derived = yaml.safe_dump(
        facts | plan.derived(device) | plan.describe_splits(device) | notes,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
    )
    # As comments, so that the whole output is a design that runs.
    click.echo(design_text(resolved) + "\n" + "\n".join(f"# {line}" for line in derived.splitlines()))
    gpu_warnings = unused_gpu_warnings(requested_device, device, loaded.facility_has_gpus)
    for warning in (*gpu_warnings, *plan.warnings):
        click.echo(f"Warning: {printable(warning.message)}", err=True)


@click.command()
@design_option
@facility_option
@click.option("--data-name", "--dataName", metavar="FILE", help="Replaces data.file; .h5 may be left off.")
@click.option(
    "--exp-name", "--expName", metavar="NAME", help="The run's name.  [default: the design's, numbered]"
)
@click.option(
    "--base-path", "--basePath", metavar="DIR", help="The run folder itself.  [default: base_path/NAME]"
)
@click.option(
    "--epochs", type=click.IntRange(0, 10**6), metavar="N", help="Replaces the last stage's epochs."
)
@click.option(
    "-n",
    "--num-glob-samp",
    "--numGlobSamp",
    type=click.IntRange(1),
    metavar="N",
    help="Caps the frames an epoch.",
)
@click.option(
    "-v",
    "--verbosity",
    type=click.IntRange(0, 3),
    default=1,
    show_default=True,
    help="0 shows only problems.",
)
@device_option
@set_option
@click.option("--search", is_flag=True, help="Also try cures that no residual points to (search: true).")
@click.option("--live", is_flag=True, help="Follow a scan that is still being recorded (live: true).")
@click.option("--resume", is_flag=True, help="Continue the run in the folder, or start it if there is none.")
@click.option(
    "--frc", is_flag=True, help="Also reconstruct two halves of the frames, to measure the resolution."
)
@click.option("--overwrite", is_flag=True, help="Replace the run in the folder.")
@click.option(
    "--dry-run", is_flag=True, help="Print the resolved design, geometry, batches and memory; write nothing."
)
@click.option(
    "--world-size", type=click.IntRange(1, 10**5), metavar="N", help="With --dry-run: plan for N ranks."
)
@click.option(
    "--stop-after", type=_SECONDS, metavar="S", help="Stop with a checkpoint after this many seconds."
)
@click.option(
    "--startup-timeout",
    type=_SECONDS,
    default=STARTUP_TIMEOUT_S,
    metavar="S",
    show_default=True,
    help="Seconds for all ranks to start.",
)
@click.option(
    "--step-timeout",
    type=_SECONDS,
    default=STEP_TIMEOUT_S,
    metavar="S",
    show_default=True,
    help="Seconds after which a rank that makes no progress ends the job.",
)
def train(
    design: str,
    facility: str,
    data_name: str | None,
    exp_name: str | None,
    base_path: str | None,
    epochs: int | None,
    num_glob_samp: int | None,
    verbosity: int,
    device: str,
    assignments: tuple[str, ...],
    search: bool,
    live: bool,
    resume: bool,
    frc: bool,
    overwrite: bool,
    dry_run: bool,
    world_size: int | None,
    stop_after: float | None,
    startup_timeout: float,
    step_timeout: float,
) -> None:
    """Reconstruct the scan, or the series of scans, that a design describes.

    Exit status: 0 done, 2 bad input, 3 diverged, 75 stopped with a checkpoint, 1 anything else.
    """
    stop = StopRequest()
    if not dry_run:
        stop.listen(stop_after)  # before the slow imports, during which a signal would kill the job
    folder = FolderChoice(exp_name, base_path, overwrite, resume)
    if world_size and not dry_run:
        raise InputError(
            "--world-size only plans a --dry-run. To run on several ranks, use torchrun or srun."
        )
    placement = find_placement(os.environ)

    overrides = Overrides(facility, assignments, data_name, epochs, num_glob_samp, search, live)
    if dry_run:
        if placement.rank == 0:
            _print_plan(load_design(design, overrides), world_size or placement.world_size, device)
        return
    loaded: LoadedDesign | InputError
    try:
        loaded = load_design(design, overrides)
    except InputError as refusal:
        if placement.is_alone:  # a typing error should not have to wait for torch to load
            raise
        loaded = refusal

    with uncollected():
        # From deep in other imports it takes up to twice as long, as Python maps and unmaps its stack.
        import scipy.ndimage  # noqa: F401

        import ptyrecon.run.run  # noqa: F401
        from ptyrecon.cluster.watch import Timeouts
        from ptyrecon.run.request import Request

        gc.freeze()  # so that later collections skip it all too
    click.get_current_context().call_on_close(gc.unfreeze)
    _reuse_freed_memory()
    request = Request(
        design=loaded,
        folder=folder,
        device=device,
        verbosity=verbosity,
        timeouts=Timeouts(startup_timeout, step_timeout),
        frc=frc,
        command=shlex.join(["ptyrecon", *sys.argv[1:]]),
    )
    status, _ = execute(request, stop)
    sys.exit(status)
