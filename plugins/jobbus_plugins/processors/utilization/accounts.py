"""GPU-seconds by account. They outlive jobs, and no job's series is needed for them."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from jobbus.model import SCHEDULER_LABELS, Envelope, Family, Job, JobKey, Queue, Row, Table
from jobbus.plugin import State

FAMILIES = tuple(
    Family(
        f"jobbus_account_gpu_{name}_seconds_total",
        help,
        (*SCHEDULER_LABELS, "queue", "account"),
        type="counter",
        summable=True,
    )
    for name, help in [
        ("allocated", "GPU-seconds that jobs have held, by the scheduler's word."),
        ("observed", "Those of them for which a node reported the GPU's utilization."),
        ("busy", "Utilization integrated over the observed seconds. Divide by observed."),
    ]
)

_Seconds = tuple[float, float, float]
_NONE: _Seconds = (0.0, 0.0, 0.0)


class Accounts:
    """Adds up allocated, observed and busy GPU-seconds for each account."""

    def __init__(self, state: State, by_user: bool) -> None:
        self._seconds = state.rows("gpu_seconds", tuple[float, float, float])
        self._counted_until = state.mapping("counted_until", tuple[str, float])
        self._by_user = by_user
        self._unconfirmed: defaultdict[Row, dict[str, tuple[float, float]]] = defaultdict(dict)

    def note_use(self, job: JobKey, observed: float, busy: float) -> None:
        """It counts once the next queue shows that the job was still running."""
        jobs = self._unconfirmed[job.cluster, job.scheduler]
        earlier = jobs.get(job.id, (0.0, 0.0))
        jobs[job.id] = earlier[0] + observed, earlier[1] + busy

    def count(self, snapshot: Envelope[Queue]) -> None:
        queue, until = snapshot.event, snapshot.time
        term, since = self._counted_until.get(snapshot.key, (None, until))
        since = since if term == queue.term else until
        self._counted_until[snapshot.key] = queue.term, until
        here = (snapshot.cluster, queue.scheduler)
        used = self._unconfirmed.pop(here, {})
        held: defaultdict[Row, float] = defaultdict(float)
        for job in queue.jobs:
            if job.gpus and job.start_time is not None:
                seconds = min(job.end_time or until, until) - max(job.start_time, since)
                row, gpu_seconds = self._row(here, job), job.gpus * max(0.0, seconds)
                held[row] += gpu_seconds
                observed, busy = used.get(job.id, (0.0, 0.0))
                if job.end_time and observed > gpu_seconds:
                    observed, busy = gpu_seconds, min(busy, gpu_seconds)
                if observed:
                    self._add(row, (0.0, observed, busy))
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

    def _row(self, here: Row, job: Job) -> Row:
        return *here, job.queue, job.account, job.user if self._by_user else ""

    def _add(self, row: Row, more: _Seconds) -> None:
        held, observed, busy = self._seconds.get(row, _NONE)
        self._seconds[row] = held + more[0], observed + more[1], busy + more[2]
