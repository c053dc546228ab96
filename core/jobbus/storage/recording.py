"""The format of a recording: a line of text, then one gzip stream of length-prefixed records."""

import logging
import re
import struct
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from jobbus.plugin import PluginError
from jobbus.plugin.recording import FIRST_LINE, FORMAT_VERSION

log = logging.getLogger("jobbus.replay")

MAX_RECORD_BYTES = 1 << 30
_READ_BYTES = 1 << 16
_INFLATE_BYTES = 1 << 20
_LENGTH = struct.Struct(">I")
_ANY_FIRST_LINE = re.compile(rb"jobbus recording (\d{1,6})\n")

_Seconds = Annotated[float, Meta(ge=-1e11, le=1e11)]
"""Damage is not found out until the checksum at the end, and must not reach a clock."""


class Opening(Struct, tag="opening", kw_only=True):
    """A file's first record."""

    time: _Seconds
    cluster: str
    node: str
    boot_id: str
    tick: int
    """How many ticks that daemon had run. Where files do not follow on, this leaves a gap."""
    processors: dict[str, Any]
    """That section of its configuration."""
    hide: tuple[str, ...] = ()
    """Likewise."""


class Checkpoint(Struct, tag="checkpoint", kw_only=True):
    """The second: all that it takes to go on from here."""

    uptime: _Seconds
    state: list[tuple[str, str, str, bytes]]
    """Processor, mapping, key and value."""
    snapshots: list[tuple[_Seconds, Raw]]
    """The live envelopes, each with the uptime at which it came."""


class TickRecord(Struct, tag="tick", omit_defaults=True):
    """One run of the processors, with the envelopes that came before it and when."""

    time: _Seconds
    uptime: _Seconds
    inputs: list[tuple[_Seconds, Raw]] = []


Record = Opening | Checkpoint | TickRecord

_decode = msgspec.msgpack.Decoder(Record).decode


class RecordingError(PluginError):
    """A file is no recording that this release can read."""


class DamageError(RecordingError):
    """The other files of its folder may still be whole."""


def encode_record(record: Record) -> bytes:
    encoded = msgspec.msgpack.encode(record)
    return _LENGTH.pack(len(encoded)) + encoded


def read_records(
    path: Path, on_read: Callable[[int], None] = lambda size: None
) -> Generator[Record, None, None]:
    """Yield records up to the end, or to where the file is cut off. Damage raises DamageError."""
    buffer = bytearray()
    try:
        for block in _inflated(path, on_read):
            buffer += block
            while len(buffer) >= _LENGTH.size:
                end = _LENGTH.size + _LENGTH.unpack_from(buffer)[0]
                if end > MAX_RECORD_BYTES:
                    raise ValueError(f"a record is over the limit of {MAX_RECORD_BYTES >> 20} MiB")
                if len(buffer) < end:
                    break
                record = _decode(bytes(buffer[_LENGTH.size : end]))
                del buffer[:end]
                yield record
    except EOFError:
        log.warning("%s is cut off, or still being written; read up to there", path)
    except (ValueError, RecursionError, zlib.error) as error:
        raise DamageError(f"{path} is damaged: {error}") from None


def _inflated(path: Path, on_read: Callable[[int], None]) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            line = file.readline(len(FIRST_LINE) + 8)
            on_read(len(line))
            _check_first_line(path, line)
            stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
            while not stream.eof:
                if not (packed := stream.unconsumed_tail):
                    on_read(len(packed := file.read(_READ_BYTES)))
                if not (block := stream.decompress(packed, _INFLATE_BYTES)) and not packed:
                    raise EOFError
                yield block
    except OSError as error:
        raise RecordingError(f"cannot read {path}: {error.strerror}") from None


def _check_first_line(path: Path, line: bytes) -> None:
    match = _ANY_FIRST_LINE.fullmatch(line)
    if not match and FIRST_LINE.startswith(line):
        raise EOFError
    if not match:
        raise DamageError(f"{path} is not a jobbus recording")
    if int(match[1]) > FORMAT_VERSION:
        raise RecordingError(
            f"{path} has format {int(match[1])}, and this jobbus reads up to {FORMAT_VERSION}: "
            "upgrade jobbus"
        )
