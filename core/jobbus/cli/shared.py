"""What the commands that read a configuration have in common."""

import ctypes
import difflib
import fnmatch
import gc
import logging
import math
import signal
from collections.abc import Callable
from pathlib import Path

import click

from jobbus.cli.errors import explained
from jobbus.cli.logs import start_logging
from jobbus.cli.options import config_file_option
from jobbus.config import Config, bare_config, detect_config, load_config
from jobbus.exposition import Page
from jobbus.model import Table
from jobbus.plugin.discovery import Registry, discover
from jobbus.runtime.self_metrics import SelfMetrics

log = logging.getLogger("jobbus")

_OBJECTS_PER_COLLECTION = 10_000
"""A tick makes thousands of rows and few cycles. Python's default is 700.

A hub's tick makes far more, and a hub can spare the memory.
"""
_M_MMAP_THRESHOLD = -3

config_option = config_file_option(
    "The YAML file. Without one, jobbus uses what it finds on this machine."
)


def configure(path: Path | None, detect: bool = True) -> tuple[Config, Registry]:
    start_logging()
    registry = discover(defer=path is not None or not detect)
    for broken in registry.broken:
        log.warning("the plugin %s failed to load: %s", broken.name, broken.reason)
    with explained():
        if path:
            return load_config(path, registry), registry
        return (detect_config if detect else bare_config)(registry), registry


def warn_of_likely_mistakes(config: Config, registry: Registry) -> None:
    bus = config.daemon.bus
    if not (config.of_role("collector") or bus.listen):
        log.warning("the configuration lists no collectors")
    if not (config.of_role("sink") or bus.connect):
        log.warning("the configuration lists no sinks")
    declared = [family for each in registry.plugins.values() for family in each.plugin.families]
    names = {*registry.events, *(family.name for family in [*declared, *SelfMetrics.families])}
    for entry in config.entries:
        for pattern in entry.settings.name_patterns():
            if not (fnmatch.filter(names, pattern) or pattern.startswith("process_")):
                log.warning(
                    "%s: `%s` fits no declared family or event type; did you mean `%s`?",
                    entry.name,
                    pattern,
                    *difflib.get_close_matches(pattern, names, n=1, cutoff=0),
                )


def parse_speed(text: str) -> float:
    speed = math.inf if text == "max" else float(text.removesuffix("x"))
    if not speed > 0:
        raise ValueError("expected a number above 0, or max")
    return speed


def print_page(tables: list[Table]) -> None:
    page = Page()
    page.update(tables)
    click.echo(b"".join(page.blocks().values()), nl=False)


def tune_memory(is_hub: bool = False) -> None:
    """Set the garbage collector and malloc up for a process that runs long."""
    # Left to itself, glibc soon takes even a whole page of metrics from the heap, and keeps it.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)
    gc.collect()
    gc.freeze()  # what is loaded by now stays, so later collections need not look at it
    gc.set_threshold(_OBJECTS_PER_COLLECTION * (10 if is_hub else 1))


def stop_on_signals(stop: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop())
