"""ptyrecon summarize"""

import json
from pathlib import Path

import click

from ptyrecon.messages import InputError


def _show_series(folder: Path, form: str) -> None:
    from ptyrecon.io.series_summary import read_series_summary
    from ptyrecon.report.comparison import csv_of
    from ptyrecon.report.series_text import describe_series, rows_of
    from ptyrecon.report.text import terminal

    summary = read_series_summary(folder)
    if form == "json":
        click.echo(json.dumps(rows_of(summary), indent=2))
    elif form == "csv":
        click.echo(csv_of(rows_of(summary)), nl=False)
    else:
        terminal().print(describe_series(summary))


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
    """Show a run or a series, or compare runs, finished or not. RUN is a folder, or a folder of them."""
    from ptyrecon.io.series_summary import is_series
    from ptyrecon.io.summary import read_summary
    from ptyrecon.report.comparison import as_csv, as_table, compare, find_runs
    from ptyrecon.report.text import describe_run, terminal

    if len(paths) == 1 and is_series(paths[0]):
        _show_series(paths[0], form)
        return
    runs = list(dict.fromkeys(run for path in paths for run in find_runs(path) or [path]))
    rows = compare(runs)
    if all(row["status"] == "damaged" for row in rows):
        raise InputError(rows[0]["error"])
    if form == "json":
        click.echo(json.dumps(rows, indent=2, default=str))
    elif form == "csv":
        click.echo(as_csv(rows), nl=False)
    elif len(rows) > 1 or rows[0]["status"] == "not begun":
        terminal().print(as_table(rows))
    else:
        try:
            terminal().print(describe_run(read_summary(runs[0])))
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"the summary of {runs[0]} is damaged or was edited: {error!r}.") from None
