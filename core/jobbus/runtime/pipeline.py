"""Running the processors. It has no sockets and reads no clock, so a replay can drive it."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from jobbus.config import Entry
from jobbus.model import Envelope, Fact, Result, Snapshot, Standby, Table, TableKey
from jobbus.model.privacy import Privacy
from jobbus.plugin import Processor, ProcessorSettings
from jobbus.plugin.deadline_thread import describe
from jobbus.runtime.privacy import STATE_OWNER, PrivacyTracker
from jobbus.runtime.runners.processor import Changes, ProcessorRunner
from jobbus.runtime.self_metrics import SelfMetrics
from jobbus.runtime.services import Services
from jobbus.runtime.snapshots import SnapshotStore
from jobbus.storage.journal import JournalError, StateChanges

ItemT = TypeVar("ItemT", bound=Table | Result)

_SELF_METRICS = Entry("self_metrics", SelfMetrics, ProcessorSettings())


class TickOutput(Struct, frozen=True, kw_only=True):
    """What sinks must be told after a tick."""

    tables: Sequence[Table] = ()
    results: Sequence[Result] = ()
    snapshots: Sequence[Envelope[Snapshot]] = ()
    gone: Sequence[Envelope[Snapshot]] = ()
    standing_by: frozenset[str] = frozenset()
    flags: frozenset[str] = frozenset()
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
            tables=_with_withdrawals(earlier.tables, self.tables),
            results=_with_withdrawals(earlier.results, self.results),
            gone=[*self.gone, *(each for each in earlier.snapshots if each.key not in live)],
        )


class Pipeline:
    """Keeps the latest snapshots, runs the processors in order, and commits what they did."""

    def __init__(
        self, processors: list[Entry], services: Services, on_an_agent: bool = False
    ) -> None:
        """With no sinks of its own, an agent runs only the processors that its hubs cannot."""
        self.snapshots = SnapshotStore()
        self._services = services
        self._journal, self._codec = services.journal, services.codec
        self._envelopes, self._monitor = services.envelopes, services.monitor
        self._journal_context = self._monitor.context("journal", "journal")
        self.privacy = PrivacyTracker(self._journal, self._journal_context, self.snapshots.latest)
        self._facts: list[Fact] = []
        self._fact_frames: dict[str, bytes] = {}
        self._in_journal: dict[str, bool] = {}
        """A cache of `Journal.knows`, for one tick."""
        self._held: dict[TableKey, Table] = {}
        """Counters that wait for the journal to be writable."""
        self._saved_counters: dict[TableKey, Table] = {}
        self._runners: list[ProcessorRunner] = []
        self._set_up_as: object = None
        self._last_tick: float | None = None
        self._unconfirmed: TickOutput | None = None
        """The output from before a reload. What the next tick does not give again is withdrawn."""
        self.use(processors, on_an_agent)

    def use(self, processors: list[Entry], on_an_agent: bool) -> None:
        """If any has changed, all start afresh from their saved state and the live snapshots."""
        if self._set_up_as == (processors, on_an_agent):
            return
        self._set_up_as = processors, on_an_agent
        self._unconfirmed = self._unconfirmed or replace(self.current(), snapshots=())
        self._held = {}
        self.close()
        self._runners = []
        ordered = sorted(processors, key=lambda entry: cast(type[Processor], entry.plugin).order)
        for entry in [*ordered, _SELF_METRICS]:
            if cast(type[Processor], entry.plugin).beside_collectors or not on_an_agent:
                earlier = tuple(self._runners)
                self._runners += [ProcessorRunner(entry, self._services, self.snapshots, earlier)]

    def current(self) -> TickOutput:
        """Return all that a sink which starts now must be told."""
        return TickOutput(
            tables=self.tables(),
            results=self._runners[-1].all_results() if self._runners else (),
            snapshots=self.snapshots.latest(Snapshot),
            privacy=self.privacy.current(),
            time=self._last_tick,
        )

    def tables(self) -> list[Table]:
        """Return every table that sinks have been shown, and that has not been withdrawn."""
        if self._unconfirmed:
            return list(self._unconfirmed.tables)
        tables = self._runners[-1].all_tables() if self._runners else []
        shown = [table for table in tables if table.key not in self._held]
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
        self._last_tick = now
        snapshots = self.snapshots.take_changes(uptime)
        changes = Changes(now, uptime, snapshots, self._facts, self._knows)
        self.privacy.see(snapshots.changed)
        state = {STATE_OWNER: self.privacy.state.take_changes()}
        for runner in self._runners:
            output = runner.run(changes)
            state[runner.name] = output.state
            for fact in output.facts:
                self._add_own_fact(fact, runner.name)
        problem = self._commit(state)
        new = TickOutput(tables=changes.tables, results=changes.results)
        if self._unconfirmed:
            new, self._unconfirmed = new.in_place_of(self._unconfirmed), None
        return TickOutput(
            tables=self._release(new.tables, committed=not problem),
            results=new.results,
            snapshots=snapshots.changed.of(Snapshot),
            gone=snapshots.gone.of(Snapshot),
            standing_by=frozenset(each.cluster for each in self.snapshots.latest(Standby)),
            flags=frozenset(flag for it in self._runners for flag in it.processor.flags),
            privacy=self.privacy.current(),
            time=now,
            journal_problem=problem,
        )

    def close(self) -> None:
        for runner in self._runners:
            runner.close()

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


def _with_withdrawals(earlier: Sequence[ItemT], now: Sequence[ItemT]) -> list[ItemT]:
    staying = {it.key for it in now}
    return [*(cast(ItemT, it.emptied()) for it in earlier if it.key not in staying), *now]
