"""Running one processor: its inputs, its output, and its recovery from failure."""

import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import cast

from msgspec import Struct

from jobbus.config import Entry
from jobbus.model import Fact, Origin, Result, Snapshot, Table
from jobbus.plugin import PluginError, Processor, ProcessorSettings, Tick
from jobbus.plugin.tick import ByType
from jobbus.runtime.runners.current_results import CurrentResults
from jobbus.runtime.runners.current_tables import CurrentTables, Rewrites
from jobbus.runtime.runners.handle import PluginHandle
from jobbus.runtime.services import Services
from jobbus.runtime.snapshots import SnapshotChanges, SnapshotStore
from jobbus.storage.journal import StateChanges
from jobbus.storage.saved_state import SavedState

_RETRY_SECONDS = 5.0
_RETRY_AFTER_DURATIONS = 10
"""So that a processor that keeps timing out holds the pipeline up for a tenth of the time."""


class Changes(Struct):
    """What is new in one tick. Each processor adds to it in turn."""

    now: float
    uptime: float
    snapshots: SnapshotChanges
    facts: list[Fact]
    is_known: Callable[[str], bool]
    """Whether a fact of that id has been seen before."""
    tables: list[Table] = []
    results: list[Result] = []


class Output(Struct):
    """What one run of a processor gave."""

    tables: list[Table] = []
    results: list[Result] = []
    facts: list[Fact] = []
    state: StateChanges = {}


class ProcessorRunner:
    """Runs one processor when its inputs change, and keeps its current tables and results."""

    def __init__(
        self,
        entry: Entry,
        services: Services,
        store: SnapshotStore,
        earlier: Sequence["ProcessorRunner"],
    ) -> None:
        self.name = entry.name
        self.processor = cast(type[Processor], entry.plugin)
        self._timeout = cast(ProcessorSettings, entry.settings).timeout
        self._monitor = services.monitor
        self._store = store
        self._earlier = earlier
        self._load_state = partial(services.journal.load, entry.name)
        self._context = self._monitor.context("processor", entry.name)
        self._handle = PluginHandle(self.processor, entry.settings, self._context)
        self._tables = CurrentTables(entry.name, self._context.cluster)
        self._rewrites = Rewrites() if self.processor.rewrites_tables else None
        self._results = CurrentResults(entry.name)
        self._state: SavedState | None = None
        """None until an instance has run, and again after it fails."""
        self._retry_at = float("-inf")

    def all_tables(self) -> list[Table]:
        """Return every current table after this processor, those of earlier ones included."""
        earlier = self._earlier_tables()
        return self._rewrites.over(earlier) if self._rewrites else earlier + self._tables.all()

    def all_results(self) -> list[Result]:
        """Likewise."""
        return [it for runner in (*self._earlier, self) for it in runner._results.by_key.values()]

    def whole_state(self) -> StateChanges:
        return self._state.whole() if self._state else {}

    def run(self, changes: Changes) -> Output:
        """Run the processor if it is due, and add its tables and results to `changes`."""
        inputs = self.processor.inputs
        changed, gone = changes.snapshots.changed.only(inputs), changes.snapshots.gone.only(inputs)
        facts = [fact for fact in changes.facts if isinstance(fact, inputs)]
        tables, results = changes.tables, changes.results
        cleared = [it.origin for it in changed.of(Snapshot) + changes.snapshots.gone.of(Snapshot)]
        outdated = self._results.outdated(cleared, changes.facts)
        if self._state is None:
            if changes.uptime < self._retry_at or self._handle.stuck:
                return self._withdraw_all(changes, facts)
            changed, gone = ByType(self._store.latest(Snapshot)).only(inputs), ByType()
            tables = self._earlier_tables() if Table in inputs else []
            results = self.all_results()
        tables = tables if Table in inputs else []
        results = [result for result in results if isinstance(result, inputs)]
        if self._state and not (changed or gone or facts or tables or results):
            self._merge(changes, cleared, outdated, Output())
            return Output()

        state = self._state or SavedState(self._load_state, self._context)
        tick = Tick(
            now=changes.now,
            uptime=changes.uptime,
            state=state,
            latest=self._store.latest,
            tables=tables,
            _changed=changed,
            _gone=gone,
            _facts=facts,
            _results=results,
            _find_result=self._find_result,
            _is_known=changes.is_known,
        )
        started = time.monotonic()
        try:
            output = self._handle.call(partial(_process, tick, state), self._timeout)
            self._merge(changes, cleared, outdated, output)
        except Exception as error:
            pause = max(_RETRY_SECONDS, _RETRY_AFTER_DURATIONS * (time.monotonic() - started))
            self._state, self._retry_at = None, changes.uptime + pause
            self._handle.discard()
            self._monitor.report("processor", self._context, error)
            return self._withdraw_all(changes, facts)
        if self._state is None:
            self._monitor.report("processor", self._context, None)
        self._state = state
        return output

    def close(self) -> None:
        self._handle.close()

    def _earlier_tables(self) -> list[Table]:
        return self._earlier[-1].all_tables() if self._earlier else []

    def _find_result(self, key: Hashable) -> Result | None:
        return next(filter(None, (it._results.by_key.get(key) for it in self._earlier)), None)

    def _merge(
        self, changes: Changes, cleared: list[Origin], outdated: list[Result], output: Output
    ) -> None:
        if self._rewrites:
            changes.tables = self._rewrites.update(changes.tables, output.tables)
        else:
            changes.tables = changes.tables + self._tables.update(cleared, output.tables)
        changes.results = changes.results + self._results.update(outdated, output.results)

    def _withdraw_all(self, changes: Changes, missed: list[Fact]) -> Output:
        """Withdraw a failed processor's output. The tables that it had rewritten come back."""
        if missed:
            self._context.dropped("processor_failed", len(missed))
        if self._rewrites:
            changes.tables = changes.tables + self._rewrites.withdraw(self._earlier_tables())
        self._merge(changes, self._tables.origins(), list(self._results.by_key.values()), Output())
        return Output()


def _process(tick: Tick, state: SavedState, processor: Processor) -> Output:
    output = Output()
    for item in processor.process(tick):
        if isinstance(item, Table):
            output.tables.append(item)
        elif isinstance(item, Result):
            output.results.append(item)
        elif isinstance(item, Fact):
            output.facts.append(item)
        else:
            raise PluginError(f"a {type(item).__name__} is not a Table, a Fact or a Result")
    output.state = state.take_changes()
    return output
