"""How long earlier successful runs of the same thing took."""

from functools import lru_cache
from heapq import nsmallest
from statistics import median

from jobbus.model import Envelope, Job, JobEnded, Row
from jobbus.model.history import KEPT_RUNS, EarlierRuns, kind_of
from jobbus.plugin import State, matches_any

MAX_KINDS = 20_000
_MIN_RUNS = 2
_MAX_SPREAD = 2.0
"""Runs that differ by more than this factor are no guide."""


class PastDurations:
    """Says how long each kind of job takes, by the history.

    Where none is kept, as in a daemon with only a `prometheus` sink, it notes durations itself.
    """

    def __init__(self, state: State, generic_names: tuple[str, ...]) -> None:
        self._noted = state.rows("history", tuple[float, tuple[float, ...]])
        self._generic_names = generic_names
        self._from_history: dict[Row, dict[str, tuple[float, ...]]] = {}

    def see(self, snapshot: Envelope[EarlierRuns], has_gone: bool) -> None:
        where = snapshot.cluster, snapshot.event.scheduler
        self._from_history[where] = {it: runs for ids, runs in snapshot.event.groups for it in ids}
        if has_gone:
            del self._from_history[where]

    def learn(self, ending: JobEnded, job: Job) -> None:
        # A later attempt may have resumed from a checkpoint.
        if ending.outcome != "completed" or ending.attempt or not ending.run_seconds:
            return
        if self._is_generic(job) or (ending.cluster, ending.scheduler) in self._from_history:
            return
        kind = kind_of(ending.cluster, ending.scheduler, job)
        _, earlier = self._noted.get(kind, (0.0, ()))
        self._noted[kind] = ending.time, (*earlier, ending.run_seconds)[-KEPT_RUNS:]
        if len(self._noted) > MAX_KINDS:
            for unused in nsmallest(
                MAX_KINDS // 10, self._noted, key=lambda it: self._noted[it][0]
            ):
                del self._noted[unused]

    def covered(self, cluster: str, scheduler: str, jobs: list[Job]) -> list[Job]:
        """Keep the jobs of which something may be expected."""
        # Most names have no history, and a name is quicker to look up than a kind.
        names = {kind[3] for kind, (_, runs) in self._noted.items() if len(runs) >= _MIN_RUNS}
        known = self._from_history.get((cluster, scheduler), {})
        return [
            job
            for job in jobs
            if job.expected_seconds
            or (
                (job.id in known or (job.template or job.name) in names)
                and len(self._runs(cluster, scheduler, job)) >= _MIN_RUNS
            )
        ]

    def expected_seconds(
        self, cluster: str, scheduler: str, job: Job, elapsed: float
    ) -> tuple[float, str] | None:
        """Say how long the whole run should take, and on whose word."""
        if job.attempt:
            return None
        if len(runs := self._runs(cluster, scheduler, job)) < _MIN_RUNS:
            its_own = job.expected_seconds or 0.0
            return (its_own, "scheduler") if its_own > elapsed else None
        outliers = len(runs) // 4
        usual = sorted(runs)[outliers : len(runs) - outliers]
        longer = [seconds for seconds in usual if seconds > elapsed]
        if not longer or usual[-1] > _MAX_SPREAD * usual[0]:
            return None
        return median(longer), "history"

    def _runs(self, cluster: str, scheduler: str, job: Job) -> tuple[float, ...]:
        """What was noted before there was a history serves until that has enough."""
        runs = self._from_history.get((cluster, scheduler), {}).get(job.id, ())
        if len(runs) >= _MIN_RUNS:
            return () if self._is_generic(job) else runs
        return (
            self._noted.get(kind_of(cluster, scheduler, job), (0.0, ()))[1] if self._noted else ()
        )

    def _is_generic(self, job: Job) -> bool:
        return not job.template and _is_generic_name(job.name, self._generic_names)


@lru_cache(4096)
def _is_generic_name(name: str, patterns: tuple[str, ...]) -> bool:
    return not name or matches_any(name, patterns)
