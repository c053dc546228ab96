"""What the commands that read a configuration have in common."""

import logging
import signal
from pathlib import Path

import click

from jobbus.cli.logs import start_logging
from jobbus.config import Config, ConfigError, detect_config, load_config
from jobbus.plugin.discovery import Registry, discover
from jobbus.runtime.daemon import Daemon

log = logging.getLogger("jobbus")

config_option = click.option(
    "-c",
    "--config",
    "path",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="The YAML file. Without one, jobbus uses what it finds on this machine.",
)


class BadConfiguration(click.ClickException):
    exit_code = 2


def configure(path: Path | None) -> tuple[Config, Registry]:
    start_logging()
    registry = discover()
    for name, failure in registry.failures.items():
        log.warning("the plugin %s failed to load: %s", name, failure)
    try:
        return (load_config(path, registry) if path else detect_config(registry)), registry
    except ConfigError as error:
        raise BadConfiguration(str(error)) from None


def warn_of_empty_sections(config: Config) -> None:
    for role in ("collector", "sink"):
        if not config.of_role(role):
            log.warning("the configuration lists no %ss", role)


def stop_on_signals(daemon: Daemon) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: daemon.stop())
