"""ptyrecon simulate"""

import shlex

import click

from ptyrecon.cli.options import design_option, facility_option, set_option
from ptyrecon.report.wording import printable


@click.command()
@design_option
@click.option(
    "--out", "stem", required=True, metavar="STEM", help="Writes STEM.h5, STEM.truth.h5 and STEM.hpar.yaml."
)
@facility_option
@set_option
@click.option("--overwrite", is_flag=True, help="Replace those files if they exist.")
def simulate(design: str, stem: str, facility: str, assignments: tuple[str, ...], overwrite: bool) -> None:
    """Write the noisy scan that a design's simulate section describes, its truth, and a design to train."""
    from ptyrecon.design.loading import Overrides, load_design

    loaded = load_design(design, Overrides(facility, assignments))

    from ptyrecon.simulation.output import write_simulation

    stem = stem.removesuffix(".h5")
    paths = write_simulation(loaded, stem, overwrite)
    written = ", ".join(map(str, paths))
    click.echo(printable(f"Wrote {written}.\nNext: ptyrecon train --design {shlex.quote(stem)}"))
