"""What the queues, where this daemon has them, say of the jobs that report."""

from collections.abc import Sequence
from typing import NamedTuple

from jobbus.model import Envelope, Job, Queue


class JobName(NamedTuple):
    """As in `JobMeters`."""

    scheduler: str
    job_id: str = ""
    key: str = ""


class Listing:
    def __init__(self, snapshots: Sequence[Envelope[Queue]] = ()) -> None:
        self.snapshots = snapshots
        queues = [it.event for it in snapshots]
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

    def would_list(self, name: JobName) -> float | None:
        """Return the time of the queue that should list the job, if one should."""
        its_own = [
            it for it in self.snapshots if name.scheduler in (it.event.scheduler, it.event.runs_in)
        ]
        whole = its_own and not any(it.event.unreadable for it in its_own)
        return its_own[0].time if whole else None
