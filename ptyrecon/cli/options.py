"""Options that several commands share."""

import click

design_option = click.option(
    "--design",
    required=True,
    metavar="X",
    help="A design's path, or a name sought in ., ./designs and the shipped designs.",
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
