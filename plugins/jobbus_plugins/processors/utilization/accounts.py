"""GPU-seconds by account. They outlive jobs, and no job's series is needed for them."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from jobbus.model import SCHEDULER_LABELS, Envelope, Family, Job, JobKey, Queue, Row, Table
from jobbus.plugin import State
from jobbus_plugins.processors.clock import ClockSteps

FAMILIES = tuple(
    Family(
        f"jobbus_account_gpu_{name}_seconds_total",
        help,
        (*SCHEDULER_LABELS, "queue", "account"),
        type="counter",
        summable=True,
    )
    for name, help in [
        (
            "allocated",
            "GPU-seconds that jobs have held, by the scheduler's word. Suspensions are left out.",
        ),
        ("observed", "Those of them for which a node reported the GPU's utilization."),
        ("busy", "Utilization integrated over the observed seconds. Divide by observed."),
    ]
)

_Seconds = tuple[float, float, float]
_NONE: _Seconds = (0.0, 0.0, 0.0)


_REMEMBERED_SECONDS = 3600
"""A run that has left the queue may only have been left out of some replies."""


class _Run(Struct, frozen=True, array_like=True, gc=False):
    """An attempt that holds GPUs, as it was last listed. Saved state."""

    row: Row
    gpus: int
    attempt: int
    start_time: float
    end_time: float | None
    suspended_seconds: float | None
    suspended_since: float | None
    missing_since: float | None = None
    """If the queue has stopped listing it: the time up to which it has been counted."""

    def seconds_by(self, time: float) -> float:
        end = min(time, self.end_time or self.suspended_since or time)
        return max(0.0, end - self.start_time - (self.suspended_seconds or 0))


class Accounts:
    """Adds up allocated, observed and busy GPU-seconds for each account."""

    def __init__(self, state: State, by_user: bool) -> None:
        self._state = state
        self._seconds = state.rows("gpu_seconds", tuple[float, float, float])
        self._counted_until = state.mapping("counted_until", tuple[str, float])
        self._counted_from = state.mapping("counted_from", float)
        self._by_user = by_user
        self._clocks: defaultdict[str, ClockSteps] = defaultdict(ClockSteps)
        self._unconfirmed: defaultdict[Row, dict[str, tuple[float, float]]] = defaultdict(dict)

    def note_use(self, job: JobKey, observed: float, busy: float) -> None:
        """It counts once the next queue shows that the job was still running."""
        jobs = self._unconfirmed[job.cluster, job.scheduler]
        earlier = jobs.get(job.id, (0.0, 0.0))
        jobs[job.id] = earlier[0] + observed, earlier[1] + busy

    def count(self, snapshot: Envelope[Queue], uptime: float) -> None:
        """Add what each attempt has gained, by its own times, since it was last listed."""
        queue, until = snapshot.event, snapshot.time
        runs = self._state.mapping(f"gpu runs {snapshot.key}", _Run)
        term, since = self._counted_until.get(snapshot.key, (None, until))
        since += self._clocks[snapshot.key].since_last(until, uptime)
        if term != queue.term:  # the leader before has counted up to here
            since = self._counted_from[snapshot.key] = until
            runs.clear()
        baseline = self._counted_from.setdefault(snapshot.key, since)
        self._counted_until[snapshot.key] = queue.term, until

        here = (snapshot.cluster, queue.scheduler)
        used, listed = self._unconfirmed.pop(here, {}), set()
        held: defaultdict[Row, float] = defaultdict(float)
        for job in (it for it in queue.jobs if it.id in runs or (it.gpus and it.start_time)):
            before, run = runs.get(job.id), self._run_of(here, job)
            if before and not run and job.attempt == before.attempt:
                continue  # it is being cleaned up, and counts as missing until that is over
            listed.add(job.id)
            counted = before.seconds_by(before.missing_since or since) if before else 0.0
            if before and not (
                run and (run.attempt, run.start_time) == (before.attempt, before.start_time)
            ):
                if job.attempt > before.attempt:
                    end = job.requeue.time if job.requeue else job.submit_time
                    gained = before.seconds_by(min(end or since, until)) - counted
                    held[before.row] += before.gpus * max(0.0, gained)
                if not (run and run.attempt == before.attempt and not before.end_time):
                    before = None
                del runs[job.id]
            if not run:
                continue
            runs[job.id] = run
            if not before:  # what it ran long ago may have been counted, and then forgotten
                counted = run.seconds_by(max(baseline, since - _REMEMBERED_SECONDS))
            gpu_seconds = run.gpus * max(0.0, run.seconds_by(until) - counted)
            held[run.row] += gpu_seconds
            observed, busy = used.get(job.id, (0.0, 0.0))
            if job.state != "running" and observed > gpu_seconds:
                observed, busy = gpu_seconds, min(busy, gpu_seconds)
            if observed:
                self._add(run.row, (0.0, observed, busy))
        for job_id in runs.keys() - listed:
            left = runs[job_id].missing_since or since
            runs[job_id] = replace(runs[job_id], missing_since=left)
            if until > left + _REMEMBERED_SECONDS:
                del runs[job_id]
        for row, seconds in held.items():
            self._add(row, (seconds, 0.0, 0.0))

    def tables(self, snapshot: Envelope[Queue]) -> Iterator[Table]:
        here = (snapshot.cluster, snapshot.event.scheduler)
        rows = [(row, seconds) for row, seconds in self._seconds.items() if row[:2] == here]
        for column, family in enumerate(FAMILIES):
            labels = family.labels + ("user",) * self._by_user
            totals: Counter[Row] = Counter()
            for row, seconds in rows:
                totals.update({row[: len(labels)]: seconds[column]})
            yield replace(family, labels=labels).table(totals, snapshot.origin)

    def _run_of(self, here: Row, job: Job) -> _Run | None:
        # While a requeued job is being cleaned up, it still shows the last attempt's start.
        doubtful = job.booting or (job.state == "unknown" and job.requeue)
        if not job.gpus or job.start_time is None or doubtful:
            return None
        row = *here, job.queue, job.account, job.user if self._by_user else ""
        times = job.start_time, job.end_time, job.suspended_seconds, job.suspended_since
        return _Run(row, job.gpus, job.attempt, *times)

    def _add(self, row: Row, more: _Seconds) -> None:
        held, observed, busy = self._seconds.get(row, _NONE)
        self._seconds[row] = held + more[0], observed + more[1], busy + more[2]
