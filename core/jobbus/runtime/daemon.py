"""Running a configuration: its collectors on their threads, and the engine's ticks."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

from jobbus.bus.codec import Codec, Stamper
from jobbus.bus.journal import Journal
from jobbus.bus.local import Sender
from jobbus.config import Config, Entry
from jobbus.link.hub import GATHER_SECONDS
from jobbus.model import Envelope, Fact, PluginStatus, Snapshot, Table
from jobbus.plugin import LogReader, PluginError, Sink
from jobbus.plugin.context import SnapshotT
from jobbus.plugin.discovery import Registry
from jobbus.runtime.collecting import CollectorRunner, next_poll
from jobbus.runtime.engine import WAKE_UP, Engine
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.state_dir import open_journal

log = logging.getLogger("jobbus.pipeline")

_TICK_SECONDS = 1.0
_CUE_TTL = 60.0
_COLLECTOR_STOP_SECONDS = 2.0


@dataclass(frozen=True)
class Round:
    """The result of polling every collector once."""

    tables: list[Table]
    failures: list[PluginStatus]
    interrupted: bool


class Daemon:
    """One `run`, `run_once` or `stepping` of a configuration. Call `stop` from anywhere."""

    def __init__(self, config: Config, registry: Registry) -> None:
        self._config = config
        self._codec = Codec(registry.events)
        self._stamper = Stamper(config.daemon.node)
        self._monitor = Monitor(config.daemon.cluster, config.daemon.node)
        self._log_readers: dict[str, LogReader] = {}
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        """Serve until stopped. Raise PluginError if there is no way to start."""
        settings = self._config.daemon
        with (
            open_journal(settings.state_path, settings.max_facts, self._on_overflow) as journal,
            self._running(journal, self._config.of_role("sink"), linked=True) as engine,
        ):
            threads = _start(runner.run for runner in self._collectors())
            threads += _start([partial(self._wake_on_stop, engine.bus.publisher())])
            # Ticks fall between polls, so that collectors that are due together share one.
            next_tick = time.monotonic() - _TICK_SECONDS / 2
            try:
                while not self._stopping.is_set():
                    now = max(next_tick, time.monotonic())  # a wait can end a little early
                    next_tick = next_poll(next_tick, now, _TICK_SECONDS)
                    engine.tick()
                    # A sink that cannot open is tried again, but with no way out all is in vain.
                    if engine.sinks.all_failed_to_open and not settings.bus.connect:
                        raise PluginError("no sink could be opened")
                    self._receive_until(next_tick)
            finally:
                self.stop()
                _join(threads, _COLLECTOR_STOP_SECONDS)

    def run_once(self, send: bool) -> Round:
        sinks = [
            entry
            for entry in self._config.of_role("sink")
            if send and issubclass(entry.plugin, Sink) and not entry.plugin.listens
        ]
        with self._in_memory(sinks) as engine:
            threads = _start(runner.run_once for runner in self._collectors())
            while any(thread.is_alive() for thread in threads) and not self._stopping.is_set():
                engine.receive(0.1)
            _join(threads, _COLLECTOR_STOP_SECONDS)
            engine.tick()
        tables = list(engine.pipeline.tables.values())
        return Round(tables, self._monitor.failing(), self._stopping.is_set())

    @contextmanager
    def stepping(self, lead: Entry) -> Iterator[None]:
        """Run with state in memory, ticking only at each `step`, which also polls `lead`."""
        with self._in_memory(self._config.of_role("sink")):
            self._lead = self._collector(lead)
            threads = _start(runner.run for runner in self._collectors())
            try:
                yield
            finally:
                self.stop()
                self._lead.close()
                _join(threads, _COLLECTOR_STOP_SECONDS)

    def step(self, cue: Snapshot) -> None:
        """Show the lead collector a snapshot, and put its answer through the processors."""
        self._engine.accept(self._stamper.stamp(cue, self._monitor.cluster, "daemon", _CUE_TTL))
        self._engine.accept_waiting()
        self._lead.poll()
        self._engine.tick()

    def facts(self) -> list[Fact]:
        """Return those that the steps so far have given."""
        stored = self._engine.journal.facts_after(0, self._config.daemon.max_facts)
        return [self._codec.decode(frame).event for _, frame in stored]

    def latest(self, kind: type[SnapshotT]) -> list[Envelope[SnapshotT]]:
        return self._engine.pipeline.snapshots.latest(kind)

    @contextmanager
    def _in_memory(self, sinks: list[Entry]) -> Iterator[Engine]:
        journal = Journal(":memory:", self._config.daemon.max_facts, self._on_overflow)
        with closing(journal), self._running(journal, sinks, linked=False) as engine:
            yield engine

    def _running(self, journal: Journal, sinks: list[Entry], linked: bool) -> closing[Engine]:
        for broken in self._config.unloadable:
            context = self._monitor.context(broken.role, broken.name)
            self._monitor.report(broken.role, context, PluginError(broken.error))
        parts = (journal, self._codec, self._stamper, self._monitor)
        self._engine = Engine(self._config, sinks, *parts, linked)
        return closing(self._engine)

    def _collectors(self) -> list[CollectorRunner]:
        return [self._collector(entry) for entry in self._config.of_role("collector")]

    def _collector(self, entry: Entry) -> CollectorRunner:
        return CollectorRunner(
            entry,
            self._engine.bus.publisher(),
            codec=self._codec,
            stamper=self._stamper,
            monitor=self._monitor,
            latest=self.latest,
            log_readers=self._log_readers,
            stopping=self._stopping,
        )

    def _receive_until(self, end: float) -> None:
        """Even after a tick that has overrun, agents get a turn."""
        self._engine.receive(max(0.0, end - time.monotonic()))
        while (seconds := end - time.monotonic()) > 0.001 and not self._stopping.is_set():
            self._engine.receive(seconds)
            if self._config.daemon.bus.listen:
                time.sleep(min(seconds, GATHER_SECONDS))

    def _wake_on_stop(self, sender: Sender) -> None:
        """End the wait for the inbox, so that an idle daemon need not keep waking to check."""
        with closing(sender):
            self._stopping.wait()
            sender.send(WAKE_UP)

    def _on_overflow(self, count: int) -> None:
        log.error("more facts came at once than the journal holds; raise `max_facts`")
        self._monitor.dropped("journal", "journal_full", count)


def _start(targets: Iterable[Callable[[], None]]) -> list[threading.Thread]:
    threads = [threading.Thread(target=target, daemon=True) for target in targets]
    for thread in threads:
        thread.start()
    return threads


def _join(threads: list[threading.Thread], seconds: float) -> None:
    end = time.monotonic() + seconds
    for thread in threads:
        thread.join(max(0.0, end - time.monotonic()))
