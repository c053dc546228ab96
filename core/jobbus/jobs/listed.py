"""Which jobs there are: those in a queue, those that have lately ended, and those only measured."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from jobbus.jobs.results import JobResults
from jobbus.jobs.rosters import Entry, Roster
from jobbus.model import (
    Envelope,
    Job,
    JobIndex,
    JobKey,
    JobState,
    Owner,
    Queue,
)
from jobbus.model.own_jobs import EXEC, RunningCommands
from jobbus.model.ranges import holds_index

_ARRAY_STATES: tuple[JobState, ...] = ("running", "suspended", "pending", "unknown")


class ListedJobs:
    """Lists and finds the jobs of the queues, and adds others that they do not list."""

    def __init__(self) -> None:
        self.index = JobIndex()
        self._latest: dict[str, Envelope[Queue]] = {}
        self._rosters: dict[str, Roster] = {}
        """A cache, by the same keys."""
        self._ended: tuple[Mapping[JobKey, Job] | None, list[Roster]] = None, []
        """A cache of the rosters that were made of those."""
        self._unlisted: set[JobKey] | None = None
        """A cache of the measured jobs that no queue lists."""
        self._commands: dict[str, dict[JobKey, Job]] = {}

    def see_queue(self, snapshot: Envelope[Queue]) -> None:
        self._latest[snapshot.key] = snapshot
        self._reindex(snapshot.key)

    def see_commands(self, snapshot: Envelope[RunningCommands]) -> None:
        jobs = snapshot.event.jobs
        self._commands[snapshot.key] = {JobKey(snapshot.cluster, EXEC, it.id): it for it in jobs}

    def withdraw(self, snapshot_key: str) -> None:
        self._commands.pop(snapshot_key, None)
        if self._latest.pop(snapshot_key, None):
            self._reindex(snapshot_key)

    def count_tasks(self, array: JobKey) -> Counter[str]:
        counts = Counter[str]()
        for job in self.index.tasks_of(array):
            counts[job.outcome or job.state] += job.tasks
        return +counts

    def rosters(self, results: JobResults, ended: Mapping[JobKey, Job]) -> list[Roster]:
        """List every job once."""
        rosters = list(map(self._roster_of, self._queues()))
        if self._ended[0] is not ended:
            self._ended = ended, _rosters_of(it for it in ended.items() if not self.lists(*it))
        unqueued = self._unqueued(it for it in self._strays(results) if it not in ended)
        return [*rosters, *self._ended[1], *_rosters_of(unqueued.items())]

    def roster(self, cluster: str, scheduler: str) -> Roster | None:
        queue = self.index.queue(cluster, scheduler)
        return self._roster_of(queue) if queue else None

    def find(self, job_id: str, results: JobResults) -> list[Entry]:
        """Return the job of that id in each cluster and scheduler that has one."""
        found = self._unqueued(it for it in self._strays(results) if it.id == job_id)
        found = {key: job for key, job in found.items() if key.id == job_id}
        for queue in self._queues():
            key = JobKey(queue.cluster, queue.event.scheduler, job_id)
            if key not in found and (
                job := self.index.get(key) or self._by_alias(key, queue.event)
            ):
                found[key._replace(id=job.id)] = job
        return sorted(found.items())

    def _roster_of(self, queue: Envelope[Queue]) -> Roster:
        if queue.key not in self._rosters:
            place, event = (queue.cluster, queue.event.scheduler), queue.event
            self._rosters[queue.key] = Roster.of(place, event.jobs, event.reason_texts)
        return self._rosters[queue.key]

    def _reindex(self, snapshot_key: str) -> None:
        self._rosters.pop(snapshot_key, None)
        self._ended, self._unlisted = (None, []), None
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

    def lists(self, key: JobKey, job: Job) -> bool:
        """A queue may still list, under another id, the group of tasks that this stands for."""
        is_a_group = job.array and job.array.grouped
        others = (
            self.index.tasks_of(key._replace(id=job.array.id)) if job.array and is_a_group else ()
        )
        return bool(self.index.get(key)) or any(
            it.state == "ended" and it.array and it.array.grouped for it in others
        )

    def _strays(self, results: JobResults) -> set[JobKey]:
        is_new = self._unlisted is None
        keys = results.measured if is_new else results.newly_measured.union(self._unlisted or ())
        self._unlisted = {it for it in keys if it in results.measured and not self.index.get(it)}
        results.newly_measured.clear()
        return self._unlisted

    def _unqueued(self, measured: Iterable[JobKey]) -> dict[JobKey, Job]:
        """While a queue is stale, nodes know its jobs only by the names of their cgroups."""
        index = self.index
        jobs = {
            key: Job(id=key.id, state="running")
            for key in measured
            if not (index.tasks_of(key) or key.scheduler == EXEC)
            if not index.job_of(key.cluster, Owner(key.scheduler, key.id))
        }
        return jobs | {key: job for its in self._commands.values() for key, job in its.items()}


def _rosters_of(entries: Iterable[Entry]) -> list[Roster]:
    by_place = defaultdict(list)
    for key, job in entries:
        by_place[key.cluster, key.scheduler].append(job)
    return [Roster.of(place, jobs, {}) for place, jobs in sorted(by_place.items())]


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
