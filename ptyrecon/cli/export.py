"""ptyrecon export"""

from pathlib import Path

import click

from ptyrecon.api.results import open_result, open_series
from ptyrecon.io.folder import EXPORT_KINDS
from ptyrecon.report.wording import printable


@click.command()
@click.argument("run", type=click.Path(path_type=Path))
@click.option("--to", "kind", required=True, type=click.Choice(EXPORT_KINDS, case_sensitive=False))
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="[default: RUN/export]")
def export(run: Path, kind: str, out: Path | None) -> None:
    """Write a run's result, or a series' stack and volume, for other programs.

    tiff is for Fiji, hspy for HyperSpy, nxtomo for tomography packages, and figure for a paper.
    """
    from ptyrecon.io.series_summary import is_series

    opened = open_series(run) if is_series(run) else open_result(run)
    for path in opened.export(kind, out):
        click.echo(f"Wrote {printable(path)}")
