"""A few figures of each job over its run, thinned so that a long run takes no more room."""

import struct
from array import array
from math import isnan, nan

from jobbus.jobs.api_types import TrendPoint
from jobbus.jobs.results import JobResults
from jobbus.model import Job, JobIndex, JobKey, RunKey

MAX_POINTS = 64
_FIRST_STEP_SECONDS = 5.0
_KEPT_SECONDS = 900
"""After its figures have gone: for a gap in them, or until its job is known to have ended."""
_BEGAN = struct.Struct("<d")
_FIELDS = TrendPoint.__struct_fields__
_WIDTH = len(_FIELDS)


class _Trend:
    __slots__ = ("began", "due", "run", "step", "values")

    def __init__(self, run: RunKey | None, now: float) -> None:
        self.run = run
        self.began = self.due = now
        self.step = _FIRST_STEP_SECONDS
        self.values = array("f")
        """Point after point: seconds since `began`, and then its figures or NaN."""

    @classmethod
    def decode(cls, stored: bytes, run: RunKey | None = None) -> "_Trend":
        trend = cls(run, *_BEGAN.unpack_from(stored))
        trend.values.extend(it for (it,) in struct.iter_unpack("<f", stored[_BEGAN.size :]))
        trend.step = max(trend.step, trend.values[-_WIDTH] * _WIDTH / len(trend.values))
        return trend

    def encode(self) -> bytes:
        return _BEGAN.pack(self.began) + struct.pack(f"<{len(self.values)}f", *self.values)

    def is_of(self, run: RunKey) -> bool:
        """One that began before any queue listed its job fits whichever run is listed."""
        return not self.run or self.run.is_same_run(run)

    def add(self, now: float, figures: list[float]) -> None:
        if len(self.values) == MAX_POINTS * _WIDTH:
            kept = range(0, len(self.values), 2 * _WIDTH)
            self.values = array("f", [it for at in kept for it in self.values[at : at + _WIDTH]])
            self.step = (now - self.began) / len(kept)
        self.values.extend(array("f", [now - self.began, *figures]))
        self.due = now + 0.9 * self.step  # ticks are not evenly spaced

    def points(self) -> tuple[TrendPoint, ...]:
        def point(seconds: float, *figures: float) -> TrendPoint:
            named = zip(_FIELDS[1:], figures, strict=True)
            known = {name: float(f"{it:.5g}") for name, it in named if not isnan(it)}
            return TrendPoint(time=self.began + seconds, **known)

        starts = range(0, len(self.values), _WIDTH)
        return tuple(point(*self.values[at : at + _WIDTH]) for at in starts)


class Trends:
    """Samples the results of running jobs."""

    def __init__(self) -> None:
        self._trends: dict[JobKey, _Trend] = {}
        self._sampled_at = 0.0

    def __contains__(self, key: JobKey) -> bool:
        return key in self._trends

    def sample(self, now: float, results: JobResults, index: JobIndex) -> list[JobKey]:
        """Return the jobs that have a new point."""
        if 0 <= now - self._sampled_at < _FIRST_STEP_SECONDS:
            return []
        self._sampled_at, sampled = now, []
        keys = {*results.usage, *results.progress}
        for key in self._trends.keys() - keys:
            if now > self._trends[key].due + _KEPT_SECONDS:
                del self._trends[key]
        for key in keys:
            trend, job = self._trends.get(key), index.get(key)
            run = RunKey.of(key, job) if job else None
            if trend and (now < trend.began or (run and run != trend.run and not trend.is_of(run))):
                trend = None
            if trend and now < trend.due:
                continue
            if not all(map(isnan, figures := _figures(key, results))):
                trend = self._trends[key] = trend or _Trend(run, now)
                trend.run = run or trend.run
                trend.add(now, figures)
                sampled.append(key)
        return sampled

    def of(self, key: JobKey, job: Job) -> tuple[TrendPoint, ...]:
        trend = self._trends.get(key)
        fits = trend and job.state != "pending" and trend.is_of(RunKey.of(key, job))
        return trend.points() if trend and fits else ()

    def encoded(self, run: RunKey) -> bytes:
        """Give a run's series as the history stores it, if there is one."""
        trend = self._trends.get(run.job)
        return trend.encode() if trend and trend.is_of(run) else b""

    def restore(self, run: RunKey, stored: bytes) -> None:
        """Go on from where the series was before a restart."""
        self._trends[run.job] = _Trend.decode(stored, run)


def stored_points(stored: bytes) -> tuple[TrendPoint, ...]:
    return _Trend.decode(stored).points() if stored else ()


def _figures(key: JobKey, results: JobResults) -> list[float]:
    """In the order of `TrendPoint`'s fields, with NaN for what is unknown."""
    progress, usage = results.progress.get(key), results.usage.get(key)
    figures = [
        *((progress.ratio, progress.rate) if progress else (None, None)),
        *((usage.cpu_ratio, usage.memory_ratio, usage.gpu_ratio) if usage else (None, None, None)),
    ]
    return [nan if it is None else it for it in figures]
