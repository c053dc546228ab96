"""Decoding a reply of any size a chunk at a time, so that memory follows the records kept."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, Literal, TypeVar

import msgspec

from jobbus.plugin import PluginError
from jobbus_plugins.collectors.slurm.schema import Problems, Reply

RecordT = TypeVar("RecordT")
ResultT = TypeVar("ResultT")
Reader = Callable[[Iterable[bytes]], ResultT]

CHUNK_BYTES = 1 << 18
MAX_RECORD_BYTES = 256 << 20
_MAX_HEAD_BYTES = 1 << 20

_FIRST_KEY = re.compile(rb'\s{0,999}+(\{\s{0,999}+"\w{1,999}+")')
_TOKEN = re.compile(rb'(?<!\\)"(?:[^"\\]++|\\.)*+"|[\[\]{},]', re.DOTALL)


class ReplyReader(Generic[RecordT]):
    """Reads `{..., "jobs": [record, ...], ...}`.

    Chunks are cut where a record's first key starts: inside a string, its quotes would be
    escaped. A chunk that does not decode is taken apart, so that a bad record costs only itself.
    """

    def __init__(
        self,
        list_name: Literal["jobs", "nodes", "shares"],
        record_type: type[RecordT],
        on_malformed: Callable[[str, Exception], None],
        chunk_bytes: int = CHUNK_BYTES,
    ) -> None:
        self._list_name = list_name
        self._opening = re.compile(rb'"%s"\s*:\s*\[' % list_name.encode())
        self._one = msgspec.json.Decoder(record_type)
        self._many = msgspec.json.Decoder(list[record_type])  # type: ignore[valid-type]
        self._on_malformed = on_malformed
        self._chunk_bytes = chunk_bytes

    def read(self, blocks: Iterable[bytes]) -> Iterator[RecordT]:
        """Yield the records. They are whole only if this ends without raising PluginError."""
        blocks = iter(blocks)
        head, buffer = self._read_head(blocks)
        searched = held = 0
        for block in blocks:
            buffer += block
            # What is held over is read again, so wait until there is as much that is new.
            if len(buffer) < min(held + max(held, self._chunk_bytes), MAX_RECORD_BYTES):
                continue
            first_key = _FIRST_KEY.match(buffer)
            cut = buffer.rfind(first_key[1], max(searched, first_key.end())) if first_key else -1
            if cut > 0:
                records, rest = self._decode_chunk(buffer, cut)
                yield from records
                buffer[:cut] = rest
            if (held := len(buffer)) >= MAX_RECORD_BYTES:
                raise PluginError(f"a record is over the limit of {MAX_RECORD_BYTES >> 20} MiB")
            searched = held if cut < 0 else 0
        yield from self._decode_end(head, bytes(buffer))

    def _read_head(self, blocks: Iterator[bytes]) -> tuple[bytes, bytearray]:
        buffer = bytearray()
        for block in blocks:
            buffer += block
            if opening := self._opening.search(buffer):
                return bytes(buffer[: opening.end()]), buffer[opening.end() :]
            if len(buffer) > _MAX_HEAD_BYTES:
                break
        decode_reply(bytes(buffer))
        raise PluginError(f"the reply has no `{self._list_name}` list")

    def _decode_chunk(self, buffer: bytearray, cut: int) -> tuple[list[RecordT], bytes]:
        """Decode the start of the buffer, with a single copy."""
        comma = buffer.rfind(b",", 0, cut)
        end = cut if buffer[comma + 1 : cut].strip() else comma
        listed = b"".join([b"[", memoryview(buffer)[:end], b"]"])
        try:
            return self._many.decode(listed if listed.isascii() else _text(listed)), b""
        except (msgspec.DecodeError, RecursionError):
            return self._take_apart(bytes(buffer[:cut]))

    def _decode_end(self, head: bytes, tail: bytes) -> list[RecordT]:
        try:
            reply = decode_reply(head + tail)
        except PluginError:
            records, rest = self._take_apart(tail)
            decode_reply(head + rest)
            return records
        return self._decode_each([bytes(raw) for raw in reply.records(self._list_name)])

    def _take_apart(self, chunk: bytes) -> tuple[list[RecordT], bytes]:
        """Start afresh at each whole record, since a stray quote turns the text inside out."""
        first_key = _FIRST_KEY.match(chunk)
        pieces = re.split(b"(?=%s)" % re.escape(first_key[1]), chunk) if first_key else [chunk]
        records: list[RecordT] = []
        doubtful = bytearray()
        for piece in pieces:
            try:
                whole = self._one.decode(_text(piece.rstrip().removesuffix(b",")))
            except (msgspec.DecodeError, RecursionError):
                doubtful += piece
                continue
            elements, rest = _split(bytes(doubtful))
            records += self._decode_each([*elements, rest] if rest.strip() else elements)
            records.append(whole)
            doubtful.clear()
        elements, rest = _split(bytes(doubtful))
        return records + self._decode_each(elements), rest

    def _decode_each(self, records: list[bytes]) -> list[RecordT]:
        decoded = []
        for text in map(_text, records):
            try:
                decoded.append(self._one.decode(text))
            except (msgspec.DecodeError, RecursionError) as error:
                self._on_malformed(text, error)
        return decoded


def decode_reply(document: bytes) -> Reply:
    try:
        reply = msgspec.json.decode(_text(document), type=Reply)
    except (msgspec.DecodeError, RecursionError) as error:
        if not document.strip():
            raise PluginError("the reply is empty") from None
        start = " ".join(_text(document[:60]).split())
        raise PluginError(f"the reply is not whole JSON ({error}): {start}...") from None
    if reply.errors:
        # With its controller down, 22.05 exits 0 with no records, and only this tells.
        raise PluginError(f"Slurm reports an error ({reply.errors[0]}); is slurmctld running?")
    return reply


def reported_error(document: bytes) -> str:
    """Return the first error in a reply, or nothing if it has none or is not Slurm's."""
    try:
        errors = msgspec.json.decode(_text(document), type=Problems).errors
    except (msgspec.DecodeError, RecursionError):
        return ""
    return str(errors[0]) if errors else ""


def _text(raw: bytes) -> str:
    """Slurm passes job names through as they are, so its JSON need not be UTF-8."""
    return raw.decode(errors="replace")


def _split(elements: bytes) -> tuple[list[bytes], bytes]:
    """Split the inside of a JSON list into its whole elements and what follows them. Slow."""
    found, depth, start = [], 0, 0
    for token in _TOKEN.finditer(elements):
        symbol = token[0]
        if depth == 0 and symbol in (b",", b"]"):
            if element := elements[start : token.start()].strip():
                found.append(element)
            if symbol == b"]":
                return found, elements[token.start() :]
            start = token.end()
        depth += (symbol in (b"[", b"{")) - (symbol in (b"]", b"}"))
    return found, elements[start:]
