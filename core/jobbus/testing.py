"""The contract that every plugin must keep, as checks for a plugin's own tests.

Each runs the plugin in the real runtime, with state in memory, and raises AssertionError.
Settings are given as in the file, without the plugin's name: `"{interval: 5s}"`.
"""

import tempfile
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
from jobbus.model import Envelope, Event, Fact, Snapshot
from jobbus.plugin import Collector, Processor, Sink
from jobbus.plugin.base import Plugin
from jobbus.plugin.discovery import Registry, discover
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.pipeline import Pipeline, TickOutput
from jobbus.runtime.runners.collector import CollectorRunner
from jobbus.runtime.runners.sink_pool import SinkPool
from jobbus.storage.journal import Journal
from jobbus.transport.codec import Codec, EnvelopeFactory
from jobbus.transport.local import LocalBus

__all__ = ["Checked", "check_collector", "check_processor", "check_sink"]

_NAME = "tested"
_CLUSTER, _NODE = "lab", "n1"
_START, _TICK_SECONDS, _TTL = 1_800_000_000.0, 10.0, 60.0


@dataclass(frozen=True)
class Checked:
    """What stood at the end, with the standard processors running too."""

    snapshots: list[Snapshot]
    facts: list[Fact]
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
        parts = (bench.journal, bench.codec, EnvelopeFactory(_NODE), bench.monitor, latest)
        with closing(CollectorRunner(bench.entry, bus.publisher(), *parts, {})) as runner:
            for _ in range(polls):
                runner.poll()
                bench.tick([bench.codec.decode(it) for sent in bus.inbox.drain() for it in sent])
        return bench.checked()


def check_processor(
    processor: type[Processor],
    ticks: Sequence[Sequence[Event]],
    settings: str = "",
    *,
    events: Iterable[type[Event]] = (),
) -> Checked:
    """Given each tick's events, it gives the same with a restart before every tick.

    So all that it must remember is in `tick.state`, and it reads no clock. One that is
    `memoryless` loses that state too, and gives no facts.
    """
    results, own_events = [], tuple(events)
    for restarts in (False, True):
        with closing(_Bench(processor, settings, own_events)) as bench:
            for given in ticks:
                if restarts:
                    bench.restart(keep_its_state=not processor.memoryless)
                bench.tick(bench.stamp(given))
            results.append(bench.checked())
            gave_facts = any(it.source == _NAME for it in bench.facts())
            _require(not (processor.memoryless and gave_facts), "it is memoryless, yet gave a fact")
    steady, restarted = results
    _require(steady.facts == restarted.facts, "after a restart its facts differ")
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
    with closing(_Bench(sink, settings, events)) as bench, closing(LocalBus()) as bus:
        with closing(SinkPool(bus, bench.journal, bench.codec, bench.monitor)) as pool:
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
        self._now = _START
        self.pipeline = self._new_pipeline()

    def restart(self, keep_its_state: bool) -> None:
        if not keep_its_state:
            keys = [(name, key) for by, name, key, _ in self.journal.all_state() if by == _NAME]
            self.journal.commit({_NAME: dict.fromkeys(keys)}, {})
        live = self.pipeline.snapshots.with_arrival()
        self.pipeline.close()
        self.pipeline = self._new_pipeline()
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
            b"".join(page.blocks().values()).decode(),
        )

    def close(self) -> None:
        self.pipeline.close()
        self.journal.close()

    def _new_pipeline(self) -> Pipeline:
        return Pipeline(
            self._processors, self.journal, self.codec, EnvelopeFactory(_NODE), self.monitor
        )


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)
