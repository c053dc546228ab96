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
_request_of = attrgetter("queue", "cpus", "gpus")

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

OLDEST_ELIGIBLE = Family(
    "jobbus_oldest_eligible_seconds",
    "The longest that a job which could start has been waiting: no holds, dependencies or begin "
    "times. Absent if there is none.",
    OLDEST_PENDING.labels,
)

_ASKED_FOR = [
    Family(
        f"jobbus_pending_{field}",
        f"{field[:3].upper()}s that pending jobs ask for. Absent if that is not known of each.",
        _QUEUE_LABELS,
        summable=True,
    )
    for field in ("cpus", "gpus")
]

FAMILIES = (
    JOBS,
    PENDING,
    *_ASKED_FOR,
    OLDEST_PENDING,
    OLDEST_ELIGIBLE,
    RESTRICTED,
    JOB_INFO,
    *_JOB_FIGURES,
)


def tabulate(snapshot: Envelope[Queue], labels: QueueLabels) -> Iterator[Table]:
    yield from _queue_tables(snapshot, labels)
    yield from _job_tables(snapshot)


def _queue_tables(snapshot: Envelope[Queue], queue_labels: QueueLabels) -> Iterator[Table]:
    queue, origin = snapshot.event, snapshot.origin
    here = (snapshot.cluster, queue.scheduler)
    states: Counter[Row] = Counter()
    reasons: Counter[Row] = Counter()
    kinds = Counter(map(_kind_of, queue.jobs))
    for job in queue.jobs:
        if job.array:
            kinds[_kind_of(job)] += job.tasks - 1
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
    pending = [job for job in queue.jobs if job.state == "pending" and (not job.array or job.tasks)]
    requests = Counter(map(_request_of, pending))
    for job in pending:
        if job.array:
            requests[_request_of(job)] += job.tasks - 1
    for place, family in enumerate(_ASKED_FOR, 1):
        amounts: dict[str, float | None] = dict.fromkeys(names, 0)
        for request, tasks in requests.items():
            so_far, amount = amounts[name := labels[request[0]]], request[place]
            amounts[name] = None if so_far is None or amount is None else so_far + amount * tasks
        yield family.table({(*here, name): it for name, it in amounts.items()}, origin)
    ages = _oldest(pending, "submit_time", labels, snapshot.time)
    yield OLDEST_PENDING.table({(*here, it): max(0.0, age) for it, age in ages.items()}, origin)
    booting = [job for job in queue.jobs if job.booting]
    ages = _oldest(pending + booting, "eligible_time", labels, snapshot.time)
    yield OLDEST_ELIGIBLE.table({(*here, it): age for it, age in ages.items() if age >= 0}, origin)
    yield RESTRICTED.table({here: int(queue.restricted)}, origin)


def _oldest(jobs: list[Job], field: str, labels: dict[str, str], now: float) -> dict[str, float]:
    """Return the age of the earliest such time, by the label of each queue."""
    earliest: dict[str, float] = {}
    for name, since in map(attrgetter("queue", field), jobs):
        if since is not None and since < earliest.get(name, inf):
            earliest[name] = since
    ages: dict[str, float] = {}
    for name, since in earliest.items():
        ages[labels[name]] = max(now - since, ages.get(labels[name], -inf))
    return dict(sorted(ages.items()))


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
