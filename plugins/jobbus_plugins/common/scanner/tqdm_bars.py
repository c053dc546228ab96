"""Finding the few tqdm frames that matter: each bar's first and last."""

from collections.abc import Iterator

from jobbus_plugins.common.scanner.counts import Reading
from jobbus_plugins.common.scanner.text import MAX_LINE, Text
from jobbus_plugins.common.scanner.tqdm_frames import Frame, read_frame

_NO_RATE_YET = b", ?"
_TRIES = 4
_FIRST_OPENINGS, _LAST_OPENINGS = 4, 12
"""Of a piece of output. A loop can open a thousand bars in it, and those between are long over."""

_Found = dict[int, Frame]
"""By where each starts."""


class TqdmBars:
    """Follows the tqdm bars of one stream."""

    def __init__(self) -> None:
        self._last: dict[str, Frame] = {}

    def read(self, text: Text) -> list[Reading]:
        data = text.data
        start = data.find(b"\r", text.start - 1 if text.start else 0)
        if start < 0:
            return []
        readings: list[Reading] = []
        read_to: dict[str, int] = {}
        for at, opening in _openings(text, start):
            name = opening.reading.name
            before = self._latest(data, start, at)
            self._take(self._last_of(name, data, read_to.get(name, start), at), read_to, readings)
            self._take(before | {at: opening}, read_to, readings)
        frames = self._latest(data, start, len(data))
        unseen = set(self._last)
        for frame in frames.values():
            if (last := self._last.get(frame.reading.name)) and last.needle == frame.needle:
                unseen.remove(frame.reading.name)
        for name in unseen:
            frames |= self._last_of(name, data, read_to.get(name, start), len(data))
        self._take(frames, read_to, readings)
        return readings

    def read_logged(self, lines: bytes) -> list[Reading]:
        """Read frames that a logger has written as lines, with no carriage returns."""
        data = (b"\n" + lines).replace(b"\n", b"\n\r")
        return self.read(Text(data, 1, len(data)))

    def _take(self, frames: _Found, read_to: dict[str, int], readings: list[Reading]) -> None:
        for at in sorted(frames):
            reading = frames[at].reading
            if at >= read_to.get(reading.name, 0):
                read_to[reading.name], self._last[reading.name] = at + 1, frames[at]
                readings.append(reading)

    def _last_of(self, name: str, data: bytes, start: int, end: int) -> _Found:
        last = self._last.get(name)
        while last and (found := data.rfind(last.needle, start, end)) >= 0:
            at = data.rfind(b"\r", max(start, found - MAX_LINE), found)
            if at >= 0 and (frame := read_frame(data, at)) and frame.reading.name == name:
                return {at: frame}
            end = at if at >= 0 else max(start, found - MAX_LINE)
        return {}

    def _latest(self, data: bytes, start: int, end: int) -> _Found:
        """This is how a bar is found whose first frame was missed, or whose total has changed."""
        at, tries = data.rfind(b"]", start, end), _TRIES
        while tries and at >= 0 and (at := data.rfind(b"\r", start, at)) >= 0:
            if frame := read_frame(data, at, self._last):
                return {at: frame}
            tries -= 1
        return {}


def _openings(text: Text, start: int) -> Iterator[tuple[int, Frame]]:
    marks = list(_marks_of_openings(text.data, start))
    del marks[_FIRST_OPENINGS:-_LAST_OPENINGS]
    for mark in marks:
        at = text.data.rfind(b"\r", max(start, mark - MAX_LINE), mark)
        if at >= 0 and (frame := read_frame(text.data, at)) and frame.reading.opens:
            yield at, frame


def _marks_of_openings(data: bytes, start: int) -> Iterator[int]:
    # A search for one byte is many times quicker than one for three, and mostly finds nothing.
    while (mark := data.find(b"?", start)) >= 0:
        if (found := data.find(_NO_RATE_YET, max(start, mark - 2))) < 0:
            return
        yield found
        if (start := data.find(b"\r", found)) < 0:
            return
