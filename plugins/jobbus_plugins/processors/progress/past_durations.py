"""How long earlier successful runs of the same thing took."""

from heapq import nsmallest
from statistics import median

from jobbus.model import Job, JobEnded, Row
from jobbus.plugin import State, matches_any

MAX_KINDS = 20_000
_KEPT_RUNS = 9
_MIN_RUNS = 2
_MAX_SPREAD = 2.0
"""Runs that differ by more than this factor are no guide."""


class PastDurations:
    """Remembers how long each kind of job has taken."""

    def __init__(self, state: State, generic_names: tuple[str, ...]) -> None:
        self._runs = state.rows("history", tuple[float, tuple[float, ...]])
        self._generic_names = generic_names

    def learn(self, ending: JobEnded, job: Job) -> None:
        # A later attempt may have resumed from a checkpoint.
        if ending.outcome != "completed" or ending.attempt or not ending.run_seconds:
            return
        if not job.template and (not job.name or matches_any(job.name, self._generic_names)):
            return
        kind = _kind(ending.cluster, ending.scheduler, job)
        _, earlier = self._runs.get(kind, (0.0, ()))
        self._runs[kind] = ending.time, (*earlier, ending.run_seconds)[-_KEPT_RUNS:]
        if len(self._runs) > MAX_KINDS:
            for unused in nsmallest(MAX_KINDS // 10, self._runs, key=lambda it: self._runs[it][0]):
                del self._runs[unused]

    def covered(self, cluster: str, scheduler: str, jobs: list[Job]) -> list[Job]:
        """Keep the jobs of which something is expected."""
        # Most names have no history, and a name is quicker to look up than a kind.
        names = {kind[3] for kind, (_, runs) in self._runs.items() if len(runs) >= _MIN_RUNS}
        return [
            job
            for job in jobs
            if job.expected_seconds
            or (
                (job.template or job.name) in names and _kind(cluster, scheduler, job) in self._runs
            )
        ]

    def expected_seconds(
        self, cluster: str, scheduler: str, job: Job, elapsed: float
    ) -> tuple[float, str] | None:
        """Say how long the whole run should take, and on whose word."""
        _, runs = self._runs.get(_kind(cluster, scheduler, job), (0.0, ()))
        if job.attempt:
            return None
        if len(runs) < _MIN_RUNS:
            its_own = job.expected_seconds or 0.0
            return (its_own, "scheduler") if its_own > elapsed else None
        outliers = len(runs) // 4
        usual = sorted(runs)[outliers : len(runs) - outliers]
        longer = [seconds for seconds in usual if seconds > elapsed]
        if not longer or usual[-1] > _MAX_SPREAD * usual[0]:
            return None
        return median(longer), "history"


def _kind(cluster: str, scheduler: str, job: Job) -> Row:
    if job.template:
        return cluster, scheduler, job.queue, job.template
    return cluster, scheduler, job.user, job.name, f"{job.cpus or 0:g}", str(job.gpus or 0)
