"""Running a configuration for a command, with no state folder and no link to other hosts."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from jobbus.config import Entry
from jobbus.model import Fact, PluginStatus, Snapshot, Table
from jobbus.plugin import Sink
from jobbus.runtime.assembly import Assembly
from jobbus.runtime.main_loop import Engine
from jobbus.runtime.runners.collector_pool import CollectorPool
from jobbus.storage.journal import Journal

_TICK_SECONDS = 0.25
_CUE_TTL = 60.0


@dataclass(frozen=True)
class Round:
    """The result of polling every collector once."""

    tables: list[Table]
    failures: list[PluginStatus]
    interrupted: bool


class InMemory(Assembly):
    def run(self) -> None:
        """Poll and tick until stopped."""
        with (
            self._in_memory(self._config.of_role("sink")) as engine,
            closing(CollectorPool(self._collector)) as collectors,
        ):
            collectors.start(self._config.of_role("collector"))
            while not self._stopping.is_set():
                self._receive_until(time.monotonic() + _TICK_SECONDS)
                engine.tick()

    def run_once(self, send: bool) -> Round:
        sinks = [
            entry
            for entry in self._config.of_role("sink")
            if send and issubclass(entry.plugin, Sink) and not entry.plugin.listens
        ]
        with self._in_memory(sinks) as engine:
            with closing(CollectorPool(self._collector)) as collectors:
                collectors.start(self._config.of_role("collector"), once=True)
                while collectors.busy and not self._stopping.is_set():
                    engine.receive(0.1)
            engine.tick()
        return Round(engine.pipeline.tables(), self._monitor.failing(), self._stopping.is_set())

    @contextmanager
    def stepping(self, lead: Entry) -> Iterator[None]:
        """Tick only at each `step`, which also polls `lead`."""
        with (
            self._in_memory(self._config.of_role("sink")),
            closing(CollectorPool(self._collector)) as collectors,
            closing(self._collector(lead)) as self._lead,
        ):
            collectors.start(self._config.of_role("collector"))
            yield

    def step(self, cue: Snapshot) -> None:
        """Show the lead collector a snapshot, and put its answer through the processors."""
        self._engine.accept(self._envelopes.stamp(cue, self._monitor.cluster, "daemon", _CUE_TTL))
        self._engine.accept_waiting()
        self._lead.poll()
        self._engine.tick()

    def facts(self) -> list[Fact]:
        """Return those that the steps so far have given."""
        stored = self._engine.journal.facts_after(0, self._config.daemon.max_facts)
        return [self._codec.decode(frame).event for _, frame in stored]

    @contextmanager
    def _in_memory(self, sinks: list[Entry]) -> Iterator[Engine]:
        self._start_hiding(keep_key=False)
        journal = Journal(":memory:", self._config.daemon.max_facts, self._on_overflow)
        with closing(journal), self._running(journal, sinks, linked=False) as engine:
            yield engine
