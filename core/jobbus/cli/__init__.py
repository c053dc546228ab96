"""The `jobbus` command."""

from importlib import import_module
from keyword import iskeyword

import click

from jobbus import __version__

_COMMANDS = (
    *("check", "demo", "exec", "history", "import", "init", "job", "keygen", "nodes"),
    *("once", "plugins", "replay", "report", "run", "tail", "top"),
)
"""Each is a module here, with a command of the same name. A keyword gets an underscore."""


class _ImportedOnDemand(click.Group):
    """`exec` must start its command at once, and from a process that has loaded next to nothing."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*_COMMANDS, *_of_plugins()])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = cmd_name + "_" * iskeyword(cmd_name)
        module = f"jobbus.cli.{name}" if cmd_name in _COMMANDS else _of_plugins().get(name)
        return getattr(import_module(module), name) if module else None


def _of_plugins() -> dict[str, str]:
    """Give the modules of the commands that the built-in plugins bring, by the commands' names."""
    from importlib.metadata import entry_points

    return {it.name: it.module for it in entry_points(group="jobbus.commands")}


@click.group(cls=_ImportedOnDemand, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="jobbus", message="%(prog)s %(version)s")
def main() -> None:
    """Job telemetry for batch and GPU clusters."""
