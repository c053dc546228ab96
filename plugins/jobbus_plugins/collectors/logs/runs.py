"""One run of one job: what is followed of it, and the meters that this has given."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from jobbus.model import Job, JobMeters, Meter
from jobbus.plugin import LogChunk, LogProblem, LogStream
from jobbus_plugins.collectors.logs.sources import ProgramFolder, Source
from jobbus_plugins.common.scanner import Pattern, Scanner, Wanted

SHARED = "shared"
"""The prefix of a file that several jobs write."""
_CLOCK_SKEW_SECONDS = 60


@dataclass(slots=True, eq=False)
class Followed:
    """A source, and how reading it has gone."""

    run: "Run"
    source: Source
    scanner: Scanner
    pool: str = ""
    route: str = ""
    """Its path, with the links resolved that have been met so far."""
    located: bool = False
    """Whether that is all of them, so that `pool` is final."""
    turn: float = 0.0
    """Of one user's, the lowest is read first."""
    cost: float = 0.001
    """The seconds that its last read took."""
    busy: bool = False
    problem: LogProblem | None = None
    """That of the current poll."""
    counted: LogProblem | None = None
    detail: str = ""


class Run:
    """The streams and meters of one attempt of one job."""

    def __init__(self, scheduler: str, job: Job, patterns: tuple[Pattern, ...]) -> None:
        self.job = job
        self.followed: dict[LogStream, Followed] = {}
        self._scheduler = scheduler
        self._patterns = patterns
        self._parts: dict[str, list[Followed]] = {}
        """By prefix. Those of one part share a scanner."""
        self._lock = threading.Lock()
        self._first_output_at = 0.0
        self._unseen_until = 0.0
        """Before then, some of its output was passed over."""
        self._wanted: list[Wanted] = []

    def follow(self, streams: Iterable[LogStream], make: Callable[[LogStream], Source]) -> None:
        """Follow just these. A part whose streams have all been replaced starts afresh."""
        kept = {stream: self.followed.get(stream) for stream in streams}
        if kept.keys() == self.followed.keys():
            return
        scanners = {stream.prefix: each.scanner for stream, each in kept.items() if each}
        self.followed, self._parts = {}, {}
        for stream, before in kept.items():
            if stream.prefix not in scanners:
                scanners[stream.prefix] = Scanner(self._patterns, bool(self.job.array))
            followed = before or Followed(self, make(stream), scanners[stream.prefix])
            self.followed[stream] = followed
            self._parts.setdefault(stream.prefix, []).append(followed)

    def take(self, followed: Followed, chunk: LogChunk) -> None:
        """May be called from any thread."""
        source, scanner = followed.source, followed.scanner
        with self._lock:
            now = time.time()
            if source.cursor is None and chunk.data:
                self._first_output_at = now
            if source.head is not None:
                scanner.feed_head(source.head)
                source.head, self._unseen_until = None, now
            if isinstance(source, ProgramFolder):
                scanner.feed_files(source.found, now)
            else:
                scanner.feed(source.stream.name, chunk.data, now, chunk.continues)
            if not source.stream.prefix:
                self._wanted = scanner.wanted_files()
        source.cursor = chunk.cursor

    def wanted_files(self) -> list[Wanted]:
        return self._wanted

    def report(self) -> JobMeters:
        meters: list[Meter] = []
        resumable, bad_loss, problem = False, False, ""
        with self._lock:
            for prefix, part in self._parts.items():
                heard = whole = True
                for each in part:
                    problem = problem or each.problem or ""
                    heard &= not each.problem or each.source.cursor is None
                    whole &= each.source.stream.whole
                resumable |= part[0].scanner.resumable
                bad_loss |= part[0].scanner.loss_not_finite and prefix != SHARED
                # Silence is taken for a stall, so meters are listed only if we would have heard.
                for meter in part[0].scanner.meters() if heard else ():
                    if self._is_this_runs(meter):
                        meters.append(_as_part_of_job(self._as_far_as_seen(meter), prefix, whole))
        return JobMeters(
            scheduler=self._scheduler,
            job_id=self.job.id,
            meters=tuple(meters),
            resumable=resumable,
            problem=problem,
            loss_not_finite=bad_loss,
        )

    def _as_far_as_seen(self, meter: Meter) -> Meter:
        """A bar is not the first, if an earlier round would fit in the time that was not seen."""
        if not (self._unseen_until and meter.assumed and meter.elapsed and meter.total):
            return meter
        unseen = min(self._unseen_until, meter.time - meter.elapsed) - (self.job.start_time or 0)
        fits = unseen * meter.done > meter.elapsed * meter.total / 2
        return replace(meter, whole=False) if fits else meter

    def _is_this_runs(self, meter: Meter) -> bool:
        """A bar that was there already cannot be, if it had run for longer than the job."""
        if meter.time > self._first_output_at or not (meter.elapsed and self.job.start_time):
            return True
        return meter.elapsed < meter.time - self.job.start_time + _CLOCK_SKEW_SECONDS


def _as_part_of_job(meter: Meter, prefix: str, whole: bool) -> Meter:
    if whole and not prefix:
        return meter
    return replace(meter, name=f"{prefix or 'part'}/{meter.name}", whole=whole and meter.whole)
