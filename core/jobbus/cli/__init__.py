"""The `jobbus` command."""

import click

from jobbus import __version__
from jobbus.cli.check import check
from jobbus.cli.once import once
from jobbus.cli.plugins import plugins
from jobbus.cli.run import run


@click.group(
    commands=[run, once, check, plugins], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="jobbus", message="%(prog)s %(version)s")
def main() -> None:
    """Job telemetry for batch and GPU clusters."""
