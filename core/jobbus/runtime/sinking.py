"""Feeding one sink. Only the newest of each table waits for it; facts wait in the journal."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import msgspec

from jobbus.bus.codec import Codec
from jobbus.bus.journal import Journal
from jobbus.bus.local import LocalBus, Message
from jobbus.config import Entry
from jobbus.model import Envelope, Fact, Snapshot, Table, TableKey
from jobbus.plugin import Batch, Passage, Sink, SinkContext, SinkSettings
from jobbus.runtime.guard import Guard
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.pipeline import TickOutput

_FACTS_PER_WRITE = 2000
_MAX_PASSAGE_BYTES = 256 << 20
_LAST_OFFER_SECONDS = 2.0
_STOP_SECONDS = 5.0
_ABANDONED_CHECK_SECONDS = 2.0


class _Header(msgspec.Struct, array_like=True):
    """The first frame of a message to a sink. Its tables follow, then its snapshots."""

    table_count: int
    ready: bool
    standing_by: frozenset[str]
    last: bool
    passages: list[Passage]


class _Backlog:
    """What has yet to be handed on: the newest of each table and snapshot."""

    def __init__(self) -> None:
        self.tables: dict[TableKey, Table] = {}
        self.snapshots: dict[str, Envelope[Snapshot]] = {}
        self._shown: set[TableKey] = set()

    def add(self, table: Table) -> None:
        if table.rows or table.key in self._shown:
            self.tables[table.key] = table
        else:
            self.tables.pop(table.key, None)  # it came and went unseen

    def mark_shown(self) -> None:
        """A write that fails may still have kept its tables, and must hear when they go."""
        self._shown.update(key for key, table in self.tables.items() if table.rows)

    def clear(self) -> None:
        for key, table in self.tables.items():
            (self._shown.add if table.rows else self._shown.discard)(key)
        self.tables, self.snapshots = {}, {}


class _Passages:
    """Each is handed on once. After an overflow, those up to the next opening are of no use."""

    def __init__(self, context: SinkContext) -> None:
        self._context = context
        self._waiting: list[Passage] = []
        self._bytes = 0
        self._broken = False

    def add(self, passage: Passage) -> None:
        if self._bytes > _MAX_PASSAGE_BYTES:
            self._context.log.error("it is too far behind, so the recording will have a gap")
            self._context.dropped("queue_full", len(self.take()))
            self._context.request_opening()
            self._broken = True
        self._broken &= not passage.opens
        if not self._broken:
            self._waiting.append(passage)
            self._bytes += len(passage.data)

    def take(self) -> list[Passage]:
        waiting, self._waiting, self._bytes = self._waiting, [], 0
        return waiting


class SinkRunner:
    """`run` is for the sink's own thread, and the rest for the pipeline's."""

    def __init__(
        self, entry: Entry, bus: LocalBus, journal: Journal, codec: Codec, monitor: Monitor
    ) -> None:
        sink = cast(type[Sink], entry.plugin)
        self._settings = cast(SinkSettings, entry.settings)
        self._inputs = sink.inputs(self._settings)
        self._journal = journal
        self._codec = codec
        self._monitor = monitor
        self.records = Passage in self._inputs
        self.wants_opening = threading.Event()
        self.wants_opening.set()
        common = vars(monitor.context("sink", entry.name))
        self._context = SinkContext(**common, request_opening=self.wants_opening.set)
        self._guard = Guard(sink, self._settings, self._context)
        self._sender, self._receiver = bus.channel()
        self._unsent = _Backlog()
        self._unwritten = _Backlog()
        self._unsent_passages = _Passages(self._context)
        self._unwritten_passages = _Passages(self._context)
        self._takes_facts = any(issubclass(kind, Fact) for kind in self._inputs)
        self._cursor = journal.cursor(entry.name) if self._takes_facts else 0
        self._abandoned = threading.Event()
        self._tried = False
        self._extra_seconds = self._settings.timeout if sink.holds_back else 0.0
        self.stop_seconds = _STOP_SECONDS + self._extra_seconds

    @property
    def failed_to_open(self) -> bool:
        return self._tried and not self._guard.is_open

    def add_passage(self, passage: Passage) -> None:
        self._unsent_passages.add(passage)

    def offer(self, output: TickOutput, ready: bool, last: bool, wait: bool) -> None:
        """Pass a tick's output on. If the sink is behind, `wait`, or keep it for a later tick."""
        for table in output.tables if Table in self._inputs else ():
            if self._settings.takes(table.family.name, table.origin.cluster):
                self._unsent.add(table)
        self._unsent.snapshots |= {each.key: each for each in output.snapshots if self._takes(each)}
        patience = _LAST_OFFER_SECONDS + self._extra_seconds if last else 0
        if self._sender.writable(2 * self._settings.timeout if wait else patience):
            tables = self._convert(msgspec.msgpack.encode, list(self._unsent.tables.values()))
            snapshots = self._convert(self._codec.encode, list(self._unsent.snapshots.values()))
            header = msgspec.msgpack.encode(
                _Header(len(tables), ready, output.standing_by, last, self._unsent_passages.take())
            )
            self._sender.send([header, *tables, *snapshots])
            self._unsent.clear()

    def abandon(self) -> None:
        self._abandoned.set()
        self._sender.close()

    def run(self) -> None:
        self._attempt(lambda: self._guard.call(lambda opened: None, self._settings.timeout))
        self._tried = True
        while not self._abandoned.is_set():
            if message := self._receiver.receive(timeout=_ABANDONED_CHECK_SECONDS):
                header = self._unpack(message)
                self._attempt(lambda: self._write(header))  # noqa: B023 - called at once
                if header.last:
                    break
        self._guard.close()
        self._receiver.close()

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as error:
            self._monitor.report("sink", self._context, error)
        else:
            self._monitor.report("sink", self._context, None)

    def _unpack(self, message: Message) -> _Header:
        header = msgspec.msgpack.decode(message[0], type=_Header)
        tables, snapshots = message[1 : 1 + header.table_count], message[1 + header.table_count :]
        for table in self._convert(msgspec.msgpack.Decoder(Table).decode, tables):
            self._unwritten.add(table)
        for envelope in self._convert(self._codec.decode, snapshots):
            self._unwritten.snapshots[envelope.key] = envelope
        for passage in header.passages:
            self._unwritten_passages.add(passage)
        return header

    def _write(self, header: _Header) -> None:
        more = True
        while more and not self._abandoned.is_set():
            limit = _FACTS_PER_WRITE if self._takes_facts else 0
            stored = self._journal.facts_after(self._cursor, limit)
            facts = self._convert(self._codec.decode, [frame for _, frame in stored])
            more = len(stored) == _FACTS_PER_WRITE
            batch = Batch(
                tables=list(self._unwritten.tables.values()),
                snapshots=list(self._unwritten.snapshots.values()),
                facts=[each for each in facts if self._takes(each)],
                ready=header.ready,
                standing_by=header.standing_by,
                last=header.last and not more,
            )
            self._unwritten.mark_shown()
            self._guard.call(partial(self._hand_over, batch), self._settings.timeout)
            self._unwritten.clear()
            if stored:
                self._advance(first=stored[0][0], last=stored[-1][0])

    def _hand_over(self, batch: Batch, sink: Sink) -> None:
        sink.write(replace(batch, passages=self._unwritten_passages.take()))

    def _advance(self, first: int, last: int) -> None:
        if lost := first - self._cursor - 1:
            self._context.log.error("%d facts left the journal unread; raise `max_facts`", lost)
            self._context.dropped("journal_full", lost)
        self._cursor = last
        self._journal.advance(self._context.name, last)

    def _takes(self, envelope: Envelope[Any]) -> bool:
        wanted = isinstance(envelope.event, self._inputs)
        return wanted and self._settings.takes(envelope.kind, envelope.cluster)

    def _convert(self, convert: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        """Encode or decode items one by one, so that a plugin's bad one costs no other."""
        converted = []
        for item in items:
            try:
                converted.append(convert(item))
            except (ValueError, TypeError, OverflowError) as error:
                self._context.log.error("dropped a malformed table or event: %s", error)
                self._context.dropped("malformed")
        return converted
