import inspect

import click

from jobbus.config import SECTIONS
from jobbus.plugin.discovery import discover


@click.command()
def plugins() -> None:
    """List the installed plugins, and any that failed to load."""
    registry = discover()
    rows: list[tuple[str, ...]] = [
        (role, name, each.distribution, inspect.cleandoc(each.plugin.__doc__ or "").split("\n")[0])
        for role in SECTIONS.values()
        for name, each in registry.of_role(role).items()
    ]
    rows += [("broken", it.name, it.distribution, it.reason) for it in registry.broken]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
