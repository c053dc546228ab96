"""The two classes of event, and the envelope that they travel in."""

import re
from typing import Any, ClassVar, Generic, TypeVar
from urllib.parse import quote

from msgspec import Struct

EventT_co = TypeVar("EventT_co", covariant=True)

_NEEDS_NO_QUOTING = re.compile(r"[\w.~+\[\],:-]*", re.ASCII)


def make_key(*parts: object) -> str:
    """Join `parts` so that different parts never give the same text."""
    texts = list(map(str, parts))
    if not _NEEDS_NO_QUOTING.fullmatch("".join(texts)):
        texts = [quote(it, safe="+[],:") for it in texts]
    return "/".join(texts)


class Event(Struct, frozen=True, omit_defaults=True):
    """Anything that travels on the bus. Subclass `Snapshot` or `Fact`."""

    kind: ClassVar[str]
    """The type's name on the wire and in logs."""
    internal: ClassVar[bool] = False
    """Whether only a sink that names its very class gets it. It is no part of the API."""


class Snapshot(Event, frozen=True):
    """All that one source knows now. It replaces its predecessor whole, and expires."""

    def key(self, cluster: str, node: str, source: str) -> str:
        """Say what this is a snapshot of: the latest one with a given key wins."""
        return make_key(self.kind, cluster, node, source)


class SchedulerSnapshot(Snapshot, frozen=True, kw_only=True):
    """A scheduler's view. It keeps its identity when another host takes over the polling."""

    scheduler: str
    """A short name in lower case, which becomes the label `scheduler`."""
    private: bool = False
    """The scheduler would not show this to every user, so neither does jobbus."""

    def key(self, cluster: str, node: str, source: str) -> str:
        return make_key(self.kind, cluster, self.scheduler)


class Fact(Event, frozen=True, kw_only=True):
    """Something that happened once. Facts with equal ids are the same fact."""

    id: str
    cluster: str
    time: float


class ForeignSnapshot(Snapshot, frozen=True):
    """A snapshot of a type that no installed plugin knows. The envelope has its `kind`."""

    fields: dict[str, Any]


class ForeignFact(Fact, frozen=True, kw_only=True):
    """A fact of a type that no installed plugin knows."""

    fields: dict[str, Any]


class Origin(Struct, frozen=True, order=True, array_like=True, cache_hash=True, gc=False):
    """What a table was made from: a snapshot, or anything that a processor names."""

    cluster: str = ""
    key: str = ""


class Envelope(Struct, Generic[EventT_co], frozen=True, kw_only=True):
    """An event, with who published it and when."""

    version: int
    kind: str
    key: str
    """A snapshot's key, or a fact's id."""
    cluster: str
    node: str
    source: str
    """The publishing plugin's name in the configuration."""
    boot_id: str
    sequence: int
    time: float
    ttl: float
    """Seconds until a snapshot expires, counted from its receipt."""
    event: EventT_co
    relayed: bool = False
    """It came from another host, and goes no further."""

    @property
    def origin(self) -> Origin:
        """Give this to a table, and it leaves when the snapshot is replaced or expires."""
        return Origin(self.cluster, self.key)
