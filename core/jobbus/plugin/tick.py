"""What a processor is handed each time that it runs."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar, cast

from jobbus.model import (
    Envelope,
    Fact,
    JobIndex,
    JobKey,
    JobProgress,
    JobUsage,
    Queue,
    Result,
    Table,
)
from jobbus.plugin.context import ReadLatest, SnapshotT
from jobbus.plugin.state import State

FactT = TypeVar("FactT", bound=Fact)
ResultT = TypeVar("ResultT", bound=Result)


class ByType:
    """Snapshots, sorted once so that each processor need not look at them all."""

    def __init__(self, envelopes: Iterable[Envelope[Any]] = ()) -> None:
        self._groups: dict[type, list[Envelope[Any]]] = {}
        for envelope in envelopes:
            self._groups.setdefault(type(envelope.event), []).append(envelope)

    def __bool__(self) -> bool:
        return bool(self._groups)

    def only(self, kinds: tuple[type, ...]) -> "ByType":
        narrowed = ByType()
        narrowed._groups = {k: v for k, v in self._groups.items() if issubclass(k, kinds)}
        return narrowed

    def of(self, wanted: type) -> list[Envelope[Any]]:
        found = []
        for kind, envelopes in self._groups.items():
            if issubclass(kind, wanted):
                found += envelopes
        return found


@dataclass(frozen=True, kw_only=True)
class Tick:
    """What has changed since a processor last ran, and ways to look up the rest."""

    now: float
    """Use it in place of the clock. In a replay it is the recording's time."""
    uptime: float
    """A clock that never steps. It means nothing after a restart."""
    state: State
    """The processor's saved state."""
    latest: ReadLatest
    """`latest(kind)` returns every live snapshot of one type, each in its `Envelope`."""
    tables: Sequence[Table]
    """Earlier processors' tables that have changed. An empty one has been withdrawn."""
    _changed: ByType
    _gone: ByType
    _facts: Sequence[Fact]
    _results: Sequence[Result]
    _find_result: Callable[[Hashable], Result | None]
    _is_known: Callable[[str], bool]

    @cached_property
    def jobs(self) -> JobIndex:
        """The jobs of every live queue."""
        return JobIndex(self.latest(Queue))

    def changed(self, kind: type[SnapshotT]) -> list[Envelope[SnapshotT]]:
        """Return the snapshots that are new since the processor last ran."""
        return self._changed.of(kind)

    def gone(self, kind: type[SnapshotT]) -> list[Envelope[SnapshotT]]:
        """Return the snapshots that have expired or been withdrawn since it last ran."""
        return self._gone.of(kind)

    def facts(self, kind: type[FactT]) -> list[FactT]:
        """Return new facts from collectors and earlier processors. Each is shown once."""
        return [fact for fact in self._facts if isinstance(fact, kind)]

    def results(self, kind: type[ResultT]) -> list[ResultT]:
        """Return earlier processors' results that have changed. An empty one has been withdrawn."""
        return [result for result in self._results if isinstance(result, kind)]

    def usage(self, job: JobKey) -> JobUsage | None:
        """Return what a job uses now. The processor's `order` must be above 300."""
        return cast(JobUsage | None, self._find_result(JobUsage(job=job).key))

    def progress(self, job: JobKey) -> JobProgress | None:
        """Return how far a job has got. The processor's `order` must be above 350."""
        return cast(JobProgress | None, self._find_result(JobProgress(job=job).key))

    def unseen(self, facts: Iterable[FactT]) -> list[FactT]:
        """Keep those of the processor's own `facts` that are new, so that it counts each once."""
        distinct = {fact.id: fact for fact in facts}
        return [fact for fact in distinct.values() if not self._is_known(fact.id)]
