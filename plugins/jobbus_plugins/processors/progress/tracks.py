"""Following one meter from reading to reading."""

from msgspec import Struct

from jobbus.model import Meter
from jobbus_plugins.processors.progress import rate
from jobbus_plugins.processors.progress.rate import Point

_MIN_POINTS = 3
_MIN_SECONDS = 5.0
_POINTS_OF_A_PART = 6
_AS_GOOD_AS_FINISHED = 0.9


class Track(Struct, frozen=True, array_like=True, gc=False):
    """Saved state: add fields only at the end, with defaults."""

    total: float | None
    points: tuple[Point, ...]
    """On the program's own clock if `clock_start` is set, and otherwise on the collector's."""
    moved_at: float
    """When the last point reached us."""
    clock_start: float | None = None
    """The latest time at which the program's clock can have read 0."""
    rate: float | None = None
    laps: float = 0
    """How often it has started again: a whole lap for one that had finished, else half."""
    interrupted: bool = False
    """The job has been suspended since the last point."""

    @property
    def done(self) -> float:
        return self.points[-1][1]

    @property
    def seconds(self) -> float:
        return self.points[-1][0] - self.points[0][0]

    @property
    def finished(self) -> bool:
        return self.total is not None and self.done >= self.total

    @property
    def reached_at(self) -> float:
        """When the program really reached the last point, which may be before we heard of it."""
        return self.moved_at if self.clock_start is None else self.clock_start + self.points[-1][0]


def advance(before: Track | None, meter: Meter, seen_at: float) -> Track:
    """Take a reading in. The same reading again gives the same object."""
    if before and (before.done, before.total) == (meter.done, meter.total):
        return before
    clock = meter.time if meter.elapsed is None else meter.elapsed
    start = None if meter.elapsed is None else seen_at - meter.elapsed
    if not before or _starts_again(before, meter, clock):
        laps = before.laps + _lap(before, meter) if before and before.total == meter.total else 0
        return Track(meter.total, ((clock, meter.done),), seen_at, start, None, laps)

    points = before.points
    if meter.done > before.done:
        # A bar's clock has whole seconds, so two readings can show the same time.
        points = rate.extended(
            points[:-1] if clock == points[-1][0] else points, (clock, meter.done)
        )
    if not meter.whole and meter.source != "report":
        points = points[-_POINTS_OF_A_PART:]
    enough = len(points) >= _MIN_POINTS and (
        points[-1][0] - points[0][0] >= _MIN_SECONDS or not meter.whole
    )
    if start is not None and before.clock_start is not None:
        start = min(start, before.clock_start)
    speed = rate.rate(points) if enough else None
    return Track(meter.total, points, seen_at, start, speed, before.laps)


def _starts_again(before: Track, meter: Meter, clock: float) -> bool:
    """A workflow's steps grow as it unfolds. Any other new total may be in other units."""
    return (
        before.interrupted
        or meter.done < before.done
        or clock < before.points[-1][0]
        or (meter.elapsed is None) != (before.clock_start is None)
        or (meter.total != before.total and meter.source != "steps")
    )


def _lap(before: Track, meter: Meter) -> float:
    if meter.done >= before.done:
        return 0
    return 1 if before.total and before.done >= _AS_GOOD_AS_FINISHED * before.total else 0.5
