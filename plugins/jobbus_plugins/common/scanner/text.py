"""The newest bytes of a stream, and ways to pick lines out of them without reading the rest."""

import re
from collections.abc import Iterator
from itertools import chain

from msgspec import Struct

MAX_LINE = 1024
"""Bytes of a line or frame that are looked at."""

_FRAMES = 8
_TO_FIRST_BREAK = re.compile(rb"\A[^\r\n]*[\r\n]")
_ESCAPE = re.compile(rb"\x1b\[[0-9;?]{0,30}[A-Za-z]|\x08+")


class Text(Struct, frozen=True, gc=False):
    """A line, here, ends at a carriage return too."""

    data: bytes
    start: int
    """Of the first line that was not complete last time. What comes before is only context."""
    end: int
    """Of the last complete line."""

    def followed_by(self, more: bytes) -> "Text":
        data, start = self.data + more, self.end
        end = data.rfind(b"\n", start) + 1 or start
        return Text(data, start, data.rfind(b"\r", end) + 1 or end)

    def tail(self) -> "Text":
        """Return what the next bytes need: an unfinished line, and the one before it."""
        kept = self.data[-2 * MAX_LINE :]
        end = max(0, self.end - len(self.data) + len(kept))
        return Text(kept, end, end)

    def new_lines(self) -> bytes:
        """Return those that have been completed, without escape codes, each ending in a newline.

        Of a line that was drawn over many times, only the last few frames are given.
        """
        lines = self.data[self.start : self.end]
        if not self.start:  # the first one's beginning was skipped
            lines = _TO_FIRST_BREAK.sub(b"", lines)
        if b"\r" in lines and b"\r" in (lines := lines.replace(b"\r\n", b"\n")):
            frames = (line.rsplit(b"\r", _FRAMES)[-_FRAMES:] for line in lines.split(b"\n"))
            lines = b"\n".join(chain.from_iterable(frames))
        return plain(lines)

    def open_frame(self) -> bytes:
        """Return what was last drawn over a line, unless it may stop in the middle of a number."""
        frame = self.data[self.end :]
        is_drawn = self.data[self.end - 1 : self.end] == b"\r" and len(frame) < MAX_LINE
        return plain(frame) + b"\n" if is_drawn and frame[-1:] not in b"0123456789.," else b""

    def line_start(self, at: int) -> int | None:
        low = max(0, at - MAX_LINE)
        found = max(self.data.rfind(b"\n", low, at), self.data.rfind(b"\r", low, at))
        return found + 1 if found >= 0 else None

    def lines_with(self, needle: bytes, start: int, end: int) -> Iterator[bytes]:
        """Yield lines as far as the needle, the last first, without their escape codes."""
        while (at := self.data.rfind(needle, start, end)) >= 0:
            if (begins := self.line_start(at)) is None:
                end = at
            else:
                end = begins
                yield plain(self.data[begins : at + len(needle)])


BEGINNING = Text(b"\n", 1, 1)
MIDDLE = Text(b"", 0, 0)


def plain(line: bytes) -> bytes:
    return _ESCAPE.sub(b"", line) if b"\x1b" in line or b"\x08" in line else line
