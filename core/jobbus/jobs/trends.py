"""A few figures of each job over its run, thinned so that a long run takes no more room."""

from array import array
from collections import OrderedDict
from math import isnan, nan

from jobbus.jobs.api_types import TrendPoint
from jobbus.jobs.listed import MAX_ENDED
from jobbus.jobs.results import JobResults
from jobbus.model import Job, JobIndex, JobKey, RunKey

MAX_POINTS = 64
_FIRST_STEP_SECONDS = 5.0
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
    """Samples the results of running jobs, and keeps the series for a while after they end."""

    def __init__(self) -> None:
        self._live: dict[JobKey, _Trend] = {}
        self._past: OrderedDict[JobKey, _Trend] = OrderedDict()
        self._sampled_at = 0.0

    def sample(self, now: float, results: JobResults, index: JobIndex) -> None:
        if 0 <= now - self._sampled_at < _FIRST_STEP_SECONDS:
            return
        self._sampled_at = now
        points = {key: _figures(key, results) for key in {*results.usage, *results.progress}}
        keys = {key for key, figures in points.items() if not all(map(isnan, figures))}
        for key in self._live.keys() - keys:
            self._past[key] = self._live.pop(key)
        while len(self._past) > MAX_ENDED:
            self._past.popitem(last=False)
        for key in keys:
            run = RunKey.of(key, job) if (job := index.get(key)) else None
            trend = self._live.get(key) or self._past.pop(key, None)
            if not trend or now < trend.began or (run and not trend.is_of(run)):
                trend = _Trend(run, now)
            trend.run = run or trend.run
            self._live[key] = trend
            if now >= trend.due:
                trend.add(now, points[key])

    def of(self, key: JobKey, job: Job) -> tuple[TrendPoint, ...]:
        trend = self._live.get(key) or self._past.get(key)
        fits = trend and job.state != "pending" and trend.is_of(RunKey.of(key, job))
        return trend.points() if trend and fits else ()


def _figures(key: JobKey, results: JobResults) -> list[float]:
    """In the order of `TrendPoint`'s fields, with NaN for what is unknown."""
    progress, usage = results.progress.get(key), results.usage.get(key)
    figures = [
        *((progress.ratio, progress.rate) if progress else (None, None)),
        *((usage.cpu_ratio, usage.memory_ratio, usage.gpu_ratio) if usage else (None, None, None)),
    ]
    return [nan if it is None else it for it in figures]
