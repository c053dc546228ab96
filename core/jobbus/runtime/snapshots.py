"""The latest snapshot of everything, and its expiry."""

from dataclasses import dataclass
from typing import Any

from jobbus.model import Envelope, Snapshot
from jobbus.plugin.context import SnapshotT


@dataclass(frozen=True)
class SnapshotChanges:
    changed: list[Envelope[Snapshot]]
    gone: list[Envelope[Snapshot]]


class SnapshotStore:
    """Written by the pipeline's thread; `latest` may be called from any."""

    def __init__(self) -> None:
        self._live: dict[str, Envelope[Snapshot]] = {}
        self._by_type: dict[type[Snapshot], dict[str, Envelope[Any]]] = {}
        self._expiry: dict[str, float] = {}
        self._changed: dict[str, Envelope[Snapshot]] = {}
        self._gone: dict[str, Envelope[Snapshot]] = {}

    def put(self, envelope: Envelope[Snapshot], uptime: float) -> None:
        self._live[envelope.key] = self._changed[envelope.key] = envelope
        self._by_type.setdefault(type(envelope.event), {})[envelope.key] = envelope
        self._expiry[envelope.key] = uptime + envelope.ttl
        self._gone.pop(envelope.key, None)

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
        overdue = [key for key, expiry in self._expiry.items() if expiry < uptime]
        for key in overdue:
            if key not in self._changed:
                self._remove(key)
        changes = SnapshotChanges(list(self._changed.values()), list(self._gone.values()))
        self._changed, self._gone = {}, {}
        return changes

    def _remove(self, key: str) -> None:
        gone = self._gone[key] = self._live.pop(key)
        del self._by_type[type(gone.event)][key]
        del self._expiry[key]
        self._changed.pop(key, None)
