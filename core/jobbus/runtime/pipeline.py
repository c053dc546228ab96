"""Events in, tables out. It has no sockets, and the time is handed to it."""

from collections.abc import Container, Sequence
from functools import partial
from typing import Any, cast

from msgspec import Struct
from msgspec.structs import replace

from jobbus.config import Entry
from jobbus.model import Envelope, Fact, Snapshot, Standby, Table, TableKey
from jobbus.model.privacy import Privacy
from jobbus.plugin import Processor, ProcessorSettings
from jobbus.plugin.deadline_thread import describe
from jobbus.plugin.tick import ByType
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.privacy import STATE_OWNER, PrivacyTracker
from jobbus.runtime.runners.processor import ProcessorInput, ProcessorRunner
from jobbus.runtime.self_metrics import SelfMetrics
from jobbus.runtime.snapshots import SnapshotChanges, SnapshotStore
from jobbus.storage.journal import Journal, JournalError, StateChanges
from jobbus.transport.codec import Codec, EnvelopeFactory


class TickOutput(Struct, frozen=True, kw_only=True):
    tables: Sequence[Table] = ()
    uncut_tables: Sequence[Table] = ()
    """The same, as they were before any limit."""
    snapshots: Sequence[Envelope[Snapshot]] = ()
    gone: Sequence[Envelope[Snapshot]] = ()
    standing_by: frozenset[str] = frozenset()
    privacy: Privacy | None = None
    """None if it is as before."""
    time: float | None = None
    journal_problem: str = ""
    """Empty if the tick was saved."""

    def in_place_of(self, earlier: "TickOutput") -> "TickOutput":
        """Also withdraw what `earlier` had, unless this gives it again."""
        live = {envelope.key for envelope in self.snapshots}
        return replace(
            self,
            tables=[*_withdrawals(earlier.tables, self.tables), *self.tables],
            uncut_tables=[
                *_withdrawals(earlier.uncut_tables, self.uncut_tables),
                *self.uncut_tables,
            ],
            gone=[*self.gone, *(each for each in earlier.snapshots if each.key not in live)],
        )


class Pipeline:
    def __init__(
        self,
        processors: list[Entry],
        journal: Journal,
        codec: Codec,
        envelopes: EnvelopeFactory,
        monitor: Monitor,
        on_an_agent: bool = False,
        inline: Container[type] = (),
    ) -> None:
        """With no sinks of its own, an agent runs only the processors that its hubs cannot.

        Those that are `inline` get no thread, and no deadline.
        """
        self.snapshots = SnapshotStore()
        self._journal = journal
        self._codec = codec
        self._envelopes = envelopes
        self._monitor = monitor
        self._inline = inline
        self._journal_context = monitor.context("journal", "journal")
        self.privacy = PrivacyTracker(journal, self._journal_context, self.snapshots.latest)
        self._facts: list[Fact] = []
        self._fact_frames: dict[str, bytes] = {}
        self._in_journal: dict[str, bool] = {}
        """Its answers in this tick: a processor asks of a fact, and then the pipeline does."""
        self._held: dict[TableKey, Table] = {}
        self._saved_counters: dict[TableKey, Table] = {}
        self._runners: list[ProcessorRunner] = []
        self._may_rest: set[ProcessorRunner] | None = None
        self._set_up_as: object = None
        self._unconfirmed: TickOutput | None = None
        """Tables of earlier stages, which leave unless the present ones give them again."""
        self.use(processors, on_an_agent)

    def use(self, processors: list[Entry], on_an_agent: bool) -> None:
        """If any has changed, all start afresh from their saved state and the live snapshots."""
        if self._set_up_as == (processors, on_an_agent):
            return
        self._set_up_as = processors, on_an_agent
        self._unconfirmed = self._unconfirmed or replace(self.current(), snapshots=())
        self._held = {}  # the new stages give again those that still stand
        self._may_rest = None
        self.close()
        ordered = sorted(processors, key=lambda entry: cast(type[Processor], entry.plugin).order)
        self._runners = [
            ProcessorRunner(
                entry.name,
                cast(type[Processor], entry.plugin),
                cast(ProcessorSettings, entry.settings),
                self._monitor,
                self.snapshots,
                self._journal,
                entry.plugin in self._inline,
            )
            for entry in [*ordered, Entry("self_metrics", SelfMetrics, ProcessorSettings())]
            if cast(type[Processor], entry.plugin).beside_collectors or not on_an_agent
        ]

    def current(self) -> TickOutput:
        """Return all that a sink which starts now must be told."""
        return TickOutput(
            tables=self.tables(),
            uncut_tables=[table for runner in self._runners for table in runner.tables()],
            snapshots=self.snapshots.latest(Snapshot),
            privacy=self.privacy.current(),
        )

    def tables(self) -> list[Table]:
        """Return all that sinks have been shown and that still stands."""
        if self._unconfirmed:
            return list(self._unconfirmed.tables)
        shown = [table for table in _tables_after(self._runners) if table.key not in self._held]
        return shown + [table for key, table in self._saved_counters.items() if key in self._held]

    def accept(self, envelope: Envelope[Any], uptime: float) -> bool:
        """Return False for a fact that is known already."""
        if isinstance(envelope.event, Snapshot):
            self.snapshots.put(envelope, uptime)
        elif isinstance(envelope.event, Fact):
            return self._add_fact(envelope)
        else:
            self.snapshots.withdraw(envelope)
        return True

    def tick(self, now: float, uptime: float) -> TickOutput:
        """Run the processors and commit. `uptime` is a clock that never steps, for expiry."""
        return self._run(now, uptime, self.snapshots.take_changes(uptime), resting=())

    def tick_unseen(self, now: float, uptime: float) -> None:
        """Tick with no sink to tell. Some `tables` are then behind until `tick` or `catch_up`."""
        if self._may_rest is None:
            runners = self._runners
            self._may_rest = {
                it for at, it in enumerate(runners, 1) if it.can_rest_before(runners[at:])
            }
        self._run(now, uptime, self.snapshots.take_changes(uptime), self._may_rest)

    def catch_up(self, now: float, uptime: float) -> None:
        """Finish the last tick, which was unseen. Nothing may have been accepted since."""
        self._run(now, uptime, SnapshotChanges(ByType(), ByType()), resting=())

    def close(self) -> None:
        for runner in self._runners:
            runner.close()

    def _run(
        self,
        now: float,
        uptime: float,
        snapshots: SnapshotChanges,
        resting: Container[ProcessorRunner],
    ) -> TickOutput:
        tables: list[Table] = []
        uncut: list[Table] = []
        self.privacy.see(snapshots.changed)
        state = {STATE_OWNER: self.privacy.state.take_changes()}
        for position, runner in enumerate(self._runners):
            if runner in resting:
                runner.rest()
                continue
            all_tables = partial(_tables_after, self._runners[:position])
            given = ProcessorInput(
                now, uptime, snapshots, self._facts, tables, all_tables, self._knows
            )
            output = runner.run(given)
            if not runner.rewrites:
                uncut += output.tables[len(tables) :]
            tables, state[runner.name] = output.tables, output.state
            for fact in output.facts:
                self._add_own_fact(fact, runner.name)
        problem = self._commit(state)
        changes = TickOutput(tables=tables, uncut_tables=uncut)
        if self._unconfirmed:
            changes, self._unconfirmed = changes.in_place_of(self._unconfirmed), None
        return TickOutput(
            tables=self._release(changes.tables, committed=not problem),
            uncut_tables=changes.uncut_tables,
            snapshots=snapshots.changed.of(Snapshot),
            gone=snapshots.gone.of(Snapshot),
            standing_by=frozenset(each.cluster for each in self.snapshots.latest(Standby)),
            privacy=self.privacy.current(),
            time=now,
            journal_problem=problem,
        )

    def _knows(self, fact_id: str) -> bool:
        if fact_id not in self._in_journal:
            self._in_journal[fact_id] = self._journal.knows(fact_id)
        return self._in_journal[fact_id] or fact_id in self._fact_frames

    def _add_fact(self, envelope: Envelope[Fact]) -> bool:
        if is_new := not self._knows(envelope.key):
            self._fact_frames[envelope.key] = self._codec.encode(envelope)
            self._facts.append(envelope.event)
        return is_new

    def _add_own_fact(self, fact: Fact, processor: str) -> None:
        try:
            self._add_fact(self._envelopes.stamp(fact, fact.cluster, processor))
        except Exception as error:
            context = self._monitor.context("processor", processor)
            context.log.error("dropped a fact: %s", describe(error))
            context.dropped("malformed")

    def _commit(self, state: dict[str, StateChanges]) -> str:
        frames, self._fact_frames, self._facts = self._fact_frames, {}, []
        self._in_journal = {}
        if self._journal.take_replaced():
            self._journal_context.dropped("damaged")
            state = {it.name: state.get(it.name, {}) | it.whole_state() for it in self._runners}
            state[STATE_OWNER] = self.privacy.state.whole()
        try:
            self._journal.commit(state, frames)
        except JournalError as error:
            self._monitor.report("journal", self._journal_context, error)
            return str(error)
        self._monitor.report("journal", self._journal_context, None)
        return ""

    def _release(self, tables: Sequence[Table], committed: bool) -> Sequence[Table]:
        """Pick what sinks should see. Counters wait for the journal, or a crash would undo them."""
        if self._held or not committed:
            newest = self._held | {table.key: table for table in tables}
            self._held = {} if committed else {k: it for k, it in newest.items() if _counts(it)}
            tables = [table for key, table in newest.items() if key not in self._held]
        for table in [it for it in tables if it.family.scope == "cluster"]:
            self._saved_counters.pop(table.key, None)
            if _counts(table):
                self._saved_counters[table.key] = table
        return tables


def _counts(table: Table) -> bool:
    return bool(table.rows) and table.family.cumulative and table.family.scope == "cluster"


def _withdrawals(earlier: Sequence[Table], now: Sequence[Table]) -> list[Table]:
    staying = {table.key for table in now}
    return [table.emptied() for table in earlier if table.key not in staying]


def _tables_after(runners: list[ProcessorRunner]) -> list[Table]:
    tables: list[Table] = []
    for runner in runners:
        tables = runner.rewrites.over(tables) if runner.rewrites else tables + runner.tables()
    return tables
