"""What a processor is handed each time that it runs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from jobbus.model import Envelope, Fact, Table
from jobbus.plugin.context import ReadLatest, SnapshotT
from jobbus.plugin.state import State

FactT = TypeVar("FactT", bound=Fact)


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


class Tick:
    def __init__(
        self,
        *,
        now: float,
        state: State,
        latest: ReadLatest,
        changed: ByType,
        gone: ByType,
        facts: Sequence[Fact],
        tables: Sequence[Table],
        all_tables: Callable[[], list[Table]],
        is_known: Callable[[str], bool],
    ) -> None:
        self.now = now
        self.state = state
        self.latest = latest
        """Every live snapshot of one type."""
        self.tables = tables
        """Earlier processors' tables that have changed. An empty one has been withdrawn."""
        self.all_tables = all_tables
        """Every table of theirs that stands. It is slow, so keep it for rare occasions."""
        self._changed = changed
        self._gone = gone
        self._facts = facts
        self._is_known = is_known

    def changed(self, kind: type[SnapshotT]) -> list[Envelope[SnapshotT]]:
        """Return the snapshots that are new since the processor last ran."""
        return self._changed.of(kind)

    def gone(self, kind: type[SnapshotT]) -> list[Envelope[SnapshotT]]:
        """Return the snapshots that have expired or been withdrawn since it last ran."""
        return self._gone.of(kind)

    def facts(self, kind: type[FactT]) -> list[FactT]:
        """Return new facts from collectors and earlier processors. Each is shown once."""
        return [fact for fact in self._facts if isinstance(fact, kind)]

    def unseen(self, facts: Iterable[FactT]) -> list[FactT]:
        """Keep those of the processor's own `facts` that are new, so that it counts each once."""
        distinct = {fact.id: fact for fact in facts}
        return [fact for fact in distinct.values() if not self._is_known(fact.id)]
