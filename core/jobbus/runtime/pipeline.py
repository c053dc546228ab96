"""Events in, tables out. It has no sockets, and the time is handed to it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from jobbus.bus.codec import Codec, Stamper
from jobbus.bus.journal import Journal, JournalError, StateChanges
from jobbus.config import Entry
from jobbus.model import Envelope, Fact, Snapshot, Standby, Table, TableKey
from jobbus.plugin import Processor, ProcessorSettings
from jobbus.plugin.worker import describe
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.self_metrics import SelfMetrics
from jobbus.runtime.snapshots import SnapshotStore
from jobbus.runtime.stage import Stage, StageInput


@dataclass(frozen=True, kw_only=True)
class TickOutput:
    tables: Sequence[Table] = ()
    uncut_tables: Sequence[Table] = ()
    """The same, as they were before any limit."""
    snapshots: Sequence[Envelope[Snapshot]] = ()
    gone: Sequence[Envelope[Snapshot]] = ()
    standing_by: frozenset[str] = frozenset()
    time: float | None = None
    journal_problem: str = ""
    """Empty if the tick was saved."""

    def in_place_of(self, earlier: "TickOutput") -> "TickOutput":
        """Also withdraw what `earlier` had, unless this gives it again."""
        live = {envelope.key for envelope in self.snapshots}
        return replace(
            self,
            tables=[*(table.emptied() for table in earlier.tables), *self.tables],
            uncut_tables=[*(it.emptied() for it in earlier.uncut_tables), *self.uncut_tables],
            gone=[*self.gone, *(each for each in earlier.snapshots if each.key not in live)],
        )


class Pipeline:
    def __init__(
        self,
        processors: list[Entry],
        journal: Journal,
        codec: Codec,
        stamper: Stamper,
        monitor: Monitor,
        on_an_agent: bool = False,
    ) -> None:
        """With no sinks of its own, an agent runs only the processors that its hubs cannot."""
        self.snapshots = SnapshotStore()
        self.tables: dict[TableKey, Table] = {}
        """All that sinks have been shown and that still stands."""
        self._journal = journal
        self._codec = codec
        self._stamper = stamper
        self._monitor = monitor
        self._journal_context = monitor.context("journal", "journal")
        self._facts: list[Fact] = []
        self._fact_frames: dict[str, bytes] = {}
        self._in_journal: dict[str, bool] = {}
        """Its answers in this tick: a processor asks of a fact, and then the pipeline does."""
        self._held: dict[TableKey, Table] = {}
        self._stages: list[Stage] = []
        self._set_up_as: object = None
        self._unconfirmed = TickOutput()
        """Tables of earlier stages, which leave unless the present ones give them again."""
        self.use(processors, on_an_agent)

    def use(self, processors: list[Entry], on_an_agent: bool) -> None:
        """If any has changed, all start afresh from their saved state and the live snapshots."""
        if self._set_up_as == (processors, on_an_agent):
            return
        self._set_up_as = processors, on_an_agent
        self._unconfirmed = replace(self.standing(), snapshots=())
        self.close()
        ordered = sorted(processors, key=lambda entry: cast(type[Processor], entry.plugin).order)
        self._stages = [
            Stage(
                entry.name,
                cast(type[Processor], entry.plugin),
                cast(ProcessorSettings, entry.settings),
                self._monitor,
                self.snapshots,
                self._journal,
            )
            for entry in [*ordered, Entry("self_metrics", SelfMetrics, ProcessorSettings())]
            if cast(type[Processor], entry.plugin).beside_collectors or not on_an_agent
        ]

    def standing(self) -> TickOutput:
        """Return all that a sink which starts now must be told."""
        return TickOutput(
            tables=list(self.tables.values()),
            uncut_tables=_tables_of([it for it in self._stages if not it.rewrites_tables]),
            snapshots=self.snapshots.latest(Snapshot),
        )

    def accept(self, envelope: Envelope[Any], uptime: float) -> bool:
        """Return False for a fact that is known already."""
        if isinstance(envelope.event, Fact):
            return self._add_fact(envelope)
        if isinstance(envelope.event, Snapshot):
            self.snapshots.put(envelope, uptime)
        else:
            self.snapshots.withdraw(envelope)
        return True

    def tick(self, now: float, uptime: float) -> TickOutput:
        """Run the processors and commit. `uptime` is a clock that never steps, for expiry."""
        snapshots = self.snapshots.take_changes(uptime)
        tables: list[Table] = []
        uncut: list[Table] = []
        upstream: list[Stage] = []
        state: dict[str, StateChanges] = {}
        for stage in self._stages:
            all_tables = partial(_tables_of, upstream)
            given = StageInput(now, uptime, snapshots, self._facts, tables, all_tables, self._knows)
            output = stage.run(given)
            if stage.rewrites_tables:
                tables, upstream = output.tables, [stage]
            else:
                tables, upstream = tables + output.tables, [*upstream, stage]
                uncut += output.tables
            state[stage.name] = output.state
            for fact in output.facts:
                self._add_own_fact(fact, stage.name)
        problem = self._commit(state)
        earlier, self._unconfirmed = self._unconfirmed, TickOutput()
        changes = TickOutput(tables=tables, uncut_tables=uncut).in_place_of(earlier)
        return TickOutput(
            tables=self._release(changes.tables, committed=not problem),
            uncut_tables=changes.uncut_tables,
            snapshots=snapshots.changed,
            gone=snapshots.gone,
            standing_by=frozenset(each.cluster for each in self.snapshots.latest(Standby)),
            time=now,
            journal_problem=problem,
        )

    def close(self) -> None:
        for stage in self._stages:
            stage.close()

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
            self._add_fact(self._stamper.stamp(fact, fact.cluster, processor))
        except Exception as error:
            context = self._monitor.context("processor", processor)
            context.log.error("dropped a fact: %s", describe(error))
            context.dropped("malformed")

    def _commit(self, state: dict[str, StateChanges]) -> str:
        frames, self._fact_frames, self._facts = self._fact_frames, {}, []
        self._in_journal = {}
        if self._journal.take_replaced():
            self._journal_context.dropped("damaged")
            state = {it.name: state[it.name] | it.whole_state() for it in self._stages}
        try:
            self._journal.commit(state, frames)
        except JournalError as error:
            self._monitor.report("journal", self._journal_context, error)
            return str(error)
        self._monitor.report("journal", self._journal_context, None)
        return ""

    def _release(self, tables: Sequence[Table], committed: bool) -> list[Table]:
        """Pick what sinks should see. Counters wait for the journal, or a crash would undo them."""
        candidates = self._held | {(it.family.name, it.origin): it for it in tables}
        self._held = {}
        released = []
        for key, table in candidates.items():
            if not table.rows:
                if self.tables.pop(key, None):
                    released.append(table)
            elif not committed and table.family.cumulative and table.family.scope == "cluster":
                self._held[key] = table
            elif table != self.tables.get(key):
                self.tables[key] = table
                released.append(table)
        return released


def _tables_of(stages: list[Stage]) -> list[Table]:
    return [table for stage in stages for table in stage.tables()]
