"""Running a configuration for a command, with no state folder and no link to other hosts."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from jobbus.config import Config, Entry
from jobbus.model import PluginStatus, Table
from jobbus.plugin import Collector, Sink
from jobbus.plugin.discovery import Registry
from jobbus.runtime.main_loop import MainLoop, pseudonymizer_for
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.services import Services
from jobbus.storage.journal import Journal

_TICK_SECONDS = 0.25
_RATE_SAMPLE_SECONDS = 0.5


@dataclass(frozen=True)
class PollResult:
    """What polling every collector once has given."""

    tables: list[Table]
    failures: list[PluginStatus]


@contextmanager
def in_memory(
    config: Config, registry: Registry, sinks: list[Entry], monitor: Monitor | None = None
) -> Iterator[MainLoop]:
    monitor = monitor or Monitor(config.daemon.cluster, config.daemon.node)
    pseudonymizer = pseudonymizer_for(config.daemon, keep_key=False)
    with closing(Journal(":memory:", config.daemon.max_facts, monitor.journal_overflowed)) as it:
        services = Services.of(it, registry, monitor)
        with closing(MainLoop(config, services, sinks, pseudonymizer)) as loop:
            yield loop


def poll_until(stopping: threading.Event, config: Config, registry: Registry) -> None:
    with in_memory(config, registry, config.of_role("sink")) as loop:
        loop.collectors.start(config.of_role("collector"))
        while not stopping.is_set():
            loop.receive_until(time.monotonic() + _TICK_SECONDS, stopping)
            loop.tick()


def poll_once(
    stopping: threading.Event, config: Config, registry: Registry, send: bool = False
) -> PollResult:
    """Collectors that report rates are polled twice. `send` also drives the sinks that push."""
    sinks = [it for it in config.entries if issubclass(it.plugin, Sink) and not it.plugin.listens]
    collectors = config.of_role("collector")
    again = [
        it for it in collectors if issubclass(it.plugin, Collector) and it.plugin.reports_rates
    ]
    with in_memory(config, registry, sinks if send else []) as loop:
        loop.receive_during([loop.collectors.runner(it).poll for it in collectors], stopping)
        if again and not stopping.wait(_RATE_SAMPLE_SECONDS):
            loop.receive_during([loop.collectors.runner(it).poll for it in again], stopping)
        loop.tick()
    return PollResult(loop.pipeline.tables(), loop.services.monitor.failing())
