"""A queue as tables: counts of its jobs, and the series of each that is running."""

from collections import Counter
from collections.abc import Callable, Iterator
from math import inf
from operator import attrgetter

from jobbus.model import JOB_LABELS, SCHEDULER_LABELS, Envelope, Family, Job, Queue, Row, Table
from jobbus_plugins.processors.columns import column
from jobbus_plugins.processors.queue_labels import OTHER_LISTS, QueueLabels

_STATES = ("pending", "running", "suspended")
_QUEUE_LABELS = (*SCHEDULER_LABELS, "queue")
_kind_of = attrgetter("queue", "state", "reason")

JOBS = Family(
    "jobbus_jobs",
    "Jobs that are pending, running or suspended. An array counts as its tasks.",
    (*_QUEUE_LABELS, "state"),
    summable=True,
)
PENDING = Family(
    "jobbus_pending_jobs",
    "Pending jobs, by the scheduler's reason.",
    (*_QUEUE_LABELS, "reason"),
    summable=True,
)
OLDEST_PENDING = Family(
    "jobbus_oldest_pending_seconds",
    "Time since the oldest pending job was submitted or requeued.",
    _QUEUE_LABELS,
)
RESTRICTED = Family(
    "jobbus_queue_restricted",
    "1 if the scheduler is known to hide other users' jobs from jobbus, else 0.",
    SCHEDULER_LABELS,
)
JOB_INFO = Family(
    "jobbus_job_info",
    "Always 1, for each running or suspended job.",
    (*JOB_LABELS, "job_name", "user", "account", "queue"),
    scope="job",
)


def _per_job(name: str, help: str, summable: bool = False) -> Family:
    return Family(f"jobbus_job_{name}", help, JOB_LABELS, summable=summable, scope="job")


_JOB_FIGURES: dict[Family, Callable[[Job], float | None]] = {
    _per_job("allocated_cpus", "CPUs that the job holds.", True): attrgetter("cpus"),
    _per_job("allocated_gpus", "GPUs that the job holds.", True): attrgetter("gpus"),
    _per_job("allocated_memory_bytes", "Memory that the job holds.", True): attrgetter(
        "memory_bytes"
    ),
    _per_job("start_time_seconds", "When the job started, in Unix time."): attrgetter("start_time"),
    _per_job("time_limit_seconds", "The job's time limit; absent if it has none."): attrgetter(
        "time_limit"
    ),
    _per_job("suspended", "1 if the job is suspended, else 0.", True): lambda job: int(
        job.state == "suspended"
    ),
}

FAMILIES = (JOBS, PENDING, OLDEST_PENDING, RESTRICTED, JOB_INFO, *_JOB_FIGURES)


def tabulate(snapshot: Envelope[Queue], labels: QueueLabels) -> Iterator[Table]:
    yield from _queue_tables(snapshot, labels)
    yield from _job_tables(snapshot)


def _queue_tables(snapshot: Envelope[Queue], queue_labels: QueueLabels) -> Iterator[Table]:
    queue, origin = snapshot.event, snapshot.origin
    here = (snapshot.cluster, queue.scheduler)
    states: Counter[Row] = Counter()
    reasons: Counter[Row] = Counter()
    oldest: dict[str, float] = {}
    kinds = Counter(map(_kind_of, queue.jobs))
    for job in queue.jobs:
        if job.array:
            kinds[_kind_of(job)] += job.tasks - 1
        since = job.submit_time
        is_older = since is not None and since < oldest.get(job.queue, inf)
        if is_older and job.state == "pending" and job.tasks:
            oldest[job.queue] = since or 0.0
    if lists := {name for name, _, _ in kinds if queue_labels.of(name) == OTHER_LISTS}:
        queue_labels.admit((job.queue, job.user) for job in queue.jobs if job.queue in lists)
    labels = {name: queue_labels.of(name) for name, _, _ in kinds}
    for (name, state, reason), tasks in kinds.items():
        states[labels[name], state] += tasks
        if state == "pending" and tasks:
            reasons[labels[name], reason] += tasks
    names = sorted({*queue.queues, *(name for name, _ in states)})
    counts = {(*here, name, state): states[name, state] for name in names for state in _STATES}
    yield JOBS.table(counts, origin)
    yield PENDING.table({(*here, *row): count for row, count in sorted(reasons.items())}, origin)
    oldest_last = sorted(oldest.items(), key=lambda it: -it[1])
    ages = {(*here, labels[name]): max(0.0, snapshot.time - since) for name, since in oldest_last}
    yield OLDEST_PENDING.table(ages, origin)
    yield RESTRICTED.table({here: int(queue.restricted)}, origin)


def _job_tables(snapshot: Envelope[Queue]) -> Iterator[Table]:
    cluster, scheduler, origin = snapshot.cluster, snapshot.event.scheduler, snapshot.origin
    jobs = [job for job in snapshot.event.jobs if job.active]
    described: list[Row] = [
        (cluster, scheduler, job.id, job.name, job.user, job.account, job.queue) for job in jobs
    ]
    yield Table(JOB_INFO, origin, described, [1] * len(jobs))
    rows: list[Row] = [(cluster, scheduler, job.id) for job in jobs]
    for family, figure in _JOB_FIGURES.items():
        yield column(family, rows, list(map(figure, jobs)), origin)
