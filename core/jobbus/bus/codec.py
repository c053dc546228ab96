"""Events into envelopes, and envelopes to and from MessagePack."""

import itertools
import time
import uuid
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec

from jobbus.model import Envelope, Event, Fact, Snapshot
from jobbus.plugin import PluginError

WIRE_VERSION = 1


class Withdrawal(Event, frozen=True):
    """Takes back the snapshot with the envelope's key, ahead of its expiry."""

    kind: ClassVar[str] = "withdrawal"


class Stamper:
    """Puts the events of one run of one daemon into envelopes."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._boot_id = uuid.uuid4().hex
        self._sequence = itertools.count(1)

    def stamp(
        self, event: Event, cluster: str, source: str, ttl: float = 0.0, key: str = ""
    ) -> Envelope[Any]:
        if isinstance(event, Fact):
            cluster, key = event.cluster, event.id
        elif isinstance(event, Snapshot):
            key = event.key(cluster, self._node, source)
        elif not isinstance(event, Withdrawal):
            raise PluginError(f"a {type(event).__name__} is neither a Snapshot nor a Fact")
        return Envelope(
            version=WIRE_VERSION,
            kind=event.kind,
            key=key,
            cluster=cluster,
            node=self._node,
            source=source,
            boot_id=self._boot_id,
            sequence=next(self._sequence),
            time=time.time(),
            ttl=ttl,
            event=event,
        )


class Codec:
    def __init__(self, events: Mapping[str, type[Event]]) -> None:
        self._events = {**events, Withdrawal.kind: Withdrawal}
        self._envelopes = msgspec.msgpack.Decoder(Envelope[msgspec.Raw])

    def encode(self, envelope: Envelope[Event]) -> bytes:
        event_type = type(envelope.event)
        if self._events.get(envelope.kind) is not event_type:
            raise PluginError(f"{event_type.__name__} must be registered in `register_events`")
        return msgspec.msgpack.encode(envelope)

    def decode(self, frame: bytes) -> Envelope[Any]:
        """Raise ValueError for a frame that is malformed or of an unknown type."""
        envelope = self._envelopes.decode(frame)
        if envelope.kind not in self._events:
            raise ValueError(f"no installed plugin knows the event type {envelope.kind!r}")
        event = msgspec.msgpack.decode(envelope.event, type=self._events[envelope.kind])
        return msgspec.structs.replace(envelope, event=event)
