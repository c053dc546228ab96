"""Feeding one sink. Only the newest of each table waits for it; facts wait in the journal."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from operator import methodcaller
from typing import Any, cast

from jobbus.config import Entry
from jobbus.model import Envelope, Fact, Snapshot, Table, TableKey
from jobbus.model.privacy import Privacy
from jobbus.plugin import Batch, Sink, SinkSettings
from jobbus.plugin.deadline_thread import describe
from jobbus.plugin.recording import ChunkQueue, RecordingContext, RecordingSink
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.pipeline import TickOutput
from jobbus.runtime.runners.handle import PluginHandle
from jobbus.storage.journal import Journal
from jobbus.transport.codec import Codec
from jobbus.transport.local import LocalBus

_FACTS_PER_WRITE = 2000
_LAST_OFFER_SECONDS = 2.0
_STOP_SECONDS = 5.0
_ABANDONED_CHECK_SECONDS = 2.0
_LONGEST_RETRY_SECONDS = 60.0
_PARCEL_WAITING = [b""]


class _Backlog:
    """What has yet to be handed on: the newest of each table and snapshot."""

    def __init__(self) -> None:
        self.tables: dict[TableKey, Table] = {}
        self.snapshots: dict[str, Envelope[Snapshot]] = {}
        self.gone: set[str] = set()
        self._shown: set[TableKey] = set()

    def add_snapshots(self, changed: Iterable[Envelope[Snapshot]], gone: Iterable[str]) -> None:
        for key in gone:
            self.snapshots.pop(key, None)
            self.gone.add(key)
        for envelope in changed:
            self.snapshots[envelope.key] = envelope
            self.gone.discard(envelope.key)

    def add(self, table: Table) -> None:
        if table.rows or table.key in self._shown:
            self.tables[table.key] = table
        else:
            self.tables.pop(table.key, None)  # it came and went unseen

    def mark_shown(self) -> None:
        """A write that fails may still have kept its tables, and must hear when they go."""
        self._shown.update([key for key, table in self.tables.items() if table.rows])

    def clear(self) -> None:
        for key, table in self.tables.items():
            (self._shown.add if table.rows else self._shown.discard)(key)
        self.tables, self.snapshots, self.gone = {}, {}, set()


class SinkRunner:
    """`run` is for the sink's own thread, and the rest for the pipeline's."""

    def __init__(
        self, entry: Entry, bus: LocalBus, journal: Journal, codec: Codec, monitor: Monitor
    ) -> None:
        sink = cast(type[Sink], entry.plugin)
        self._settings = cast(SinkSettings, entry.settings)
        self._inputs = sink.inputs(self._settings)
        self._uncut = sink.uncut
        self._journal = journal
        self._codec = codec
        self._monitor = monitor
        self._context = monitor.context("sink", entry.name)
        self.chunks = ChunkQueue(self._context) if issubclass(sink, RecordingSink) else None
        if self.chunks:
            self._context = RecordingContext(**vars(self._context), chunks=self.chunks)
        self._handle = PluginHandle(sink, self._settings, self._context)
        self._sender, self._receiver = bus.channel()
        self._parcels: deque[Batch] = deque()
        """The socket announces each, and bounds them. A copy of every table would double a hub."""
        self._selects = lru_cache(4096)(self._settings.takes)
        self._privacy = Privacy()
        self._unsent = _Backlog()
        self._unwritten = _Backlog()
        self._takes_facts = any(issubclass(kind, Fact) for kind in self._inputs)
        self._cursor = journal.cursor(entry.name) if self._takes_facts else 0
        self._taken_before = self._cursor
        self._cursor = max(0, self._cursor - sink.recalls)
        self._abandoned = threading.Event()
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
        """Pass a tick's output on. If the sink is behind, `wait`, or keep it for a later tick."""
        tables = output.uncut_tables if self._uncut else output.tables
        for table in tables if Table in self._inputs else ():
            if self._selects(table.family.name, table.origin.cluster):
                self._unsent.add(table)
        gone = [each.key for each in output.gone if self._takes(each)]
        self._unsent.add_snapshots(filter(self._takes, output.snapshots), gone)
        self._privacy = output.privacy or self._privacy
        patience = _LAST_OFFER_SECONDS + self._extra_seconds if last else 0
        if self._sender.writable(2 * self._settings.timeout if wait else patience):
            parcel = Batch(
                tables=list(self._unsent.tables.values()),
                snapshots=list(self._unsent.snapshots.values()),
                gone=list(self._unsent.gone),
                time=output.time,
                ready=ready,
                standing_by=output.standing_by,
                privacy=self._privacy,
                last=last,
            )
            self._parcels.append(parcel)
            self._sender.send(_PARCEL_WAITING)
            self._unsent.clear()

    def abandon(self) -> None:
        self._abandoned.set()
        self._sender.close()
        self._journal.set_healthy(self._context.name, False)

    def run(self) -> None:
        opening = partial(self._handle.call, lambda opened: None, self._settings.timeout)
        self._opening_error = self._attempt(opening)
        self._tried.set()
        while not self._abandoned.is_set():
            if self._receiver.receive(timeout=_ABANDONED_CHECK_SECONDS):
                self._unpack(parcel := self._parcels.popleft())
                if parcel.last or time.monotonic() >= self._retry_at:
                    self._attempt(partial(self._write, parcel))
                if parcel.last:
                    break
        self._handle.close()
        self._receiver.close()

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
        if not self._abandoned.is_set():
            self._journal.set_healthy(self._context.name, error is None)

    def _unpack(self, parcel: Batch) -> None:
        for table in parcel.tables:
            self._unwritten.add(table)
        self._unwritten.add_snapshots(parcel.snapshots, parcel.gone)

    def _write(self, parcel: Batch) -> None:
        more = True
        while more and not self._abandoned.is_set():
            limit = _FACTS_PER_WRITE if self._takes_facts else 0
            stored = self._journal.facts_after(self._cursor, limit)
            more = len(stored) == _FACTS_PER_WRITE
            recalling = more and stored[-1][0] < self._taken_before
            facts = {number: each for number, each in self._decoded(stored) if self._takes(each)}
            batch = Batch(
                tables=list(self._unwritten.tables.values()),
                snapshots=list(self._unwritten.snapshots.values()),
                gone=list(self._unwritten.gone),
                facts=list(facts.values()),
                fact_numbers=list(facts),
                time=parcel.time,
                ready=parcel.ready and not recalling,
                standing_by=parcel.standing_by,
                privacy=parcel.privacy,
                last=parcel.last and not more,
            )
            self._unwritten.mark_shown()
            self._handle.call(methodcaller("write", batch), self._settings.timeout)
            self._unwritten.clear()
            if stored:
                self._advance(first=stored[0][0], last=stored[-1][0])

    def _advance(self, first: int, last: int) -> None:
        if (lost := first - max(self._cursor, self._taken_before) - 1) > 0:
            self._context.log.error("%d facts left the journal unread; raise `max_facts`", lost)
            self._context.dropped("journal_full", lost)
        self._cursor = last
        self._journal.advance(self._context.name, last)

    def _takes(self, envelope: Envelope[Any]) -> bool:
        wanted = isinstance(envelope.event, self._inputs)
        return wanted and self._selects(envelope.kind, envelope.cluster)

    def _decoded(self, stored: list[tuple[int, bytes]]) -> Iterator[tuple[int, Envelope[Any]]]:
        """A plugin's fact that no longer fits its class costs no other."""
        for number, frame in stored:
            try:
                yield number, self._codec.decode(frame)
            except ValueError as error:
                self._context.log.error("dropped a malformed fact: %s", error)
                self._context.dropped("malformed")
