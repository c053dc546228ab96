"""A page ready to send, plain or as gzip, with only its changed families compressed again."""

import struct
import zlib
from collections.abc import Mapping
from functools import cached_property

_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x04\xff"


class Body:
    """Immutable, so a scrape sees one whole tick or the next.

    Deflate blocks that end on a byte boundary can be joined, which makes one gzip member: some
    clients stop reading after the first of several.
    """

    def __init__(self, blocks: Mapping[str, bytes], previous: "Body | None" = None) -> None:
        self._plain = dict(blocks)
        self._deflated: dict[str, bytes] = {
            name: previous._deflated[name]
            if previous and previous._plain.get(name) is text
            else _deflate(text, zlib.Z_SYNC_FLUSH)
            for name, text in blocks.items()
        }

    def plain(self, ending: bytes) -> list[bytes]:
        return [*self._plain.values(), ending]

    def gzipped(self, ending: bytes) -> list[bytes]:
        size = sum(map(len, self.plain(ending)))
        trailer = struct.pack("<II", zlib.crc32(ending, self._checksum), size % (1 << 32))
        return [_GZIP_HEADER, *self._deflated.values(), _deflate(ending, zlib.Z_FINISH), trailer]

    @cached_property
    def _checksum(self) -> int:
        checksum = 0
        for text in self._plain.values():
            checksum = zlib.crc32(text, checksum)
        return checksum


def _deflate(text: bytes, flush: int) -> bytes:
    compressor = zlib.compressobj(level=1, wbits=-zlib.MAX_WBITS)
    return compressor.compress(text) + compressor.flush(flush)
