"""A page ready to send, plain or as gzip, with only its changed families compressed again."""

import struct
import zlib
from collections.abc import Mapping
from functools import cache, cached_property
from typing import NamedTuple

_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x04\xff"
_CRC_POLYNOMIAL = 0xEDB88320
_READ_AGAIN_BYTES = 1 << 16
"""Up to this size, it is quicker to read a block than to combine its checksum."""


class _Block(NamedTuple):
    text: bytes
    deflated: bytes
    checksum: int


class Body:
    """Immutable, so a scrape sees one whole tick or the next.

    Deflate blocks that end on a byte boundary can be joined, which makes one gzip member: some
    clients stop reading after the first of several.
    """

    def __init__(self, texts: Mapping[str, bytes], previous: "Body | None" = None) -> None:
        self.texts = texts
        known = previous._blocks if previous else {}
        self._blocks: dict[str, _Block] = {
            name: known[name]
            if name in known and known[name].text is text
            else _Block(text, _deflate(text, zlib.Z_SYNC_FLUSH), zlib.crc32(text))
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
            if len(block.text) <= _READ_AGAIN_BYTES:
                checksum = zlib.crc32(block.text, checksum)
            else:
                checksum = _moved_past(checksum, len(block.text)) ^ block.checksum
        return checksum


def _deflate(text: bytes, flush: int) -> bytes:
    compressor = zlib.compressobj(level=1, wbits=-zlib.MAX_WBITS)
    return compressor.compress(text) + compressor.flush(flush)


def _moved_past(checksum: int, length: int) -> int:
    """A CRC is a polynomial, which each later byte multiplies by x^8. `zlib` has no call for it."""
    for bit in range(length.bit_length()):
        if length >> bit & 1:
            checksum = _product(checksum, _factor(bit))
    return checksum


@cache
def _factor(bit: int) -> int:
    """For 2^bit bytes. The highest bit of a word stands for x^0."""
    return _product(_factor(bit - 1), _factor(bit - 1)) if bit else 1 << (31 - 8)


def _product(left: int, right: int) -> int:
    product = 0
    for bit in reversed(range(32)):
        if left >> bit & 1:
            product ^= right
        right = right >> 1 ^ (_CRC_POLYNOMIAL if right & 1 else 0)
    return product
