"""Finding the few tqdm frames that matter: each bar's first and last."""

from collections.abc import Iterator
from itertools import islice

from jobbus_plugins.collectors.scanner.counts import Reading
from jobbus_plugins.collectors.scanner.text import MAX_LINE, Text
from jobbus_plugins.collectors.scanner.tqdm_frames import Frame, read_frame

_NO_RATE_YET = b", ?"
_TRIES = 4


class TqdmBars:
    """Of one stream."""

    def __init__(self) -> None:
        self._needles: dict[str, bytes] = {}

    def read(self, text: Text) -> Iterator[Reading]:
        data = text.data
        start = data.find(b"\r", max(0, text.start - 1))
        if start < 0:
            return
        read_to: dict[str, int] = {}

        def take(frames: dict[int, Frame]) -> Iterator[Reading]:
            for at, frame in sorted(frames.items()):
                if at >= read_to.get(frame.reading.name, start):
                    read_to[frame.reading.name] = at + 1
                    self._needles[frame.reading.name] = frame.needle
                    yield frame.reading

        for at, opening in _openings(text, start):
            name = opening.reading.name
            before = _latest(text, start, at)
            yield from take(self._last_of(name, text, read_to.get(name, start), at))
            yield from take(before | {at: opening})
        frames = _latest(text, start, len(data))
        latest = {frame.reading.name for frame in frames.values() if self._is_known(frame)}
        for name in self._needles.keys() - latest:
            frames |= self._last_of(name, text, read_to.get(name, start), len(data))
        yield from take(frames)

    def _is_known(self, frame: Frame) -> bool:
        return self._needles.get(frame.reading.name) == frame.needle

    def _last_of(self, name: str, text: Text, start: int, end: int) -> dict[int, Frame]:
        needle = self._needles.get(name)
        while needle and (found := text.data.rfind(needle, start, end)) >= 0:
            at = text.data.rfind(b"\r", max(start, found - MAX_LINE), found)
            if at >= 0 and (frame := read_frame(text.data, at)) and frame.reading.name == name:
                return {at: frame}
            end = at if at >= 0 else max(start, found - MAX_LINE)
        return {}


def _openings(text: Text, start: int) -> Iterator[tuple[int, Frame]]:
    data = text.data
    # A search for one byte is many times quicker than one for three, and mostly finds nothing.
    while (mark := data.find(b"?", start)) >= 0:
        if (found := data.find(_NO_RATE_YET, max(start, mark - 2))) < 0:
            return
        at = data.rfind(b"\r", max(start, found - MAX_LINE), found)
        if at >= 0 and (frame := read_frame(data, at)) and frame.reading.opens:
            yield at, frame
        if (start := data.find(b"\r", found)) < 0:
            return


def _latest(text: Text, start: int, end: int) -> dict[int, Frame]:
    """This is how a bar is found whose first frame was missed, or whose total has changed."""
    for found in islice(text.backwards(b"]", start, end), 1):
        for at in islice(text.backwards(b"\r", start, found), _TRIES):
            if frame := read_frame(text.data, at):
                return {at: frame}
    return {}
