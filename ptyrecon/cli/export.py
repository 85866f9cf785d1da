"""ptyrecon export"""

from pathlib import Path

import click

from ptyrecon.api import open_result
from ptyrecon.report.text import printable


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.option(
    "--to", "kind", required=True, type=click.Choice(["tiff", "cxi", "ptychodus"], case_sensitive=False)
)
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="[default: RUN/export]")
def export(run: Path, kind: str, out: Path | None) -> None:
    """Write a run's result as TIFF images for Fiji, as a CXI file, or as one that ptychodus opens."""
    for path in open_result(run).export(kind, out):
        click.echo(f"Wrote {printable(path)}")
