"""The two messages between an agent and a hub. See tests/data/formats/README.md."""

import zlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from jobbus.transport.codec import WIRE_VERSION

_COMPRESS_FROM_BYTES = 16 << 10
_SHORTEST_ENVELOPE_BYTES = 64


class Refusal(Exception):  # noqa: N818 - the hub's answer, not its error
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class RetryableRefusal(Refusal):
    """The hub could take the event with other settings, so the agent keeps it."""


class _Numbered(Struct):
    """What every version of a delivery starts with."""

    version: int
    number: int = 0


class Delivery(_Numbered, kw_only=True):
    cluster: str
    node: str
    boot_id: str
    body: bytes
    """A MessagePack list of envelopes."""
    compression: str = ""


class Receipt(Struct, omit_defaults=True):
    version: int
    number: int
    max_bytes: int = 0
    """The largest body that the hub takes from this agent, before compression."""
    refused: str = ""
    """Why not all was taken, as a word. The agent tries again later."""
    message: str = ""
    """For the agent's log. Without `refused`, it tells of single events that were turned away."""


_decode_numbered = msgspec.msgpack.Decoder(_Numbered).decode
_decode_delivery = msgspec.msgpack.Decoder(Delivery).decode


@cache
def _body_decoder(max_bytes: int) -> Callable[[bytes], list[Raw]]:
    """An element of a single byte would take fifty of memory."""
    most = Meta(max_length=max_bytes // _SHORTEST_ENVELOPE_BYTES)
    return msgspec.msgpack.Decoder(Annotated[list[Raw], most]).decode


def pack(number: int, cluster: str, node: str, boot_id: str, envelopes: Sequence[bytes]) -> bytes:
    body = msgspec.msgpack.encode(list(map(Raw, envelopes)))
    large = len(body) >= _COMPRESS_FROM_BYTES
    delivery = Delivery(
        WIRE_VERSION,
        number,
        cluster=cluster,
        node=node,
        boot_id=boot_id,
        body=zlib.compress(body, 1) if large else body,
        compression="zlib" if large else "",
    )
    return msgspec.msgpack.encode(delivery)


def number_of(frame: bytes) -> int:
    """Find the number to answer with, even in a frame that is refused."""
    try:
        return _decode_numbered(frame).number
    except (ValueError, RecursionError):
        return 0


def unpack(frame: bytes, max_bytes: int) -> tuple[Delivery, list[Raw]]:
    try:
        if (version := _decode_numbered(frame).version) > WIRE_VERSION:
            raise Refusal(
                "newer_version",
                f"the agent has wire format {version}, the hub {WIRE_VERSION}: upgrade the hub",
            )
        delivery = _decode_delivery(frame)
        body = delivery.body
        if delivery.compression == "zlib":
            body = zlib.decompressobj().decompress(body, max_bytes + 1)
        elif delivery.compression:
            raise ValueError("its compression is unknown")
        if len(body) > max_bytes:
            raise Refusal("oversize", f"a message is over the hub's limit of {max_bytes >> 20} MiB")
        return delivery, _body_decoder(max_bytes)(body)
    except (ValueError, RecursionError, zlib.error) as error:
        raise Refusal("garbage", f"a frame is not a jobbus message: {error}") from None
