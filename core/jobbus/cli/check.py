from pathlib import Path

import click

from jobbus.cli.shared import BadConfiguration, config_option, configure, warn_of_likely_mistakes
from jobbus.config import SECTIONS


@click.command()
@config_option
def check(path: Path | None) -> None:
    """Validate the configuration, without contacting anything."""
    config, registry = configure(path)
    for broken in config.unloadable:
        raise BadConfiguration(f"{path}: {broken.role}s.{broken.name}: {broken.error}")
    warn_of_likely_mistakes(config, registry)
    click.echo(f"{path or 'The default configuration'} is valid.")
    click.echo(f"cluster: {config.daemon.cluster}")
    for section, role in SECTIONS.items():
        names = [entry.name for entry in config.of_role(role)]
        click.echo(f"{section}: {', '.join(names) or 'none'}")
