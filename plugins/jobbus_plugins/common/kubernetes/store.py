"""The objects of one kind that a watch keeps up to date."""

import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

import msgspec
from msgspec import Raw

from jobbus.plugin import Context
from jobbus_plugins.common.kubernetes.schema import Identified, Identity


class _HasMetadata(Protocol):
    @property
    def metadata(self) -> Identity: ...


RecordT = TypeVar("RecordT", bound=_HasMetadata)
KeptT = TypeVar("KeptT")


class Objects(Generic[RecordT, KeptT]):
    """A watch's cache of objects of one kind.

    `keep` turns each into what is stored. It is also given what was stored for that object before.
    """

    def __init__(
        self,
        context: Context,
        shape: type[RecordT],
        keep: Callable[[RecordT, KeptT | None], KeptT],
        on_delete: Callable[[KeptT], None] = lambda kept: None,
    ) -> None:
        self._context, self._shape, self._keep, self._on_delete = context, shape, keep, on_delete
        self._lock = threading.Lock()
        self._kept: dict[str, KeptT] = {}
        self.unreadable: dict[str, str] = {}
        """Their uids, by key."""

    def put(self, raw: Raw, deleted: bool = False) -> str:
        try:
            record = msgspec.json.decode(raw, type=self._shape)
            identity = record.metadata
        except msgspec.ValidationError as error:
            identity, record = msgspec.json.decode(raw, type=Identified).metadata, None
            kind = self._shape.__name__.lower()
            self._context.log.warning("cannot read the %s %r: %s", kind, identity.key, error)
            self._context.dropped(f"unreadable_{kind}")
        with self._lock:
            before = self._kept.pop(key := identity.key, None)
            self.unreadable.pop(key, None)
            if record is None:
                self.unreadable |= {} if deleted else {key: identity.uid}
            elif deleted:
                self._on_delete(self._keep(record, before))
            else:
                self._kept[key] = self._keep(record, before)
        return key

    def keep_only(self, namespace: str, keys: set[str]) -> None:
        with self._lock:
            for its in (self._kept, self.unreadable):
                for key in its.keys() - keys:
                    if not namespace or key.startswith(f"{namespace}/"):
                        del its[key]

    def all(self) -> list[KeptT]:
        """In the order of their keys."""
        with self._lock:
            return [self._kept[key] for key in sorted(self._kept)]
