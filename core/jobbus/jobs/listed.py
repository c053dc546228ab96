"""Which jobs there are: those in a queue, those that have lately ended, and those only measured."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from jobbus.model import (
    Envelope,
    Job,
    JobIndex,
    JobKey,
    JobState,
    Queue,
)
from jobbus.model.ranges import holds_index

Entry = tuple[JobKey, Job]

_ARRAY_STATES: tuple[JobState, ...] = ("running", "suspended", "pending", "unknown")


def id_order(job_id: str) -> tuple[int, str, int, str]:
    """Put 9 before 10, 6_9 before 6_10, and names after numbers."""
    head, _, tail = job_id.partition("_")
    return len(head) if head[:1].isdigit() and "-" not in head else 1000, head, len(tail), tail


class ListedJobs:
    """Lists and finds the jobs of the queues, and adds others that they do not list."""

    def __init__(self) -> None:
        self.index = JobIndex()
        self._latest: dict[str, Envelope[Queue]] = {}
        self._sorted: dict[str, list[Entry]] = {}
        """A cache, by the same keys."""

    def see_queue(self, snapshot: Envelope[Queue]) -> None:
        self._latest[snapshot.key] = snapshot
        self._reindex(snapshot.key)

    def withdraw(self, snapshot_key: str) -> None:
        if self._latest.pop(snapshot_key, None):
            self._reindex(snapshot_key)

    def count_tasks(self, array: JobKey) -> Counter[str]:
        counts = Counter[str]()
        for job in self.index.tasks_of(array):
            counts[job.outcome or job.state] += job.tasks
        return +counts

    def entries(self, measured: Collection[JobKey], ended: dict[JobKey, Job]) -> list[Entry]:
        """List every job once. `measured` are those that have figures."""
        entries: list[Entry] = []
        for queue in self._queues():
            if queue.key not in self._sorted:
                jobs = sorted(queue.event.jobs, key=lambda job: id_order(job.id))
                where = queue.cluster, queue.event.scheduler
                self._sorted[queue.key] = [(JobKey(*where, job.id), job) for job in jobs]
            entries += self._sorted[queue.key]
        unlisted = self._unlisted(ended | _only_measured(measured))
        return entries + sorted(unlisted, key=lambda it: id_order(it[1].id))

    def find(self, job_id: str, measured: Collection[JobKey]) -> list[Entry]:
        """Return the job of that id in each cluster and scheduler that has one."""
        found = dict(self._unlisted(_only_measured(it for it in measured if it.id == job_id)))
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
        return sorted(self._latest.values(), key=lambda it: (it.cluster, it.event.scheduler))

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

    def _unlisted(self, jobs: Mapping[JobKey, Job]) -> Iterator[Entry]:
        for key, job in jobs.items():
            whole = key._replace(id=job.array.id) if job.array else key
            if not (self.index.get(key) or self.index.tasks_of(whole)):
                yield key, job


def _only_measured(keys: Iterable[JobKey]) -> dict[JobKey, Job]:
    return {key: Job(id=key.id, state="running") for key in keys}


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
