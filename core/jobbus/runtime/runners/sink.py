"""Feeding sinks. Only the newest of each table waits for one; facts wait in the journal."""

import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import compress
from operator import methodcaller
from typing import Any, Generic, TypeVar, cast

from jobbus.config import Entry
from jobbus.model import Envelope, Fact, Result, Snapshot, Table
from jobbus.plugin import Batch, Context, Sink, SinkSettings
from jobbus.plugin.deadline_thread import describe
from jobbus.plugin.recording import ChunkQueue, RecordingContext, RecordingSink
from jobbus.runtime.pipeline import TickOutput
from jobbus.runtime.runners.handle import PluginHandle
from jobbus.runtime.services import Services

ItemT = TypeVar("ItemT")
Lend = Callable[[Context], Context]
"""Adds the history to a sink's context."""

_FACTS_PER_WRITE = 2000
_LAST_OFFER_SECONDS = 2.0
_STOP_SECONDS = 5.0
_LONGEST_RETRY_SECONDS = 60.0


class _Backlog(Generic[ItemT]):
    """The newest item of each key, until the sink has written it."""

    def __init__(self, withdraws: Callable[[ItemT], bool]) -> None:
        self._withdraws = withdraws
        self._waiting: dict[Hashable, ItemT] = {}
        self._taken: dict[Hashable, ItemT] = {}
        self._shown: set[Hashable] = set()

    def add(self, key: Hashable, item: ItemT) -> None:
        if self._withdraws(item) and key not in self._shown:
            self._waiting.pop(key, None)  # it came and went unseen
        else:
            self._waiting[key] = item

    def take(self) -> list[ItemT]:
        """A write that fails may still have kept these, so it must hear when they go."""
        self._shown.update(self._waiting)
        self._taken.update(self._waiting)
        self._waiting = {}
        return list(self._taken.values())

    def confirm(self) -> None:
        self._shown.difference_update(
            compress(self._taken, map(self._withdraws, self._taken.values()))
        )
        self._taken = {}


class SinkRunner:
    """Writes to one sink, and retries. `run` is for the sink's own thread."""

    def __init__(self, entry: Entry, services: Services, lend: Lend | None = None) -> None:
        sink = cast(type[Sink], entry.plugin)
        self._journal, self._codec, self._monitor = (
            services.journal,
            services.codec,
            services.monitor,
        )
        self._settings = cast(SinkSettings, entry.settings)
        self._inputs = sink.inputs(self._settings)
        self._selects = lru_cache(4096)(self._settings.takes)
        self._context = self._monitor.context("sink", entry.name)
        self.chunks = ChunkQueue(self._context) if issubclass(sink, RecordingSink) else None
        if self.chunks:
            self._context = RecordingContext(**vars(self._context), chunks=self.chunks)
        if lend and sink.reads_history:
            self._context = lend(self._context)
        self.keeps_history = sink.keeps_history
        self._handle = PluginHandle(sink, self._settings, self._context)

        self._lock = threading.Condition()
        self._tables = _Backlog[Table](lambda table: not table.rows)
        self._results = _Backlog[Result](lambda result: result.empty)
        self._snapshots = _Backlog[Envelope[Snapshot] | str](lambda it: isinstance(it, str))
        """One that has gone is given by its key."""
        self._latest = Batch()
        """The newest tick's time and status, with none of its items."""
        self._has_news = self._abandoned = False

        self._takes_facts = any(issubclass(kind, Fact) for kind in self._inputs)
        self._taken_before = 0
        # A history that is moved elsewhere starts again from the oldest fact.
        database = getattr(self._settings, "database", None) if sink.keeps_history else None
        self._reader = f"{entry.name} {database}" if database else entry.name
        if self._takes_facts:
            self._taken_before = self._journal.cursor(self._reader, from_oldest=sink.keeps_history)
        self._cursor = max(0, self._taken_before - sink.recalls)
        self._tried = threading.Event()
        self._opening_error = ""
        self._retry_seconds = self._retry_at = 0.0
        self._extra_seconds = self._settings.timeout if sink.holds_back else 0.0
        self.stop_seconds = _STOP_SECONDS + self._extra_seconds

    @property
    def failed_to_open(self) -> bool:
        return self._tried.is_set() and not self._handle.is_open

    def await_opening(self) -> str:
        """Return why the first try failed, if it did."""
        self._tried.wait(self._settings.timeout + _STOP_SECONDS)
        return self._opening_error

    def offer(self, output: TickOutput, ready: bool, last: bool, wait: bool) -> None:
        """Pass a tick's output on. If the sink is behind, `wait`, or merge it with the last."""
        patience = _LAST_OFFER_SECONDS + self._extra_seconds if last else 0
        with self._lock:
            seconds = 2 * self._settings.timeout if wait else patience
            self._lock.wait_for(lambda: not self._has_news, seconds)
            for table in output.tables if Table in self._inputs else ():
                if self._selects(table.family.name, table.origin.cluster):
                    self._tables.add(table.key, table)
            for result in output.results:
                if issubclass(type(result), self._inputs) and self._selects(
                    result.kind, result.cluster
                ):
                    self._results.add(result.key, result)
            for snapshot in output.gone:
                self._snapshots.add(snapshot.key, snapshot.key)
            for snapshot in filter(self._takes, output.snapshots):
                self._snapshots.add(snapshot.key, snapshot)
            self._latest = Batch(
                time=output.time,
                ready=ready,
                standing_by=output.standing_by,
                privacy=output.privacy or self._latest.privacy,
                flags=output.flags or self._latest.flags,
                last=last,
            )
            self._has_news = True
            self._lock.notify_all()

    def abandon(self) -> None:
        with self._lock:
            self._abandoned = True
            self._lock.notify_all()
        self._journal.set_healthy(self._reader, False)

    def run(self) -> None:
        opening = partial(self._handle.call, lambda opened: None, self._settings.timeout)
        self._opening_error = self._attempt(opening)
        self._tried.set()
        while batch := self._next_batch():
            self._attempt(partial(self._write, batch))
            if batch.last:
                break
            del batch  # or it would keep outdated tables alive until the next
        self._handle.close()

    def _next_batch(self) -> Batch | None:
        """Wait for a tick at which a write is due."""
        with self._lock:
            while True:
                self._lock.wait_for(lambda: self._has_news or self._abandoned)
                self._has_news = False
                self._lock.notify_all()
                if self._abandoned:
                    return None
                if self._latest.last or time.monotonic() >= self._retry_at:
                    snapshots = self._snapshots.take()
                    return replace(
                        self._latest,
                        tables=self._tables.take(),
                        results=self._results.take(),
                        snapshots=[it for it in snapshots if not isinstance(it, str)],
                        gone=[it for it in snapshots if isinstance(it, str)],
                    )

    def _attempt(self, action: Callable[[], None]) -> str:
        try:
            action()
        except Exception as error:
            self._report(error)
            self._retry_at = time.monotonic() + self._retry_seconds
            self._retry_seconds = min(max(1.0, 2 * self._retry_seconds), _LONGEST_RETRY_SECONDS)
            return describe(error)
        self._report(None)
        self._retry_seconds = 0.0
        return ""

    def _report(self, error: Exception | None) -> None:
        self._monitor.report("sink", self._context, error)
        if not self._abandoned:
            self._journal.set_healthy(self._reader, error is None)

    def _write(self, batch: Batch) -> None:
        """Write it with the facts that are due, in several parts if they are many."""
        more = True
        while more and not self._abandoned:
            limit = _FACTS_PER_WRITE if self._takes_facts else 0
            stored = self._journal.facts_after(self._cursor, limit)
            more = len(stored) == _FACTS_PER_WRITE
            recalling = more and stored[-1][0] < self._taken_before
            facts = {number: each for number, each in self._decoded(stored) if self._takes(each)}
            part = replace(
                batch,
                facts=list(facts.values()),
                fact_numbers=list(facts),
                ready=batch.ready and not recalling,
                last=batch.last and not more,
            )
            self._handle.call(methodcaller("write", part), self._settings.timeout)
            with self._lock:
                for backlog in (self._tables, self._results, self._snapshots):
                    backlog.confirm()
            batch = replace(batch, tables=(), results=(), snapshots=(), gone=())
            if stored:
                self._advance(first=stored[0][0], last=stored[-1][0])

    def _advance(self, first: int, last: int) -> None:
        if (lost := first - max(self._cursor, self._taken_before) - 1) > 0:
            self._context.log.error("%d facts left the journal unread; raise `max_facts`", lost)
            self._context.dropped("journal_full", lost)
        self._cursor = last
        self._journal.advance(self._reader, last)

    def _takes(self, envelope: Envelope[Any]) -> bool:
        event = envelope.event
        wanted = type(event) in self._inputs if event.internal else isinstance(event, self._inputs)
        return wanted and self._selects(envelope.kind, envelope.cluster)

    def _decoded(self, stored: list[tuple[int, bytes]]) -> Iterator[tuple[int, Envelope[Any]]]:
        """A plugin's fact that no longer fits its class costs no other."""
        for number, frame in stored:
            try:
                yield number, self._codec.decode(frame)
            except ValueError as error:
                self._context.log.error("dropped a malformed fact: %s", error)
                self._context.dropped("malformed")


class SinkPool:
    """All the sinks of a configuration, each on a thread of its own."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._running: dict[str, tuple[SinkRunner, threading.Thread]] = {}

    @property
    def all_failed_to_open(self) -> bool:
        outputs = [it for it, _ in self._running.values() if not it.keeps_history]
        return bool(outputs) and all(it.failed_to_open for it in outputs)

    def add(self, entry: Entry, lend: Lend | None = None) -> SinkRunner:
        runner = SinkRunner(entry, self._services, lend)
        thread = threading.Thread(target=runner.run, daemon=True)
        self._running[entry.name] = runner, thread
        thread.start()
        return runner

    def await_opening(self, name: str) -> str:
        return self._running[name][0].await_opening()

    def remove(self, name: str) -> SinkRunner:
        """Wait until it has closed, since its successor may want the same port."""
        runner, thread = self._running.pop(name)
        runner.offer(TickOutput(), ready=True, last=True, wait=False)
        thread.join(runner.stop_seconds)
        runner.abandon()
        return runner

    def offer(
        self, output: TickOutput, ready: bool, last: bool = False, wait: bool = False
    ) -> None:
        for runner, _ in self._running.values():
            runner.offer(output, ready, last, wait)

    def join(self) -> None:
        """After the last offer, give each sink its time to write it."""
        began = time.monotonic()
        for runner, thread in self._running.values():
            thread.join(max(0.0, began + runner.stop_seconds - time.monotonic()))

    def close(self) -> None:
        for runner, _ in self._running.values():
            runner.abandon()
