"""A few figures of each job over its run, thinned so that a long run takes no more room."""

from array import array
from collections import OrderedDict
from math import isnan, nan

from jobbus.jobs.api_types import TrendPoint
from jobbus.jobs.figures import Figures, JobKey
from jobbus.jobs.listed import MAX_ENDED, ListedJobs
from jobbus.model import Job

MAX_POINTS = 64
_FIRST_STEP_SECONDS = 5.0
_FIELDS = TrendPoint.__struct_fields__
_WIDTH = len(_FIELDS)

_Run = tuple[int, float | None] | None
"""The attempt and start time, where a queue says."""


class _Trend:
    __slots__ = ("began", "due", "run", "step", "values")

    def __init__(self, run: _Run, now: float) -> None:
        self.run = run
        self.began = self.due = now
        self.step = _FIRST_STEP_SECONDS
        self.values = array("f")
        """Point after point: seconds since `began`, and then its figures or NaN."""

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
    def __init__(self) -> None:
        self._live: dict[JobKey, _Trend] = {}
        self._past: OrderedDict[JobKey, _Trend] = OrderedDict()
        self._sampled_at = 0.0

    def sample(self, now: float, figures: Figures, listed: ListedJobs) -> None:
        if 0 <= now - self._sampled_at < _FIRST_STEP_SECONDS:
            return
        self._sampled_at = now
        ratios = [figures.column(f"{it}_utilization_ratio") for it in ("cpu", "memory", "gpu")]
        columns = [figures.column("progress_ratio"), figures.rates(), *ratios]
        keys = set[JobKey]().union(*columns)
        for key in self._live.keys() - keys:
            self._past[key] = self._live.pop(key)
        while len(self._past) > MAX_ENDED:
            self._past.popitem(last=False)
        for key in keys:
            job = listed.listed(key)
            run = (job.attempt, job.start_time) if job else None
            trend = self._live.get(key) or self._past.pop(key, None)
            if not trend or now < trend.began or (run and trend.run and run != trend.run):
                trend = _Trend(run, now)
            trend.run = run or trend.run
            self._live[key] = trend
            if now >= trend.due:
                trend.add(now, [column.get(key, nan) for column in columns])

    def of(self, key: JobKey, job: Job) -> tuple[TrendPoint, ...]:
        trend = self._live.get(key) or self._past.get(key)
        if not trend or job.state == "pending":
            return ()
        of_this_run = not trend.run or (
            trend.run[0] == job.attempt and abs((trend.run[1] or 0) - (job.start_time or 0)) < 1
        )
        return trend.points() if of_this_run else ()
