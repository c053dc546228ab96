"""One processor in the pipeline: its inputs, its tables, and its recovery from failure."""

import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from msgspec import Struct

from jobbus.model import Fact, Family, Origin, Snapshot, Table
from jobbus.plugin import PluginError, Processor, ProcessorSettings, Tick
from jobbus.plugin.deadline_thread import describe
from jobbus.plugin.tick import ByType
from jobbus.runtime.monitor import Monitor
from jobbus.runtime.runners.current_tables import CurrentTables, Rewrites
from jobbus.runtime.runners.handle import PluginHandle
from jobbus.runtime.snapshots import SnapshotChanges, SnapshotStore
from jobbus.storage.journal import Journal, StateChanges
from jobbus.storage.saved_state import SavedState

_RETRY_SECONDS = 5.0
_RETRY_AFTER_DURATIONS = 10
"""So that a processor that keeps timing out holds the pipeline up for a tenth of the time."""


class ProcessorInput(Struct, frozen=True):
    now: float
    uptime: float
    snapshots: SnapshotChanges
    facts: list[Fact]
    tables: list[Table]
    all_tables: Callable[[], list[Table]]
    is_known: Callable[[str], bool]


class ProcessorOutput(Struct):
    tables: list[Table] = []
    facts: list[Fact] = []
    state: StateChanges = {}


class ProcessorRunner:
    def __init__(
        self,
        name: str,
        processor: type[Processor],
        settings: ProcessorSettings,
        monitor: Monitor,
        store: SnapshotStore,
        journal: Journal,
        inline: bool,
    ) -> None:
        self.name = name
        self._processor, self._settings = processor, settings
        self._inputs = processor.inputs
        self._timeout = settings.timeout
        self._monitor = monitor
        self._store = store
        self._load_state = partial(journal.load, name)
        self._context = monitor.context("processor", name)
        self._handle = PluginHandle(processor, settings, self._context, inline)
        self._tables = CurrentTables(name, self._context.cluster)
        self.rewrites = Rewrites() if processor.rewrites_tables else None
        self._state: SavedState | None = None
        """None until an instance has run, and again after it fails."""
        self._retry_at = float("-inf")

    def tables(self) -> list[Table]:
        """Return those that it has added. A processor that rewrites has only `rewrites`."""
        return self._tables.all()

    def whole_state(self) -> StateChanges:
        return self._state.whole() if self._state else {}

    def can_rest_before(self, later: Sequence["ProcessorRunner"]) -> bool:
        """Whether only a sink could tell that it has missed ticks."""
        own = self._processor.families
        return self._processor.memoryless and not any(runner.follows_any(own) for runner in later)

    def follows_any(self, families: Iterable[Family]) -> bool:
        try:
            return any(self._processor.follows(self._settings, family) for family in families)
        except Exception as error:
            self._context.log.warning("`follows` failed, which counts as yes: %s", describe(error))
            return True

    def rest(self) -> None:
        """Miss a tick. At its next, a new instance is shown all that is live."""
        self._state = None
        self._handle.discard()

    def run(self, given: ProcessorInput) -> ProcessorOutput:
        """Run the processor if it is due. The output has changed tables, earlier ones' too."""
        changed = given.snapshots.changed.only(self._inputs)
        gone = given.snapshots.gone.only(self._inputs)
        facts = [fact for fact in given.facts if isinstance(fact, self._inputs)]
        tables = given.tables if Table in self._inputs else []
        outdated = changed.of(Snapshot) + given.snapshots.gone.of(Snapshot)
        cleared = [envelope.origin for envelope in outdated]

        if self._state is None:
            if given.uptime < self._retry_at or self._handle.stuck:
                return self._stand_in(given, facts)
            changed = ByType(self._store.latest(Snapshot)).only(self._inputs)
            gone, cleared = ByType(), self._tables.origins()
            tables = given.all_tables() if Table in self._inputs else []
        elif not (changed or gone or facts or tables):
            return ProcessorOutput(self._with_earlier(given, cleared, []))

        state = self._state or SavedState(self._load_state, self._context)
        tick = Tick(
            now=given.now,
            state=state,
            latest=self._store.latest,
            changed=changed,
            gone=gone,
            facts=facts,
            tables=tables,
            all_tables=given.all_tables,
            is_known=given.is_known,
        )
        started = time.monotonic()
        try:
            output = self._handle.call(partial(_process, tick, state), self._timeout)
            output.tables = self._with_earlier(given, cleared, output.tables)
        except Exception as error:
            pause = max(_RETRY_SECONDS, _RETRY_AFTER_DURATIONS * (time.monotonic() - started))
            self._state, self._retry_at = None, given.uptime + pause
            self._handle.discard()
            self._monitor.report("processor", self._context, error)
            return self._stand_in(given, facts)
        if self._state is None:
            self._monitor.report("processor", self._context, None)
        self._state = state
        return output

    def close(self) -> None:
        self._handle.close()

    def _with_earlier(
        self, given: ProcessorInput, cleared: list[Origin], own: list[Table]
    ) -> list[Table]:
        if self.rewrites:
            return self.rewrites.update(given.tables, own)
        return given.tables + self._tables.update(cleared, own)

    def _stand_in(self, given: ProcessorInput, missed: list[Fact]) -> ProcessorOutput:
        """Withdraw a failed processor's tables. Those that it had rewritten come back."""
        if missed:
            self._context.dropped("processor_failed", len(missed))
        if self.rewrites:
            return ProcessorOutput(given.tables + self.rewrites.withdraw(given.all_tables()))
        return ProcessorOutput(given.tables + self._tables.update(self._tables.origins(), []))


def _process(tick: Tick, state: SavedState, processor: Processor) -> ProcessorOutput:
    output = ProcessorOutput()
    for result in processor.process(tick):
        if isinstance(result, Table):
            output.tables.append(result)
        elif isinstance(result, Fact):
            output.facts.append(result)
        else:
            raise PluginError(f"a {type(result).__name__} is neither a Table nor a Fact")
    if processor.memoryless:
        _require_declared(output.tables, processor.families)
    output.state = state.take_changes()
    return output


def _require_declared(tables: list[Table], families: Iterable[Family]) -> None:
    """Later processors are asked only about these, before a replay lets it rest."""
    if undeclared := {table.family for table in tables}.difference(families):
        names = ", ".join(sorted(family.name for family in undeclared))
        raise PluginError(f"it is memoryless, so its `families` must hold {names}")
