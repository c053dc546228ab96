"""The sink's section of the configuration."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from msgspec import Meta

from jobbus.model import Family
from jobbus.plugin import Address, Duration, SinkSettings, doc, matches_any

Dialect = Literal["dogstatsd", "influx", "graphite"]

_MAX_SOCKET_PATH_BYTES = 107
_UDP_PACKET_BYTES = 1432  # fits one Ethernet frame, also over IPv6
_OTHER_PACKET_BYTES = 8192  # the most that Datadog's agent reads from its Unix socket
_UDP_LINES_PER_SECOND = 20_000


@dataclass(frozen=True)
class Endpoint:
    scheme: str
    place: Address | str
    """A host and port, or a Unix socket's path."""

    @classmethod
    def parse(cls, text: str) -> Self:
        scheme, _, place = text.partition("://")
        if scheme in ("unix", "unixgram") and place:
            if len(os.fsencode(place)) > _MAX_SOCKET_PATH_BYTES:
                raise ValueError(f"a socket's path has at most {_MAX_SOCKET_PATH_BYTES} bytes")
            return cls(scheme, place)
        if scheme in ("udp", "tcp"):
            with suppress(ValueError):
                address = Address.parse(place)
                if address.port and address.host.encode("idna"):
                    return cls(scheme, address)
        raise ValueError(
            "expected udp://HOST:PORT, tcp://HOST:PORT, unix://PATH or unixgram://PATH, "
            f"got {text!r}"
        )

    @property
    def is_stream(self) -> bool:
        return self.scheme in ("tcp", "unix")

    def __str__(self) -> str:
        return f"{self.scheme}://{self.place}"


class StatsdSettings(SinkSettings, frozen=True, kw_only=True):
    address: Annotated[
        Endpoint,
        doc("`udp://HOST:PORT`, `tcp://HOST:PORT`, `unix://PATH` (stream) or `unixgram://PATH`."),
    ] = Endpoint("udp", Address("127.0.0.1", 8125))
    mode: Annotated[
        Literal["tagged", "untagged", "both"], doc("Labels go as tags, into the key, or both ways.")
    ] = "tagged"
    tags: Annotated[Dialect, doc("How tags are written.")] = "dogstatsd"
    prefix: Annotated[
        str | None,
        Meta(pattern=r"\A[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*\Z", max_length=60),
        doc("Goes before each name, with a dot, except those that an older program has fixed."),
    ] = None
    # Out of step with the usual flush of 10 s, or a server's pause would cost the same keys again.
    refresh: Annotated[Duration, doc("How often unchanged gauges are sent again.")] = Duration(8)
    max_rate: Annotated[
        Annotated[int, Meta(ge=100)] | None,
        doc(f"Lines a second. Default: {_UDP_LINES_PER_SECOND} over UDP, and otherwise no limit."),
    ] = None
    max_packet_size: Annotated[
        Annotated[int, Meta(ge=128, le=65_000)] | None,
        doc(f"In bytes. Default: {_UDP_PACKET_BYTES} over UDP, otherwise {_OTHER_PACKET_BYTES}."),
    ] = None
    max_key_length: Annotated[
        int,
        Meta(ge=64),
        doc("A longer untagged key is cut, and ends in a hash of the whole. collectd needs 127."),
    ] = 600

    @property
    def lines_per_second(self) -> float:
        usual = _UDP_LINES_PER_SECOND if self.address.scheme == "udp" else float("inf")
        return self.max_rate or usual

    @property
    def packet_bytes(self) -> int:
        usual = _UDP_PACKET_BYTES if self.address.scheme == "udp" else _OTHER_PACKET_BYTES
        return self.max_packet_size or usual

    def sends_untagged(self, family: Family) -> bool:
        """Graphite keeps a file for each key for ever, so per-job families must be asked for."""
        if self.mode == "tagged":
            return False
        if family.scope != "job" and not family.transient:
            return True
        patterns = self.include if isinstance(self.include, tuple) else self.include.names
        return matches_any(family.name, tuple(each for each in patterns if each != "*"))
