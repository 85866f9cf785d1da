"""ptyrecon doctor"""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ptyrecon.api.running import STARTUP_TIMEOUT_S
from ptyrecon.cli.options import device_option, facility_option
from ptyrecon.cluster.launchers import find_placement
from ptyrecon.report.wording import printable

if TYPE_CHECKING:
    from ptyrecon.doctor.finding import Finding

STEP_TIMEOUT_S = 180


def _show(finding: "Finding") -> None:
    click.echo(f"{'ok' if finding.holds else 'FAIL':<5} {finding.subject:<16} {printable(finding.text)}")


def _show_failure(cause: str) -> None:
    click.echo(f"Error: {printable(cause)}", err=True)


@click.command()
@device_option
@facility_option
@click.option(
    "--base-path",
    metavar="DIR",
    help="Where runs will be written. Nothing is left there.  [default: the facility's]",
)
def doctor(device: str, facility: str, base_path: str | None) -> None:
    """Test this machine and these ranks, alone or under the launcher that runs will use.

    It checks the devices, the kernels, the ranks' messages, a short fit on all ranks and the run folder's
    locks, and times a standard step. Attach its output to a bug report.

    Exit status: 0 if all holds, 2 for bad input, and else 1.
    """
    from ptyrecon.cluster.group import run_together
    from ptyrecon.cluster.watch import Timeouts
    from ptyrecon.doctor.made_up import MadeUpScan
    from ptyrecon.doctor.run import Doctor
    from ptyrecon.report.display import Display

    placement = find_placement(os.environ)
    site = MadeUpScan().design(facility)
    examiner = Doctor(
        placement=placement,
        requested_device=device,
        facility_has_gpus=site.facility_has_gpus,
        base_path=Path(base_path or site.design.base_path).absolute(),
        show=_show,
    )
    display = Display(verbosity=0, is_first=placement.rank == 0)
    try:
        timeouts = Timeouts(STARTUP_TIMEOUT_S, STEP_TIMEOUT_S)
        sys.exit(run_together(examiner.examine, _show_failure, placement, device, timeouts))
    finally:
        display.close()
