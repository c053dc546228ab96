"""Wiring a configuration into threads, and driving the pipeline between them."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

from jobbus.bus.codec import Codec, Stamper
from jobbus.bus.journal import Journal
from jobbus.bus.local import LocalBus, Message, Sender
from jobbus.config import Config, Entry
from jobbus.model import Envelope, Fact, Health, PluginStatus, Snapshot, Table
from jobbus.plugin import PluginError, Sink
from jobbus.plugin.context import SnapshotT
from jobbus.plugin.discovery import Registry
from jobbus.runtime.collecting import CollectorRunner, next_poll
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.pipeline import Pipeline
from jobbus.runtime.sinking import SinkRunner
from jobbus.runtime.state_dir import open_journal

log = logging.getLogger("jobbus.pipeline")

_TICK_SECONDS = 1.0
_HEALTH_TTL = 60.0
_COLLECTOR_STOP_SECONDS = 2.0
_WAKE_UP = [b""]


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
        self._stopping = threading.Event()
        self._sinks: list[SinkRunner] = []
        self._health: Health | None = None
        self._health_sent = 0.0

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        """Serve until stopped. Raise PluginError if there is no way to start."""
        settings = self._config.daemon
        with (
            open_journal(settings.state_path, settings.max_facts, self._on_overflow) as journal,
            self._running(journal, self._config.of_role("sink")),
        ):
            threads = _start(runner.run for runner in self._collectors())
            threads += _start([partial(self._wake_on_stop, self._bus.publisher())])
            # Ticks fall between polls, so that collectors that are due together share one.
            next_tick = time.monotonic() - _TICK_SECONDS / 2
            try:
                while not self._stopping.is_set():
                    now = max(next_tick, time.monotonic())  # a wait can end a little early
                    next_tick = next_poll(next_tick, now, _TICK_SECONDS)
                    self._tick()
                    self._check_sinks_opened()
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
        journal = Journal(":memory:", self._config.daemon.max_facts, self._on_overflow)
        with closing(journal), self._running(journal, sinks):
            threads = _start(runner.run_once for runner in self._collectors())
            self._receive_while(lambda: any(thread.is_alive() for thread in threads))
            _join(threads, _COLLECTOR_STOP_SECONDS)
            self._tick()
        failures = [status for status in self._monitor.health().plugins if status.error]
        return Round(list(self._pipeline.tables.values()), failures, self._stopping.is_set())

    @contextmanager
    def stepping(self, lead: Entry) -> Iterator[None]:
        """Run with state in memory, ticking only at each `step`, which also polls `lead`."""
        self._journal = Journal(":memory:", self._config.daemon.max_facts, self._on_overflow)
        with closing(self._journal), self._running(self._journal, self._config.of_role("sink")):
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
        envelope = self._stamper.stamp(cue, self._monitor.cluster, "daemon", _HEALTH_TTL)
        self._pipeline.accept(envelope, time.monotonic())
        self._accept_waiting()
        self._lead.poll()
        self._tick()

    def facts(self) -> list[Fact]:
        """Return those that the steps so far have given."""
        stored = self._journal.facts_after(0, self._config.daemon.max_facts)
        return [self._codec.decode(frame).event for _, frame in stored]

    def latest(self, kind: type[SnapshotT]) -> list[Envelope[SnapshotT]]:
        return self._pipeline.snapshots.latest(kind)

    @contextmanager
    def _running(self, journal: Journal, sinks: list[Entry]) -> Iterator[None]:
        for broken in self._config.unloadable:
            context = self._monitor.context(broken.role, broken.name)
            self._monitor.report(broken.role, context, PluginError(broken.error))
        with ExitStack() as stack:
            self._bus = stack.enter_context(closing(LocalBus()))
            processors = self._config.of_role("processor")
            pipeline = Pipeline(processors, journal, self._codec, self._stamper, self._monitor)
            self._pipeline = stack.enter_context(closing(pipeline))
            for entry in sinks:
                runner = SinkRunner(entry, self._bus, journal, self._codec, self._monitor)
                stack.callback(runner.abandon)
                self._sinks.append(runner)
            threads = _start(runner.run for runner in self._sinks)
            try:
                yield
            finally:
                self._tick(last=True)
                began = time.monotonic()
                for runner, thread in zip(self._sinks, threads, strict=True):
                    _join([thread], began + runner.stop_seconds - time.monotonic())

    def _collectors(self) -> list[CollectorRunner]:
        return [self._collector(entry) for entry in self._config.of_role("collector")]

    def _collector(self, entry: Entry) -> CollectorRunner:
        return CollectorRunner(
            entry,
            self._bus.publisher(),
            codec=self._codec,
            stamper=self._stamper,
            monitor=self._monitor,
            latest=self.latest,
            stopping=self._stopping,
        )

    def _receive_until(self, end: float) -> None:
        while (seconds := end - time.monotonic()) > 0 and not self._stopping.is_set():
            if not (message := self._bus.inbox.receive(seconds)):
                return
            self._accept(message)

    def _wake_on_stop(self, sender: Sender) -> None:
        """End the wait for the inbox, so that an idle daemon need not keep waking to check."""
        with closing(sender):
            self._stopping.wait()
            sender.send(_WAKE_UP)

    def _receive_while(self, condition: Callable[[], bool]) -> None:
        while condition() and not self._stopping.is_set():
            if message := self._bus.inbox.receive(timeout=0.1):
                self._accept(message)

    def _accept_waiting(self) -> None:
        for message in self._bus.inbox.drain():
            self._accept(message)

    def _accept(self, message: Message) -> None:
        for frame in message if message != _WAKE_UP else ():
            try:
                self._pipeline.accept(self._codec.decode(frame), time.monotonic())
            except (ValueError, PluginError) as error:
                log.error("dropped an event: %s", error)
                self._monitor.dropped("pipeline", "malformed")

    def _tick(self, last: bool = False) -> None:
        # Health is read first, so that `up` is never ahead of the events of the poll it reports.
        health = self._monitor.health()
        self._accept_waiting()
        uptime = time.monotonic()
        if health != self._health or uptime > self._health_sent + _HEALTH_TTL / 3:
            self._health, self._health_sent = health, uptime
            envelope = self._stamper.stamp(health, self._monitor.cluster, "daemon", _HEALTH_TTL)
            self._pipeline.accept(envelope, uptime)
        output = self._pipeline.tick(time.time(), uptime)
        polled = {status.name for status in health.plugins if status.role == "collector"}
        ready = all(entry.name in polled for entry in self._config.of_role("collector"))
        for sink in self._sinks:
            sink.offer(output, ready, last)

    def _check_sinks_opened(self) -> None:
        """A sink that cannot open is tried again, but a daemon with no way out is of no use."""
        if self._sinks and all(sink.failed_to_open for sink in self._sinks):
            raise PluginError("no sink could be opened")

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
