"""The `jobbus` command."""

from importlib import import_module

import click

from jobbus import __version__

_COMMANDS = (
    *("check", "demo", "exec", "job", "keygen", "once"),
    *("plugins", "replay", "run", "tail", "top"),
)
"""Each is a module here, with a command of the same name."""


class _ImportedOnDemand(click.Group):
    """`exec` must start its command at once, and from a process that has loaded next to nothing."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"jobbus.cli.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_ImportedOnDemand, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="jobbus", message="%(prog)s %(version)s")
def main() -> None:
    """Job telemetry for batch and GPU clusters."""
