"""Reading a job's progress from its output. A library for collectors, and no plugin itself."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from msgspec.structs import replace

from jobbus.model import MAX_METERS, Meter
from jobbus.model.names import WHOLE_JOB_METER
from jobbus_plugins.common.scanner import announcements, printed, signs
from jobbus_plugins.common.scanner.bars import Bars
from jobbus_plugins.common.scanner.counts import Count
from jobbus_plugins.common.scanner.keras import Keras
from jobbus_plugins.common.scanner.loops import STOPPED_EARLY, Loops
from jobbus_plugins.common.scanner.markers import read_markers, read_resumable
from jobbus_plugins.common.scanner.patterns import Pattern
from jobbus_plugins.common.scanner.program_files import FileLines, ProgramFiles, Wanted
from jobbus_plugins.common.scanner.programs import Programs
from jobbus_plugins.common.scanner.search import Index
from jobbus_plugins.common.scanner.text import BEGINNING, MIDDLE, Text
from jobbus_plugins.common.scanner.tqdm_bars import TqdmBars

__all__ = ["FileLines", "Pattern", "ProgramFiles", "Scanner", "Wanted"]

_MAX_STREAMS = 64
_LOGGED_FRAME = r"\d/\S+ \[[\d:]+<"


@dataclass(slots=True)
class _Stream:
    text: Text = BEGINNING
    tqdm: TqdmBars = field(default_factory=TqdmBars)
    keras: Keras = field(default_factory=Keras)
    redraws: bool = False
    """It has had a bar that is drawn with carriage returns."""
    blocks: tuple[bool, bool] = (True, True)
    """Whether each of its last two reads looked like a full buffer's."""


class Scanner:
    """Finds the meters in one job's output. Give it only the patterns that apply to the job."""

    def __init__(self, patterns: Iterable[Pattern] = (), is_array_task: bool = False) -> None:
        self.resumable = self.loss_not_finite = False
        patterns = tuple(patterns)
        self._has_patterns = bool(patterns)
        self._programs = Programs(patterns)
        self._index = _index(self._programs.regexes)
        self._loops = Loops(is_array_task)
        self._bars = Bars(self._loops)
        self._streams: dict[str, _Stream] = {}
        self._reports: dict[str, Count] = {}
        self._is_buffered = False
        self._meters: tuple[Meter, ...] = ()

    def feed(self, stream: str, data: bytes, now: float, continues: bool = True) -> None:
        """Take a stream's next bytes. After a skip, rotation or truncation they do not continue."""
        if data or not continues:
            self._scan(self._stream(stream, continues), data, now)
        self._list_meters(now)

    def feed_head(self, data: bytes) -> None:
        """Take the beginning of a stream whose middle will be skipped, for the totals in it."""
        lines = BEGINNING.followed_by(data).new_lines()
        occurring = self._index.occurring(lines)
        self._programs.read_head(lines, occurring)
        self._loops.announced.read(lines, occurring)

    def wanted_files(self) -> list[Wanted]:
        """Name the inputs and logs that the job's program keeps its counts in."""
        return list(self._programs.wanted_files())

    def feed_files(self, files: Iterable[FileLines], now: float) -> None:
        for file in files:
            self._programs.read_file(file, now)
            if file.size:
                self._is_buffered = signs.is_whole_blocks(file.size)
        self._list_meters(now)

    def finish(self, now: float) -> None:
        """The output has ended, so its last lines are complete."""
        for stream in self._streams.values():
            self._scan(stream, b"\n", now)
        for count in (
            *self._reports.values(),
            *self._bars.by_name.values(),
            *self._programs.counts(),
        ):
            count.settle(now)
        self._list_meters(now)

    def meters(self) -> tuple[Meter, ...]:
        """Of a report and a bar with one name, the report."""
        return self._meters

    def _list_meters(self, now: float) -> None:
        """Done now, while the counts are in the CPU's cache: a poll asks only after all logs."""
        programs, bars = self._programs.counts(), self._bars.by_name
        for count in (*self._reports.values(), *programs):
            count.wait(now)
        outermost = self._programs.outermost() if programs else []
        if "keras" in bars:
            outermost.append(bars["keras"])
        found = self._loops.meters(list(bars.values()), programs, outermost, now)
        others = {it.name: it for it in found if it.name not in self._reports}
        meters = [self._reports[name].meter() for name in sorted(self._reports)]
        meters += [others[name] for name in sorted(others)]
        if self._is_buffered:  # a bar with its own clock is flushed
            meters = [
                it
                if it.elapsed is not None or it.caveat in ("uneven", "unsure")
                else replace(it, caveat="buffered")
                for it in meters
            ]
        self._meters = tuple(meters[:MAX_METERS])

    def _stream(self, name: str, continues: bool) -> _Stream:
        if not continues and name in self._streams:
            self._programs.miss_output()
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
        stream.blocks = stream.blocks[1], signs.is_whole_blocks(len(data))
        has_markers = b"#" in text.data and self._scan_for_markers(text, now)
        frames = stream.tqdm.read(text)
        stream.redraws |= bool(frames)
        if frames and b"\n" not in data and not self._has_patterns:
            lines = text.data[text.end :] + b"\n"  # it is all one bar
            occurring = self._index.occurring(lines).intersection(signs.REGEXES)
            open_frame = b""
        else:
            lines, open_frame = text.new_lines(), text.open_frame()
            occurring = self._index.occurring(lines + open_frame)
        self.loss_not_finite = signs.is_loss_bad(
            lines + open_frame, occurring, self.loss_not_finite
        )
        if _LOGGED_FRAME in occurring and not stream.redraws:
            frames = stream.tqdm.read_logged(lines)
        counted = self._programs.read(lines, open_frame, occurring, now) if occurring else []
        has_counts = bool(occurring) and self._loops.read(lines, occurring, bool(counted), now)
        stated = self._bars.take(frames + stream.keras.read(text), now)
        if signs.is_trainer_running(lines, occurring):
            self._bars.confirm_unfinished()
        if counted:
            outermost = self._programs.outermost()
            stated += [it for it in counted if it not in outermost]
        self._loops.take_counts(stated, now)
        if has_markers or counted or has_counts:
            self._is_buffered = all(stream.blocks)

    def _scan_for_markers(self, text: Text, now: float) -> bool:
        """Keep the reports in the order in which they were last stated. Return whether any was."""
        reports, readings = self._reports, read_markers(text)
        for it in readings:
            reports[it.name] = (
                reports.pop(it.name) if it.name in reports else Count("report", it, now)
            )
            reports[it.name].see(it, now)
            if len(reports) > MAX_METERS:
                del reports[next(name for name in reports if name != WHOLE_JOB_METER)]
        if (resumable := read_resumable(text)) is not None:
            self.resumable = resumable
        return bool(readings)


@lru_cache(64)
def _index(of_patterns: tuple[str, ...]) -> Index:
    return Index(
        (
            *of_patterns,
            *printed.REGEXES,
            *signs.REGEXES,
            announcements.REGEX,
            STOPPED_EARLY,
            _LOGGED_FRAME,
        )
    )
