"""The command line. Each command parses, calls and prints; it imports what is heavy only once it runs."""

import atexit
import gc
import sys
from typing import Any

import click

from ptyrecon import __version__
from ptyrecon.cli.export import export
from ptyrecon.cli.inspect import inspect
from ptyrecon.cli.simulate import simulate
from ptyrecon.cli.summarize import summarize
from ptyrecon.cli.train import train
from ptyrecon.messages import ExitStatus, InputError
from ptyrecon.report.text import printable


class _Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        atexit.register(gc.freeze)  # or Python takes long to free torch's objects one by one
        return super().__call__(*args, **kwargs)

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


for command in (inspect, train, summarize, export, simulate):
    main.add_command(command)
