"""The contract that every plugin must keep, as checks for a plugin's own tests.

Each runs the plugin in the real runtime, with state in memory, and raises AssertionError.
Settings are given as in the file, without the plugin's name: `"{interval: 5s}"`.
"""

import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from jobbus.config import Entry, bare_config
from jobbus.config.convert import convert_struct
from jobbus.config.document import read_document
from jobbus.exposition import Page
from jobbus.model import Envelope, Event, Fact, Queue, Result, Snapshot
from jobbus.plugin import Collector, Processor, Sink
from jobbus.plugin.base import Plugin
from jobbus.plugin.discovery import Registry, discover
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.pipeline import Pipeline, TickOutput
from jobbus.runtime.runners.collector import CollectorRunner
from jobbus.runtime.runners.sink import SinkPool
from jobbus.runtime.services import Services
from jobbus.storage.journal import Journal
from jobbus.transport.codec import Codec, EnvelopeFactory
from jobbus.transport.local import LocalBus

__all__ = ["Checked", "check_collector", "check_processor", "check_sink"]

_NAME = "tested"
_CLUSTER, _NODE = "lab", "n1"
_START, _TICK_SECONDS, _TTL = 1_800_000_000.0, 10.0, 60.0
_LATEST_TIME = 1e11
"""In seconds it is the year 5138, and in milliseconds 1973."""


@dataclass(frozen=True)
class Checked:
    """The state at the end of a check, in which the standard processors ran too."""

    snapshots: list[Snapshot]
    facts: list[Fact]
    results: list[Result]
    """Such as a processor's `JobFigures`."""
    page: str
    """Prometheus text."""


def _check_declaration(plugin: type[Plugin]) -> None:
    """It can be registered, and it describes itself, its settings and its families."""
    Registry().add_plugin(_NAME, plugin)
    _require(bool(plugin.__doc__), "it has no docstring, which `jobbus plugins` shows")
    for field in msgspec.structs.fields(plugin.settings_type()):
        notes = getattr(field.type, "__metadata__", ())
        described = any(getattr(note, "description", None) for note in notes)
        _require(described, f"the setting `{field.name}` needs Annotated[..., doc(...)]")
    for family in plugin.families:
        _require(bool(family.help), f"{family.name} has no help")


def check_collector(
    collector: type[Collector],
    settings: str = "",
    *,
    polls: int = 2,
    given: Iterable[Snapshot] = (),
    events: Iterable[type[Event]] = (),
) -> Checked:
    """Each poll succeeds in time, and what it yields survives the bus and renders.

    `given` are other collectors' snapshots, for one that reads `context.latest`.
    `events` are its own types, if its distribution is not installed.
    """
    with closing(_Bench(collector, settings, events)) as bench, closing(LocalBus()) as bus:
        bench.tick(bench.stamp(given))
        latest = bench.pipeline.snapshots.latest
        with closing(CollectorRunner(bench.entry, bench.services, bus, latest, {})) as runner:
            for _ in range(polls):
                runner.poll()
                sent = [bench.codec.decode(it) for message in bus.drain() for it in message]
                envelopes = list(filter(None, map(bus.handoff.take, sent)))
                for queue in (it.event for it in envelopes if isinstance(it.event, Queue)):
                    _check_jobs(queue)
                bench.tick(envelopes)
        return bench.checked()


def _check_jobs(queue: Queue) -> None:
    counts = Counter(job.id for job in queue.jobs)
    for job in queue.jobs:
        _require(counts[job.id] == 1, f"{counts[job.id]} jobs of one queue have the id {job.id!r}")
        _require(
            not job.active or job.start_time is not None,
            f"job {job.id} is {job.state}, so it needs a `start_time`",
        )
        for field in ("submit_time", "start_time", "end_time"):
            time = getattr(job, field) or 0
            _require(
                time < _LATEST_TIME,
                f"the `{field}` of job {job.id} is {time:.0f}: give Unix seconds, not milliseconds",
            )


def check_processor(
    processor: type[Processor],
    ticks: Sequence[Sequence[Event]],
    settings: str = "",
    *,
    events: Iterable[type[Event]] = (),
) -> Checked:
    """Given each tick's events, it gives the same with a restart before every tick.

    So all that it must remember is in `tick.state`, and it reads no clock.
    """
    results, own_events = [], tuple(events)
    for restarts in (False, True):
        with closing(_Bench(processor, settings, own_events)) as bench:
            for given in ticks:
                if restarts:
                    bench.restart()
                bench.tick(bench.stamp(given))
            results.append(bench.checked())
    steady, restarted = results
    _require(steady.facts == restarted.facts, "after a restart its facts differ")
    _require(steady.results == restarted.results, "after a restart its results differ")
    differing = set(steady.page.splitlines()) ^ set(restarted.page.splitlines())
    _require(not differing, f"after a restart its tables differ: {sorted(differing)}")
    return steady


def check_sink(
    sink: type[Sink],
    ticks: Sequence[Sequence[Event]],
    settings: str = "",
    *,
    events: Iterable[type[Event]] = (),
) -> None:
    """It opens, takes each tick's output, an empty batch and the expiry of all, and closes."""
    with closing(_Bench(sink, settings, events)) as bench:
        with closing(SinkPool(bench.services)) as pool:
            pool.add(bench.entry)
            for given in [*ticks, ()]:
                pool.offer(bench.tick(bench.stamp(given)), ready=True, wait=True)
            pool.offer(bench.tick([], seconds=2 * _TTL), ready=True, last=True, wait=True)
            pool.join()
        bench.checked()


class _WatchfulMonitor(Monitor):
    """It remembers a failure that a later success would hide."""

    def __init__(self) -> None:
        super().__init__(_CLUSTER, _NODE)
        self.errors: list[Exception] = []

    def report(
        self, role: Any, context: Any, error: Exception | None, duration: Any = None
    ) -> None:
        if error:
            self.errors.append(error)
        super().report(role, context, error, duration)


class _Bench:
    def __init__(self, plugin: type[Plugin], settings: str, events: Iterable[type[Event]]) -> None:
        _check_declaration(plugin)
        registry = discover(defer=True)
        for event in events:
            registry.add_event(event)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
            print(settings, file=file, flush=True)
            parsed = convert_struct(read_document(Path(file.name)), plugin.settings_type())
        self.entry = Entry(_NAME, plugin, parsed)
        standard = [it for it in bare_config(registry).entries if it.plugin is not plugin]
        self._processors = standard + [self.entry] * issubclass(plugin, Processor)
        self.codec, self.monitor = Codec(registry.events), _WatchfulMonitor()
        self.journal = Journal.in_memory()
        self.services = Services.of(self.journal, registry, self.monitor)
        self._now = _START
        self.pipeline = Pipeline(self._processors, self.services)

    def restart(self) -> None:
        live = self.pipeline.snapshots.with_arrival()
        self.pipeline.close()
        self.pipeline = Pipeline(self._processors, self.services)
        for arrival, envelope in live:
            self.pipeline.accept(envelope, arrival)

    def stamp(self, events: Iterable[Event]) -> list[Envelope[Any]]:
        stamped = [
            EnvelopeFactory(_NODE).stamp(it, _CLUSTER, type(it).__name__, _TTL) for it in events
        ]
        timed = [msgspec.structs.replace(it, time=self._now + _TICK_SECONDS) for it in stamped]
        return [self.codec.decode(self.codec.encode(envelope)) for envelope in timed]

    def tick(self, envelopes: list[Envelope[Any]], seconds: float = _TICK_SECONDS) -> TickOutput:
        self._now += seconds
        for envelope in envelopes:
            self.pipeline.accept(envelope, self._now)
        return self.pipeline.tick(self._now, self._now)

    def facts(self) -> list[Envelope[Any]]:
        return [self.codec.decode(frame) for _, frame in self.journal.facts_after(0, -1)]

    def checked(self) -> Checked:
        for error in self.monitor.errors:
            raise AssertionError(f"a call failed: {error}") from error
        lost = [it for it in self.monitor.health().drops if it.reason == "malformed"]
        _require(not lost, "an event could not be encoded; the log says why")
        page = Page()
        clashes = page.update(self.pipeline.tables())
        _require(not clashes, f"some series appear twice, in {', '.join(clashes)}")
        return Checked(
            [envelope.event for envelope in self.pipeline.snapshots.latest(Snapshot)],
            [envelope.event for envelope in self.facts()],
            sorted(self.pipeline.current().results, key=lambda it: repr(it.key)),
            b"".join(page.blocks().values()).decode(),
        )

    def close(self) -> None:
        self.pipeline.close()
        self.journal.close()


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)
