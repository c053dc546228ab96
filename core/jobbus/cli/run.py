import resource
import signal
import sys
from functools import partial
from pathlib import Path

import click

from jobbus import __version__
from jobbus.cli.errors import explained
from jobbus.cli.shared import (
    config_option,
    configure,
    log,
    stop_on_signals,
    tune_memory,
    warn_of_likely_mistakes,
)
from jobbus.config import load_config
from jobbus.runtime.daemon import Daemon

_OPEN_FILES = 16_384
_SWITCH_SECONDS = 0.0005
"""During a poll, a scrape waits this long after each of its system calls. The default is 5 ms."""


@click.command()
@config_option
def run(path: Path | None) -> None:
    """Run the daemon until SIGTERM or Ctrl-C. SIGHUP reloads the file."""
    config, registry = configure(path)
    warn_of_likely_mistakes(config, registry)
    _allow_more_open_files()
    tune_memory(is_hub=bool(config.daemon.bus.listen))
    sys.setswitchinterval(_SWITCH_SECONDS)
    daemon = Daemon(config, registry)
    stop_on_signals(daemon.stop)
    signal.signal(signal.SIGHUP, lambda *_: daemon.request_reload())
    log.info("jobbus %s is starting; its state is in %s", __version__, config.daemon.state_path)
    with explained():
        daemon.run(partial(load_config, path, registry) if path else None)
    log.info("stopped")


def _allow_more_open_files() -> None:
    """The usual soft limit, 1024, is too few to keep each job's cgroup files open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
