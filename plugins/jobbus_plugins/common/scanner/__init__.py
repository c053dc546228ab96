"""Reading a job's progress from its output. A library for collectors, and no plugin itself."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from jobbus.model import MAX_METERS, Meter, MeterSource
from jobbus.model.names import WHOLE_JOB_METER
from jobbus_plugins.common.scanner.counts import Bar, Count, Reading
from jobbus_plugins.common.scanner.markers import read_markers, read_resumable
from jobbus_plugins.common.scanner.other_bars import Keras, read_lightning, read_snakemake
from jobbus_plugins.common.scanner.patterns import Pattern, read_pattern
from jobbus_plugins.common.scanner.text import BEGINNING, MIDDLE, Text
from jobbus_plugins.common.scanner.tqdm_bars import TqdmBars

__all__ = ["Pattern", "Scanner"]

_MAX_STREAMS = 64


@dataclass(slots=True)
class _Stream:
    text: Text = BEGINNING
    tqdm: TqdmBars = field(default_factory=TqdmBars)
    keras: Keras = field(default_factory=Keras)


class Scanner:
    """Finds the meters in one job's output. Give it only the patterns that apply to the job."""

    def __init__(self, patterns: Iterable[Pattern] = ()) -> None:
        self.resumable = False
        self._patterns = tuple(patterns)
        self._streams: dict[str, _Stream] = {}
        self._reports: dict[str, Count] = {}
        self._bars: dict[str, Count] = {}
        self._meters: tuple[Meter, ...] = ()

    def feed(self, stream: str, data: bytes, now: float, continues: bool = True) -> None:
        """Take a stream's next bytes. After a skip, rotation or truncation they do not continue."""
        if data or not continues:
            self._scan(self._stream(stream, continues), data, now)
        for count in (*self._reports.values(), *self._bars.values()):
            count.wait(now)
        self._list_meters()

    def finish(self, now: float) -> None:
        """The output has ended, so its last lines are complete."""
        for stream in self._streams.values():
            self._scan(stream, b"\n", now)
        for count in (*self._reports.values(), *self._bars.values()):
            count.settle(now)
        self._list_meters()

    def meters(self) -> tuple[Meter, ...]:
        """Of a report and a bar with one name, the report."""
        return self._meters

    def _list_meters(self) -> None:
        """Done now, while the counts are in the CPU's cache: a poll asks only after all logs."""
        meters = []
        for name in sorted(self._reports):
            meters.append(self._reports[name].meter())
        for name in sorted(self._bars):
            if name not in self._reports:
                meters.append(self._bars[name].meter())
        self._meters = tuple(meters[:MAX_METERS])

    def _stream(self, name: str, continues: bool) -> _Stream:
        stream = self._streams.pop(name) if name in self._streams else _Stream()
        self._streams[name] = stream
        if len(self._streams) > _MAX_STREAMS:
            del self._streams[next(iter(self._streams))]
        if not continues:
            stream.text, stream.keras = MIDDLE, Keras()  # an epoch's heading may have been missed
        return stream

    def _scan(self, stream: _Stream, data: bytes, now: float) -> None:
        text = stream.text.followed_by(data)
        stream.text = text.tail()
        if b"#" in text.data:
            self._scan_for_markers(text, now)
        for reading in stream.tqdm.read(text) + stream.keras.read(text):
            if bar := self._bars.get(reading.name):
                bar.see(reading, now)
            else:
                self._bars[reading.name] = Bar(reading, now)
        stated = [read_lightning(text), read_snakemake(text)]
        for pattern in self._patterns:
            stated.append(read_pattern(pattern, text))
        for reading in filter(None, stated):
            _state(self._bars, "bar", reading, now)

    def _scan_for_markers(self, text: Text, now: float) -> None:
        for reading in read_markers(text):
            _state(self._reports, "report", reading, now)
            if len(self._reports) > MAX_METERS:
                del self._reports[next(name for name in self._reports if name != WHOLE_JOB_METER)]
        if (resumable := read_resumable(text)) is not None:
            self.resumable = resumable


def _state(counts: dict[str, Count], source: MeterSource, reading: Reading, now: float) -> None:
    """Keep the counts in the order in which they were last stated."""
    name = reading.name
    counts[name] = counts.pop(name) if name in counts else Count(source, reading, now)
    counts[name].see(reading, now)
