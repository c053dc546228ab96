"""What the queues, where this daemon has them, say of the jobs that report."""

from collections.abc import Sequence
from typing import NamedTuple

from jobbus.model import Job, Queue


class JobName(NamedTuple):
    """As in `JobMeters`."""

    scheduler: str
    job_id: str = ""
    key: str = ""


class Listing:
    def __init__(self, queues: Sequence[Queue] = ()) -> None:
        self.queues = queues
        self._by_id = {queue.scheduler: {job.id: job for job in queue.jobs} for queue in queues}
        self._by_key: dict[str, dict[str, Job]] = {}
        for queue in queues:
            by_key = self._by_key.setdefault(queue.runs_in or queue.scheduler, {})
            for job in queue.jobs:
                if queue.scheduler == "slurm":  # it may have started since, and have no nodes yet
                    by_key[job.native_id] = job
                by_key.update((key, job) for placement in job.placements for key in placement.keys)

    def find(self, name: JobName) -> Job | None:
        by_key, by_id = self._by_key.get(name.scheduler, {}), self._by_id.get(name.scheduler, {})
        return (by_key.get(name.key) if name.key else None) or by_id.get(name.job_id)

    def would_list(self, name: JobName) -> bool:
        """Whether a job that was listed, and is not now, must have gone."""
        its_own = [it for it in self.queues if name.scheduler in (it.scheduler, it.runs_in)]
        return bool(its_own) and not any(queue.unreadable for queue in its_own)
