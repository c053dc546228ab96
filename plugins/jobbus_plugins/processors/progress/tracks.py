"""Following one meter from reading to reading."""

import struct
from typing import Annotated

from msgspec import Meta, Struct

from jobbus.model import Meter
from jobbus_plugins.processors.progress import rate
from jobbus_plugins.processors.progress.rate import Point

_POINT = struct.Struct("<dd")
_MIN_POINTS = 3
_MIN_SECONDS = 5.0
_POINTS_OF_A_PART = 6
_AS_GOOD_AS_FINISHED = 0.9


class Track(Struct, frozen=True, array_like=True, gc=False):
    """One meter's recent readings, and its rate.

    Saved state: add fields only at the end, with defaults.
    """

    total: float | None
    packed: Annotated[bytes, Meta(min_length=_POINT.size)]
    """Its points. As tuples they would take six times the memory, and longer to walk and save."""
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
    def points(self) -> list[Point]:
        """On the program's own clock if `clock_start` is set, and otherwise on the collector's."""
        return list(_POINT.iter_unpack(self.packed))

    @property
    def last(self) -> Point:
        return _POINT.unpack_from(self.packed, -_POINT.size)

    @property
    def seconds(self) -> float:
        first: Point = _POINT.unpack_from(self.packed)
        return self.last[0] - first[0]

    @property
    def finished(self) -> bool:
        return self.total is not None and self.last[1] >= self.total

    @property
    def reached_at(self) -> float:
        """When the program really reached the last point, which may be before we heard of it."""
        return self.moved_at if self.clock_start is None else self.clock_start + self.last[0]


def advance(before: Track | None, meter: Meter, seen_at: float) -> Track:
    """Take a reading in. The same reading again gives the same object."""
    last_clock, last_done = before.last if before else (0.0, 0.0)
    if before and (last_done, before.total) == (meter.done, meter.total):
        return before
    clock = meter.time if meter.elapsed is None else meter.elapsed
    start = None if meter.elapsed is None else seen_at - meter.elapsed
    point = _POINT.pack(clock, meter.done)
    if not before or meter.done < last_done or clock < last_clock or _is_another(before, meter):
        laps = before.laps + _lap(before, meter) if before and before.total == meter.total else 0
        return Track(meter.total, point, seen_at, start, None, laps)

    packed = before.packed
    if meter.done > last_done:
        # A bar's clock has whole seconds, so two readings can show the same time.
        packed = (packed[: -_POINT.size] if clock == last_clock else packed) + point
    if not meter.whole and meter.source != "report":
        packed = packed[-_POINTS_OF_A_PART * _POINT.size :]
    points: list[Point] = list(_POINT.iter_unpack(packed))
    if len(points) > rate.MAX_POINTS:
        del points[spare := rate.least_telling(points)]
        packed = packed[: spare * _POINT.size] + packed[(spare + 1) * _POINT.size :]
    enough = len(points) >= _MIN_POINTS and (
        points[-1][0] - points[0][0] >= _MIN_SECONDS or not meter.whole
    )
    if start is not None and before.clock_start is not None:
        start = min(start, before.clock_start)
    speed = rate.rate(points) if enough else None
    return Track(meter.total, packed, seen_at, start, speed, before.laps)


def _is_another(before: Track, meter: Meter) -> bool:
    """A workflow's steps grow as it unfolds. Any other new total may be in other units."""
    return (
        before.interrupted
        or (meter.elapsed is None) != (before.clock_start is None)
        or (meter.total != before.total and meter.source != "steps")
    )


def _lap(before: Track, meter: Meter) -> float:
    # Whoever read an assumed bar has seen its title, and so knows a second round from a new bar.
    if meter.done >= (done := before.last[1]) or (meter.assumed and meter.elapsed is not None):
        return 0
    return 1 if before.total and done >= _AS_GOOD_AS_FINISHED * before.total else 0.5
