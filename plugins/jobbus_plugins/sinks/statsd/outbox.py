"""What has yet to be sent: one entry for each key, oldest first, and their lines in packets."""

import math
from collections import OrderedDict
from typing import Literal, NamedTuple

from statsd.client.stream import StreamClientBase  # type: ignore[import-untyped]

from jobbus.plugin import Context

_Entry = tuple[str, Literal["gauge", "counter"]]


class Packet(NamedTuple):
    data: bytes
    entries: list[_Entry]


class _Formatter(StreamClientBase):  # type: ignore[misc]
    """The `statsd` package's client without its socket, which hides errors and cannot be paced."""

    _prefix = None

    def _send(self, data: str) -> None:
        self._written = data

    def lines(self, entry: _Entry, number: float) -> str:
        """Return one line, or two for a negative gauge: a signed number alone is a change."""
        key, kind = entry
        name, bar, tags = key.partition("|")
        plain = int(number) if number % 1 == 0 and abs(number) < 2**63 else number  # also -0.0
        (self.gauge if kind == "gauge" else self.incr)(name, plain)
        return f"{self._written}\n".replace("\n", f"{bar}{tags}\n")


class Outbox:
    """Queues what is to be sent, with one entry for each key.

    An entry keeps its place when its number changes, so busy keys cannot starve others.
    """

    def __init__(self, packet_bytes: int, context: Context) -> None:
        self._packet_bytes = packet_bytes
        self._context = context
        self._formatter = _Formatter()
        self._waiting: OrderedDict[_Entry, float] = OrderedDict()
        self.failing = False
        """Whether the last try to send failed."""

    def __len__(self) -> int:
        return len(self._waiting)

    def set(self, key: str, value: float) -> None:
        if not math.isfinite(value):
            self._context.dropped("not_finite")
            return
        unsent = self._waiting.get((key, "gauge"))
        if unsent is not None and (self.failing or unsent != value):
            self._context.dropped("unreachable" if self.failing else "superseded")
        self._waiting[key, "gauge"] = value

    def add(self, key: str, increase: float) -> None:
        self._waiting[key, "counter"] = self._waiting.get((key, "counter"), 0) + increase

    def next_packet(self) -> Packet | None:
        """Pack the oldest entries. They stay until `remove`, so a failure to send loses none."""
        texts: list[str] = []
        entries, too_long = [], []
        room = self._packet_bytes
        for entry, number in self._waiting.items():
            text = self._formatter.lines(entry, number)  # ASCII, so its length is its bytes
            if len(text) > self._packet_bytes:
                too_long.append(entry)
                continue
            room -= len(text)
            if room < 0:
                break
            texts.append(text)
            entries.append(entry)
        if too_long:
            self._context.log.warning("%.100s... is longer than `max_packet_size`", too_long[0][0])
            self._context.dropped("line_too_long", len(too_long))
            self.remove(too_long)
        return Packet("".join(texts).encode("ascii"), entries) if entries else None

    def remove(self, entries: list[_Entry]) -> None:
        for entry in entries:
            del self._waiting[entry]

    def trim(self, size: int, reason: str) -> None:
        """Drop the oldest entries, to leave at most `size`."""
        if (excess := len(self) - size) > 0:
            self._context.dropped(reason, excess)
            for _ in range(excess):
                self._waiting.popitem(last=False)
