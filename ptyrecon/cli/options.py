"""Options that several commands share."""

import click

from ptyrecon.api.running import DEVICES

design_option = click.option(
    "--design",
    required=True,
    metavar="X",
    help="A design's path, or a name sought in ., ./designs and the shipped designs.",
)
device_option = click.option(
    "--device",
    type=click.Choice(DEVICES, case_sensitive=False),
    default="auto",
    show_default=True,
    help="cuda, which is also for AMD's cards, stops if no GPU can be used.",
)
facility_option = click.option(
    "--facility", default="local", show_default=True, help="The site whose settings apply."
)
set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=YAML",
    help="Change a design key, as in model.probe.modes=3. May be repeated.",
)
