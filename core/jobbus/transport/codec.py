"""Events into envelopes, and envelopes to and from MessagePack."""

import itertools
import time
import uuid
from collections.abc import Callable, Mapping
from functools import cache
from itertools import chain
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from jobbus.model import Envelope, Event, Fact, ForeignFact, ForeignSnapshot, Snapshot
from jobbus.plugin import PluginError

WIRE_VERSION = 1

_MAX_FOREIGN_DEPTH = 32
_LONGEST_TTL = 1e8
_LATEST_TIME = 1e11


class NewerFormatError(ValueError):
    """A later release could read it."""


class Withdrawal(Event, frozen=True):
    """Takes back the snapshot with the envelope's key, ahead of its expiry."""

    kind: ClassVar[str] = "withdrawal"


class EnvelopeFactory:
    """Puts the events of one run of one daemon into envelopes."""

    def __init__(self, node: str) -> None:
        self._node = node
        self.boot_id = uuid.uuid4().hex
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
            boot_id=self.boot_id,
            sequence=next(self._sequence),
            time=time.time(),
            ttl=ttl,
            event=event,
        )


class Codec:
    """Encodes and decodes envelopes, of the event types that are registered."""

    def __init__(self, events: Mapping[str, type[Event]]) -> None:
        self._events: dict[str, type[Event]] = {**events, Withdrawal.kind: Withdrawal}
        self._envelopes = msgspec.msgpack.Decoder(Envelope[msgspec.Raw])

    def encode(self, envelope: Envelope[Event]) -> bytes:
        event_type = type(envelope.event)
        if isinstance(envelope.event, ForeignSnapshot | ForeignFact):
            return msgspec.msgpack.encode(replace(envelope, event=envelope.event.fields))
        if self._events.get(envelope.kind) is not event_type:
            raise PluginError(f"{event_type.__name__} must be registered in `register_events`")
        return msgspec.msgpack.encode(envelope)

    def kinds_of(self, base: type[Event]) -> frozenset[str]:
        return frozenset(kind for kind, event in self._events.items() if issubclass(event, base))

    def peek(self, frame: bytes | msgspec.Raw) -> Envelope[msgspec.Raw]:
        """Decode all but the event."""
        return self._envelopes.decode(frame)

    def decode(self, frame: bytes | msgspec.Raw, relayed: bool = False) -> Envelope[Any]:
        """Raise ValueError for a frame that is malformed."""
        try:
            envelope = self.peek(frame)
            if envelope.version > WIRE_VERSION:
                raise NewerFormatError(f"it has format {envelope.version}: upgrade jobbus")
            if not (0 <= envelope.ttl <= _LONGEST_TTL and 0 <= envelope.time <= _LATEST_TIME):
                raise ValueError("its time or its ttl is out of range")
            event_type = self._events.get(envelope.kind)
            event = _decoder(event_type)(envelope.event) if event_type else _foreign(envelope)
        except (RecursionError, TypeError, OverflowError) as error:
            raise ValueError(str(error)) from None
        return replace(envelope, event=event, relayed=relayed or envelope.relayed)


@cache
def _decoder(event_type: type[Event]) -> Callable[[msgspec.Raw], Event]:
    return msgspec.msgpack.Decoder(event_type).decode


def _check_depth(level: list[Any]) -> None:
    """What could only just be decoded could not be encoded again."""
    for _ in range(_MAX_FOREIGN_DEPTH):
        containers = [it for it in level if isinstance(it, dict | list | tuple)]
        level = [
            *chain(*containers),
            *chain(*(it.values() for it in containers if isinstance(it, dict))),
        ]
    if level:
        raise ValueError(f"it is nested more than {_MAX_FOREIGN_DEPTH} deep")


def _foreign(envelope: Envelope[msgspec.Raw]) -> Event:
    fields = msgspec.msgpack.decode(envelope.event, type=dict[str, Any])
    _check_depth([fields])
    if envelope.ttl:
        return ForeignSnapshot(fields)
    time = msgspec.convert(fields.get("time"), float)
    return ForeignFact(id=envelope.key, cluster=envelope.cluster, time=time, fields=fields)
