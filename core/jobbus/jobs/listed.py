"""Which jobs there are: those in a queue, those that have lately ended, and those only measured."""

from collections import Counter, OrderedDict, deque
from collections.abc import Collection, Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from jobbus.model import (
    POLLS_UNTIL_GONE,
    Envelope,
    Job,
    JobEnded,
    JobIndex,
    JobKey,
    JobState,
    JobSummary,
    Queue,
    RunKey,
)
from jobbus.model.ranges import holds_index

Entry = tuple[JobKey, Job]

_ARRAY_STATES: tuple[JobState, ...] = ("running", "suspended", "pending", "unknown")
MAX_ENDED = 10_000
_MAX_NEVER_RAN = 1000
"""Kept apart, or cancelling a large array would push out every closing summary."""


def id_order(job_id: str) -> tuple[int, str, int, str]:
    """Put 9 before 10, 6_9 before 6_10, and names after numbers."""
    head, _, tail = job_id.partition("_")
    return len(head) if head[:1].isdigit() and "-" not in head else 1000, head, len(tail), tail


class ListedJobs:
    """Lists and finds jobs, in the queues and among those that have left them."""

    def __init__(self) -> None:
        self.index = JobIndex()
        self._recent: dict[str, deque[Envelope[Queue]]] = {}
        """Each queue's last few snapshots, newest first: a job ends some polls after it left."""
        self._sorted: dict[str, list[Entry]] = {}
        """A cache, by the same keys."""
        self._ran: OrderedDict[JobKey, tuple[Job, JobSummary | None]] = OrderedDict()
        self._never_ran: OrderedDict[JobKey, tuple[Job, JobSummary | None]] = OrderedDict()

    def see_queue(self, snapshot: Envelope[Queue]) -> None:
        self._recent.setdefault(snapshot.key, deque(maxlen=POLLS_UNTIL_GONE)).appendleft(snapshot)
        self._reindex(snapshot.key)

    def withdraw(self, snapshot_key: str) -> None:
        if self._recent.pop(snapshot_key, None):
            self._reindex(snapshot_key)

    def see_ending(self, fact: JobEnded | JobSummary) -> None:
        """Call this before `see_queue`, while the job's last record may still be there."""
        key = fact.job
        earlier = self._ran.pop(key, None) or self._never_ran.pop(key, None)
        listed = (JobIndex([it]).get(key) for its in self._recent.values() for it in its)
        records = chain(earlier[:1] if earlier else (), listed)
        job = _ended(next((it for it in records if it and _is_about(fact, it)), None), fact)
        summary = fact if isinstance(fact, JobSummary) else None
        ran = job.start_time is not None or summary
        kept, most = (self._ran, MAX_ENDED) if ran else (self._never_ran, _MAX_NEVER_RAN)
        kept[key] = job, summary
        if len(kept) > most:
            kept.popitem(last=False)

    def count_tasks(self, array: JobKey) -> dict[str, int]:
        counts = Counter[str]()
        for job in self.index.tasks_of(array):
            counts[job.outcome or job.state] += job.tasks
        return dict((+counts).most_common())

    def summary(self, key: JobKey, job: Job) -> JobSummary | None:
        _, summary = self._ran.get(key, (None, None))
        return summary if summary and job.state == "ended" and _is_about(summary, job) else None

    def entries(self, measured: Collection[JobKey]) -> list[Entry]:
        """List every job once. `measured` are those that have figures."""
        entries: list[Entry] = []
        for queue in self._queues():
            if queue.key not in self._sorted:
                jobs = sorted(queue.event.jobs, key=lambda job: id_order(job.id))
                where = queue.cluster, queue.event.scheduler
                self._sorted[queue.key] = [(JobKey(*where, job.id), job) for job in jobs]
            entries += self._sorted[queue.key]
        return entries + sorted(self._unlisted(measured), key=lambda it: id_order(it[1].id))

    def find(self, job_id: str, measured: Collection[JobKey]) -> list[Entry]:
        """Return the job of that id in each cluster and scheduler that has one."""
        found = dict(self._unlisted(measured, job_id))
        for queue in self._queues():
            key = JobKey(queue.cluster, queue.event.scheduler, job_id)
            if key not in found and (
                job := self.index.get(key) or self._by_alias(key, queue.event)
            ):
                found[key._replace(id=job.id)] = job
        return sorted(found.items())

    def _reindex(self, snapshot_key: str) -> None:
        self._sorted.pop(snapshot_key, None)
        self.index = JobIndex(self._queues())

    def _queues(self) -> list[Envelope[Queue]]:
        newest = (its[0] for its in self._recent.values())
        return sorted(newest, key=lambda it: (it.cluster, it.event.scheduler))

    def _by_alias(self, key: JobKey, queue: Queue) -> Job | None:
        """Find a whole array, a task that waits in a group, or a job by its scheduler's raw id."""
        if tasks := self.index.tasks_of(key):
            return _whole_array(key.id, tasks)
        array_id, _, index = key.id.rpartition("_")
        if index.isdecimal() and len(index) < 20:
            for job in self.index.tasks_of(key._replace(id=array_id)):
                if job.array and holds_index(job.array.indexes, int(index)):
                    return job
        return next((job for job in queue.jobs if job.native_id == key.id), None)

    def _unlisted(
        self, measured: Collection[JobKey], only_id: str | None = None
    ) -> Iterator[Entry]:
        for key in {*measured, *self._ran, *self._never_ran}:
            if only_id not in (None, key.id) or self.index.get(key) or self.index.tasks_of(key):
                continue
            if key in measured:
                yield key, Job(id=key.id, state="running")
            else:
                yield key, (self._ran.get(key) or self._never_ran[key])[0]


def _start_of(fact: JobEnded | JobSummary) -> float | None:
    """Facts of format 1 have only the run's length."""
    return fact.start_time or (None if fact.run_seconds is None else fact.time - fact.run_seconds)


def _is_about(fact: JobEnded | JobSummary, job: Job) -> bool:
    run = RunKey(fact.job, fact.attempt, fact.submit_time, _start_of(fact))
    return fact.user == job.user and run.is_same_run(RunKey.of(fact.job, job))


def _ended(record: Job | None, fact: JobEnded | JobSummary) -> Job:
    job = record or Job(
        id=fact.job_id,
        state="ended",
        name=fact.job_name,
        user=fact.user,
        account=fact.account,
        queue=fact.queue,
        attempt=fact.attempt,
        submit_time=fact.submit_time,
    )
    started = _start_of(fact) or job.start_time
    job = replace(
        job, state="ended", reason="", outcome=fact.outcome, start_time=started, end_time=fact.time
    )
    if isinstance(fact, JobEnded):
        job = replace(job, exit_code=fact.exit_code, signal=fact.signal)
    held = {
        name: getattr(fact, name, None) for name in ("cpus", "gpus", "memory_bytes", "time_limit")
    }
    return replace(job, **{name: it for name, it in held.items() if it is not None})


def _whole_array(array_id: str, tasks: Sequence[Job]) -> Job:
    states = {task.state for task in tasks}
    first = tasks[0]
    return Job(
        id=array_id,
        state=next((it for it in _ARRAY_STATES if it in states), first.state),
        name=first.name,
        user=first.user,
        account=first.account,
        queue=first.queue,
        submit_time=first.submit_time,
    )
