"""ptyrecon summarize"""

import json
from pathlib import Path

import click

from ptyrecon.messages import InputError


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="RUN...", type=click.Path(path_type=Path))
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", "csv"], case_sensitive=False),
    default="table",
    show_default=True,
)
def summarize(paths: tuple[Path, ...], form: str) -> None:
    """Show one run or compare several, finished or not. RUN is a run's folder, or a folder of them."""
    from rich.console import Console

    from ptyrecon.io.summary import read_summary
    from ptyrecon.report.comparison import as_csv, as_table, compare, find_runs
    from ptyrecon.report.text import describe_run

    runs = list(dict.fromkeys(run for path in paths for run in find_runs(path) or [path]))
    rows = compare(runs)
    console = Console()
    if rows[0]["status"] == "damaged":  # and so are all
        raise InputError(rows[0]["error"])
    if not console.is_terminal:
        console.width = 160 if len(rows) == 1 else 10_000
    if form == "json":
        click.echo(json.dumps(rows, indent=2, default=str))
    elif form == "csv":
        click.echo(as_csv(rows), nl=False)
    elif len(rows) > 1:
        console.print(as_table(rows))
    else:
        try:
            console.print(describe_run(read_summary(runs[0])))
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"the summary of {runs[0]} is damaged or was edited: {error!r}.") from None
