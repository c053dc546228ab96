"""What a processor is handed each time that it runs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from jobbus.model import Envelope, Fact, Snapshot, Table
from jobbus.plugin.context import ReadLatest, SnapshotT
from jobbus.plugin.state import State

FactT = TypeVar("FactT", bound=Fact)


class Tick:
    def __init__(
        self,
        *,
        now: float,
        state: State,
        latest: ReadLatest,
        changed: Sequence[Envelope[Snapshot]],
        gone: Sequence[Envelope[Snapshot]],
        facts: Sequence[Fact],
        tables: Sequence[Table],
        is_known: Callable[[str], bool],
    ) -> None:
        self.now = now
        self.state = state
        self.latest = latest
        """Every live snapshot of one type."""
        self.tables = tables
        """Earlier processors' tables that have changed. An empty one has been withdrawn."""
        self._changed = changed
        self._gone = gone
        self._facts = facts
        self._is_known = is_known

    def changed(self, kind: type[SnapshotT]) -> list[Envelope[SnapshotT]]:
        """Return the snapshots that are new since the processor last ran."""
        return _holding(kind, self._changed)

    def gone(self, kind: type[SnapshotT]) -> list[Envelope[SnapshotT]]:
        """Return the snapshots that have expired or been withdrawn since it last ran."""
        return _holding(kind, self._gone)

    def facts(self, kind: type[FactT]) -> list[FactT]:
        """Return new facts from collectors and earlier processors. Each is shown once."""
        return [fact for fact in self._facts if isinstance(fact, kind)]

    def unseen(self, facts: Iterable[FactT]) -> list[FactT]:
        """Keep those of the processor's own `facts` that are new, so that it counts each once."""
        distinct = {fact.id: fact for fact in facts}
        return [fact for fact in distinct.values() if not self._is_known(fact.id)]


def _holding(
    kind: type[SnapshotT], envelopes: Sequence[Envelope[Any]]
) -> list[Envelope[SnapshotT]]:
    return [envelope for envelope in envelopes if isinstance(envelope.event, kind)]
