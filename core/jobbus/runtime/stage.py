"""One processor in the pipeline: its inputs, its tables, and its recovery from failure."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from jobbus.bus.journal import Journal
from jobbus.model import Fact, Origin, Snapshot, Table
from jobbus.plugin import PluginError, Processor, ProcessorSettings, State, Tick
from jobbus.plugin.state import StateChanges
from jobbus.runtime.guard import Guard
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.snapshots import SnapshotChanges, SnapshotStore

_NONE: dict[str, Table] = {}
_RETRY_SECONDS = 5.0
_RETRY_AFTER_DURATIONS = 10
"""So that a processor that keeps timing out holds the pipeline up for a tenth of the time."""


@dataclass(frozen=True)
class StageInput:
    now: float
    uptime: float
    snapshots: SnapshotChanges
    facts: list[Fact]
    tables: list[Table]
    all_tables: Callable[[], list[Table]]
    is_known: Callable[[str], bool]


@dataclass
class StageOutput:
    tables: list[Table] = field(default_factory=list)
    facts: list[Fact] = field(default_factory=list)
    state: StateChanges = field(default_factory=dict)


class Stage:
    def __init__(
        self,
        name: str,
        processor: type[Processor],
        settings: ProcessorSettings,
        monitor: Monitor,
        store: SnapshotStore,
        journal: Journal,
    ) -> None:
        self.name = name
        self.rewrites_tables = processor.rewrites_tables
        self._inputs = processor.inputs
        self._timeout = settings.timeout
        self._monitor = monitor
        self._store = store
        self._load_state = partial(journal.load, name)
        self._context = monitor.context("processor", name)
        self._guard = Guard(processor, settings, self._context)
        self._tables: dict[Origin, dict[str, Table]] = {}
        self._state: State | None = None
        """None until an instance has run, and again after it fails."""
        self._retry_at = float("-inf")

    def tables(self) -> list[Table]:
        groups = self._tables.items()
        return [table for origin, its in groups for table in self._passed_on(origin, its.values())]

    def run(self, given: StageInput) -> StageOutput:
        """Run the processor if it is due. The output's tables are those that changed."""
        changed = [each for each in given.snapshots.changed if self._takes(each.event)]
        gone = [each for each in given.snapshots.gone if self._takes(each.event)]
        facts = [fact for fact in given.facts if self._takes(fact)]
        tables = given.tables if Table in self._inputs else []
        outdated = [] if self.rewrites_tables else [*changed, *given.snapshots.gone]
        cleared = [envelope.origin for envelope in outdated]

        if self._state is None:
            if given.uptime < self._retry_at or self._guard.stuck:
                return self._stand_in(given, facts)
            changed = [each for each in self._store.latest(Snapshot) if self._takes(each.event)]
            gone, cleared = [], list(self._tables)
            tables = given.all_tables() if Table in self._inputs else []
        elif not (changed or gone or facts or tables):
            return StageOutput(self._apply(cleared, []))

        state = self._state or State(self._load_state)
        tick = Tick(
            now=given.now,
            state=state,
            latest=self._store.latest,
            changed=changed,
            gone=gone,
            facts=facts,
            tables=tables,
            is_known=given.is_known,
        )
        started = time.monotonic()
        try:
            output = self._guard.call(partial(_process, tick=tick), self._timeout)
            output.tables = list(self._checked(output.tables, given.tables))
        except Exception as error:
            pause = max(_RETRY_SECONDS, _RETRY_AFTER_DURATIONS * (time.monotonic() - started))
            self._state, self._retry_at = None, given.uptime + pause
            self._guard.discard()
            self._monitor.report("processor", self._context, error)
            return self._stand_in(given, facts)
        self._state = state
        self._monitor.report("processor", self._context, None)
        output.tables = self._apply(cleared, output.tables)
        return output

    def close(self) -> None:
        self._guard.close()

    def _checked(self, tables: list[Table], inputs: list[Table]) -> Iterator[Table]:
        """Check what is new. What is as it was keeps its object, and so compares at once."""
        passing = set(map(id, inputs)) if self.rewrites_tables else ()
        for table in tables:
            if (table.rows or table.values) and id(table) not in passing:
                before = self._tables.get(table.origin, _NONE).get(table.family.name)
                if not (before and before.rows == table.rows and before.family == table.family):
                    table.check()
                    table.check_labels()
                elif before.values == table.values:
                    table = before
                else:
                    table = Table(table.family, table.origin, before.rows, table.values)
                    table.check()
            yield table

    def _takes(self, event: object) -> bool:
        return isinstance(event, self._inputs)

    def _stand_in(self, given: StageInput, missed: list[Fact]) -> StageOutput:
        """Withdraw a failed processor's tables. If it would rewrite others', let those pass."""
        if missed:
            self._context.dropped("processor_failed", len(missed))
        passing = given.all_tables() if self.rewrites_tables else []
        return StageOutput(self._apply(list(self._tables), passing))

    def _apply(self, cleared: Iterable[Origin], tables: Iterable[Table]) -> list[Table]:
        """Return what has changed. Of a cleared origin, what is not given again is withdrawn."""
        given: dict[Origin, dict[str, Table]] = {origin: {} for origin in cleared}
        replaced_whole = set(given)
        for table in tables:
            if (group := given.get(table.origin)) is None:
                group = given[table.origin] = {}
            group[table.family.name] = table
        changes: list[Table] = []
        for origin, group in given.items():
            standing = self._tables.setdefault(origin, {})
            gone = standing.keys() - group if origin in replaced_whole else ()
            changed = [standing.pop(name).emptied() for name in sorted(gone)]
            for name, table in group.items():
                if not table.rows:
                    if standing.pop(name, None):
                        changed.append(table)
                elif table is not standing.get(name):
                    standing[name] = table
                    changed.append(table)
            changes += self._passed_on(origin, changed)
            if not standing:
                del self._tables[origin]
        return changes

    def _passed_on(self, origin: Origin, tables: Iterable[Table]) -> Iterable[Table]:
        """Mark the origin as this processor's, so that two cannot replace each other's tables."""
        if self.rewrites_tables:
            return tables
        own = Origin(origin.cluster or self._context.cluster, f"{self.name}:{origin.key}")
        return [Table(table.family, own, table.rows, table.values) for table in tables]


def _process(processor: Processor, tick: Tick) -> StageOutput:
    output = StageOutput()
    for result in processor.process(tick):
        if isinstance(result, Table):
            output.tables.append(result)
        elif isinstance(result, Fact):
            output.facts.append(result)
        else:
            raise PluginError(f"a {type(result).__name__} is neither a Table nor a Fact")
    output.state = tick.state.take_changes()
    return output
