"""The latest snapshot of everything, and its expiry."""

from collections import defaultdict
from typing import Any, NamedTuple

from jobbus.model import Envelope, Snapshot
from jobbus.plugin.context import SnapshotT
from jobbus.plugin.tick import ByType


class SnapshotChanges(NamedTuple):
    changed: ByType
    gone: ByType


class SnapshotStore:
    """Keeps the latest snapshot of each key until its TTL expires. Any thread may call `latest`."""

    def __init__(self) -> None:
        self._live: dict[str, Envelope[Snapshot]] = {}
        self._by_type: defaultdict[type[Snapshot], dict[str, Envelope[Any]]] = defaultdict(dict)
        self._expiry: dict[str, float] = {}
        self._changed: dict[str, Envelope[Snapshot]] = {}
        self._gone: dict[str, Envelope[Snapshot]] = {}

    def put(self, envelope: Envelope[Snapshot], uptime: float) -> None:
        key, kind = envelope.key, type(envelope.event)
        if (before := self._live.get(key)) and type(before.event) is not kind:
            del self._by_type[type(before.event)][key]
        self._live[key] = self._changed[key] = self._by_type[kind][key] = envelope
        self._expiry[key] = uptime + envelope.ttl
        self._gone.pop(key, None)

    def withdraw(self, withdrawal: Envelope[Any]) -> None:
        """Remove a snapshot, unless another publisher has taken its key over."""
        live = self._live.get(withdrawal.key)
        if live and (live.node, live.source) == (withdrawal.node, withdrawal.source):
            self._remove(withdrawal.key)

    def latest(self, kind: type[SnapshotT]) -> list[Envelope[SnapshotT]]:
        fitting = [live for its, live in list(self._by_type.items()) if issubclass(its, kind)]
        return [envelope for live in fitting for envelope in list(live.values())]

    def with_arrival(self) -> list[tuple[float, Envelope[Snapshot]]]:
        return [(self._expiry[key] - each.ttl, each) for key, each in self._live.items()]

    def take_changes(self, uptime: float) -> SnapshotChanges:
        # However short its ttl, a snapshot is shown once.
        if min(self._expiry.values(), default=uptime) < uptime:
            for key in [key for key, expiry in self._expiry.items() if expiry < uptime]:
                if key not in self._changed:
                    self._remove(key)
        changes = SnapshotChanges(ByType(self._changed.values()), ByType(self._gone.values()))
        self._changed, self._gone = {}, {}
        return changes

    def _remove(self, key: str) -> None:
        gone = self._gone[key] = self._live.pop(key)
        del self._by_type[type(gone.event)][key]
        del self._expiry[key]
        self._changed.pop(key, None)
