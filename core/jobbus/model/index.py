"""Finding jobs in the queues."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from jobbus.model.events import Envelope
from jobbus.model.jobs import Job, JobKey, Queue
from jobbus.model.usage import Owner


class JobIndex:
    """Finds the jobs of some queues by key, by cgroup, by array and by node.

    Making one costs next to nothing. Each queue is indexed when first asked, once for all users.
    """

    def __init__(self, queues: Iterable[Envelope[Queue]] = ()) -> None:
        self._queues = {(it.cluster, it.event.scheduler): it for it in queues}

    def queue(self, cluster: str, scheduler: str) -> Envelope[Queue] | None:
        """Return a scheduler's queue."""
        return self._queues.get((cluster, scheduler))

    def get(self, key: JobKey) -> Job | None:
        """Return a job's record, in whatever state."""
        queue = self._queues.get((key.cluster, key.scheduler))
        return _lookups(queue.event).by_id.get(key.id) if queue else None

    def job_of(self, cluster: str, owner: Owner) -> JobKey | None:
        """Say whose a cgroup is. The job may have ended, or still be listed as pending."""
        for (its_cluster, scheduler), queue in self._queues.items():
            fits = (its_cluster, queue.event.cgroup_scheduler) == (cluster, owner.scheduler)
            if fits and (job := _lookups(queue.event).by_cgroup_key.get(owner.key)):
                return JobKey(cluster, scheduler, job.id)
        return None

    def tasks_of(self, array: JobKey) -> Sequence[Job]:
        """Return the records of an array's tasks."""
        queue = self.queue(array.cluster, array.scheduler)
        return _lookups(queue.event).by_array.get(array.id, ()) if queue else ()

    def on_node(self, cluster: str, node: str) -> list[JobKey]:
        """Name the running and suspended jobs on a node, which goes by its scheduler's name."""
        return [
            JobKey(cluster, scheduler, job.id)
            for (its_cluster, scheduler), queue in self._queues.items()
            if its_cluster == cluster
            for job in _lookups(queue.event).by_node.get(node, ())
        ]


class _Lookups:
    def __init__(self, queue: Queue) -> None:
        self._jobs, self._has_own_cgroups = queue.jobs, not queue.runs_in

    @cached_property
    def by_id(self) -> dict[str, Job]:
        return {job.id: job for job in self._jobs}

    @cached_property
    def by_cgroup_key(self) -> dict[str, Job]:
        # A job may have started since the poll, so that its record has no placement yet.
        unplaced = (it for it in self._jobs if not it.placements) if self._has_own_cgroups else ()
        jobs = {job.native_id: job for job in unplaced}
        placed = sorted((it for it in self._jobs if it.placements), key=lambda it: it.active)
        jobs.update((key, job) for job in placed for it in job.placements for key in it.keys)
        return jobs

    @cached_property
    def by_array(self) -> dict[str, list[Job]]:
        arrays: dict[str, list[Job]] = {}
        for job in self._jobs:
            if job.array:
                arrays.setdefault(job.array.id, []).append(job)
        return arrays

    @cached_property
    def by_node(self) -> dict[str, list[Job]]:
        nodes: dict[str, list[Job]] = {}
        for job in self._jobs:
            for node in {it.node for it in job.placements} if job.active else ():
                nodes.setdefault(node, []).append(job)
        return nodes


def _lookups(queue: Queue) -> _Lookups:
    """They are cached on the queue, and so are freed with it."""
    cache: dict[str, _Lookups] = vars(queue)
    return cache.get("lookups") or cache.setdefault("lookups", _Lookups(queue))
