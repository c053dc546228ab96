import gc
import sys
import threading
from pathlib import Path

import click

from jobbus.cli.errors import explained
from jobbus.cli.shared import config_option, configure, print_page, stop_on_signals
from jobbus.runtime.in_memory import poll_once


@click.command()
@config_option
@click.option("--send", is_flag=True, help="Also give the result to the configured sinks.")
def once(path: Path | None, send: bool) -> None:
    """Poll every collector once, and print Prometheus text.

    Exits with 1 if a plugin failed. It keeps no state, so it can run beside the daemon.
    """
    gc.disable()  # it ends too soon for cycles to matter
    config, registry = configure(path)
    stopping = threading.Event()
    stop_on_signals(stopping.set)
    with explained():
        result = poll_once(stopping, config, registry, send)
    if stopping.is_set():
        raise click.Abort
    print_page(result.tables)
    sys.exit(1 if result.failures else 0)
