"""A meter's rate: its mean since the pace last changed.

The mean over a long window is right for noise and for regular pauses, and wrong after a slow start
or a slow-down. So the window starts at the last bend in the curve of work done: a point that is
much further from the straight line than any other is from the two lines that meet there.
"""

from collections.abc import Sequence
from itertools import pairwise

Point = tuple[float, float]
"""Seconds, and work done. Both rise from one point to the next."""

MAX_POINTS = 32
_RECENT_POINTS = 6
_BEND_OVER_SCATTER = 2.5
_INTERVALS_AFTER_BEND = 4
_WORK_TO_OUTWEIGH = 1.5
_CLEARLY_QUICKER = 1.1


def least_telling(points: Sequence[Point]) -> int:
    """Find the old point that says least about the curve's shape, and so can make room."""
    areas = []
    (t0, n0), (t1, n1) = points[:2]
    for t2, n2 in points[2 : 1 - _RECENT_POINTS]:
        areas.append(abs((t1 - t0) * (n2 - n0) - (t2 - t0) * (n1 - n0)))
        t0, n0 = t1, n1
        t1, n1 = t2, n2
    return 1 + areas.index(min(areas))


def rate(points: Sequence[Point]) -> float:
    """Take two points or more."""
    points = _since_last_bend(points)
    return _work(points) / (points[-1][0] - points[0][0])


def share_of_longest_pause(points: Sequence[Point]) -> float:
    """Say how much less time the work would have taken without its one worst interval."""
    points = _since_last_bend(points)
    seconds, work = points[-1][0] - points[0][0], _work(points)
    paces = [
        (seconds - (t1 - t0)) / (work - (n1 - n0))
        for (t0, n0), (t1, n1) in pairwise(points)
        if n1 - n0 < work
    ]
    return max(0.0, 1 - min(paces) * work / seconds) if paces else 0.0


def is_speeding_up(points: Sequence[Point]) -> bool:
    """Whether the last third of the time was clearly quicker than the third before it."""
    (start, _), (end, done) = points[0], points[-1]
    first, second = (_done_at(points, start + (end - start) * third / 3) for third in (1, 2))
    return done - second > _CLEARLY_QUICKER * (second - first)


def _done_at(points: Sequence[Point], time: float) -> float:
    (t0, n0), (t1, n1) = next(pair for pair in pairwise(points) if pair[1][0] >= time)
    return n0 + (n1 - n0) * (time - t0) / (t1 - t0)


def _since_last_bend(points: Sequence[Point]) -> Sequence[Point]:
    while len(points) > _INTERVALS_AFTER_BEND + 1:
        bend, distance = _furthest(points)
        before, after = points[: bend + 1], points[bend:]
        if len(after) <= _INTERVALS_AFTER_BEND:
            break  # too new to tell from a pause
        if distance <= _BEND_OVER_SCATTER * _furthest(after)[1]:
            break
        # A pause that recurs would have shown again by now, so what came before needs no say.
        outweighed = _work(after) >= _WORK_TO_OUTWEIGH * _work(before)
        if not outweighed and distance <= _BEND_OVER_SCATTER * _furthest(before)[1]:
            break
        points = after
    return points


def _work(points: Sequence[Point]) -> float:
    return points[-1][1] - points[0][1]


def _furthest(points: Sequence[Point]) -> tuple[int, float]:
    """Find the point that is most seconds early or late, against a steady pace from end to end."""
    if len(points) < 3:
        return 0, 0.0
    (start, first), (end, last) = points[0], points[-1]
    pace = (end - start) / (last - first)
    distances = [abs(time - start - (done - first) * pace) for time, done in points[1:-1]]
    distance = max(distances)
    return 1 + distances.index(distance), distance
