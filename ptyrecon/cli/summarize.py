"""ptyrecon summarize"""

from pathlib import Path

import click

from ptyrecon.problems import InputError


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN...", type=click.Path(path_type=Path))
def summarize(runs: tuple[Path, ...]) -> None:
    """Print the state of runs, finished or still going. RUN is a run's folder."""
    from rich.console import Console

    from ptyrecon.report.summary import read_summary
    from ptyrecon.report.text import describe_run

    console = Console()
    if not console.is_terminal:
        console.width = 160
    for index, run in enumerate(runs):
        summary = read_summary(run)
        try:
            description = describe_run(summary)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"the summary of {run} is damaged or was edited: {error!r}.") from None
        if index:
            console.rule()
        console.print(description)
