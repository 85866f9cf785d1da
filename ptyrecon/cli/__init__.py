"""The command line. Each command parses, calls and prints; it imports what is heavy only once it runs."""

import atexit
import os
import sys
from contextlib import suppress
from typing import Any

import click

from ptyrecon.cli.doctor import doctor
from ptyrecon.cli.export import export
from ptyrecon.cli.inspect import inspect
from ptyrecon.cli.simulate import simulate
from ptyrecon.cli.summarize import summarize
from ptyrecon.cli.train import train
from ptyrecon.messages import ExitStatus, InputError
from ptyrecon.report.wording import printable
from ptyrecon.version import __version__


def _leave(statuses: list[int]) -> None:
    """Without freeing torch's objects one by one, which takes a tenth of a short run."""
    for status in statuses:
        with suppress(OSError, AttributeError):  # a stream may be closed, or None
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


class _Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As the whole process. Its threads end, and the libraries' exit handlers run, before it leaves."""
        statuses: list[int] = []
        atexit.register(_leave, statuses)
        try:
            return super().__call__(*args, **kwargs)
        except SystemExit as end:
            statuses.append(int(end.code or 0))
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"Error: {printable(error)}", err=True)
            sys.exit(ExitStatus.BAD_INPUT)


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__)
def main() -> None:
    """Recover an object, and the beam that lit it, from a scan of diffraction patterns.

    To see it work: ptyrecon train --design demo
    """


for command in (inspect, train, summarize, export, simulate, doctor):
    main.add_command(command)
