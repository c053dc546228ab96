from pathlib import Path

import click

from jobbus import __version__
from jobbus.cli.shared import (
    config_option,
    configure,
    log,
    stop_on_signals,
    warn_of_likely_mistakes,
)
from jobbus.plugin import PluginError
from jobbus.runtime.daemon import Daemon


@click.command()
@config_option
def run(path: Path | None) -> None:
    """Run the daemon until SIGTERM or Ctrl-C."""
    config, registry = configure(path)
    warn_of_likely_mistakes(config, registry)
    daemon = Daemon(config, registry)
    stop_on_signals(daemon)
    log.info("jobbus %s is starting; its state is in %s", __version__, config.daemon.state_path)
    try:
        daemon.run()
    except PluginError as error:
        raise click.ClickException(str(error)) from None
    log.info("stopped")
