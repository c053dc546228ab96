"""A page ready to send, plain or as gzip, with only its changed families compressed again."""

import struct
import zlib
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x04\xff"


class _Block(NamedTuple):
    text: bytes
    deflated: bytes


class Body:
    """The text of /metrics, plain and compressed.

    Immutable, so a scrape sees one whole tick or the next.

    Deflate blocks that end on a byte boundary can be joined, which makes one gzip member: some
    clients stop reading after the first of several.
    """

    def __init__(self, texts: Mapping[str, bytes], previous: "Body | None" = None) -> None:
        self.texts = texts
        known = previous._blocks if previous else {}
        self._blocks: dict[str, _Block] = {
            name: known[name]
            if name in known and known[name].text is text
            else _Block(text, _deflate(text, zlib.Z_SYNC_FLUSH))
            for name, text in texts.items()
        }

    def plain(self, ending: bytes) -> list[bytes]:
        return [*(block.text for block in self._blocks.values()), ending]

    def gzipped(self, ending: bytes) -> list[bytes]:
        size = sum(map(len, self.plain(ending)))
        trailer = struct.pack("<II", zlib.crc32(ending, self._checksum), size % (1 << 32))
        deflated = [block.deflated for block in self._blocks.values()]
        return [_GZIP_HEADER, *deflated, _deflate(ending, zlib.Z_FINISH), trailer]

    @cached_property
    def _checksum(self) -> int:
        checksum = 0
        for block in self._blocks.values():
            checksum = zlib.crc32(block.text, checksum)
        return checksum


def _deflate(text: bytes, flush: int) -> bytes:
    compressor = zlib.compressobj(level=1, wbits=-zlib.MAX_WBITS)
    return compressor.compress(text) + compressor.flush(flush)
