"""One job in full, from its record, its results and its history."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from jobbus.jobs import rows
from jobbus.jobs.access import OTHERS_PROGRESS, Rights
from jobbus.jobs.advice import Flags, advise_unmeasured
from jobbus.jobs.api_types import JobDetail, JobView
from jobbus.jobs.listed import ListedJobs
from jobbus.jobs.results import JobResults
from jobbus.jobs.rosters import Entry, id_order
from jobbus.jobs.trends import Trends
from jobbus.model import Job, JobKey
from jobbus.model.names import NodeNames

_MOST_TASKS = 256


@dataclass(frozen=True)
class Details:
    """Makes them for one viewer."""

    listed: ListedJobs
    results: JobResults
    trends: Trends
    rights: Rights

    def row(self, key: JobKey, job: Job) -> JobView:
        queue = self.listed.index.queue(key.cluster, key.scheduler)
        return rows.job_view(key, job, self.results, self.rights.sees_output(job), queue)

    def request_flags(self, key: JobKey) -> Flags:
        queue = self.listed.index.queue(key.cluster, key.scheduler)
        return queue.event.request_flags if queue else {}

    def of(
        self, key: JobKey, job: Job, names: NodeNames, ended_tasks: Sequence[Entry]
    ) -> JobDetail:
        """`ended_tasks` are those of an array that the history has."""
        is_own = self.rights.sees_output(job)
        (usage, progress, _), trend = self.results.of(key, job, is_own), self.trends.of(key, job)
        if not is_own:
            trend = tuple(replace(it, progress=None, rate=None) for it in trend)
        lacks_agent = (
            job.state == "running" and job.placements and not self.results.usage_of(key, job)
        )
        return JobDetail(
            now=0.0,
            job=self.row(key, job),
            meters=tuple(sorted(progress.meters, key=lambda it: it.name)),
            nodes=tuple(rows.node_views(job, usage, names)),
            gpus=tuple(rows.gpu_views(usage, progress)),
            trend=trend,
            tasks=dict(self.listed.count_tasks(key).most_common()),
            task_rows=self._task_rows(key, ended_tasks),
            attributes=dict(job.attributes),
            unmeasured=usage.problem or ("no_agent" if lacks_agent else ""),
            log_problem=progress.problems[-1] if progress.problems else "",
            progress_hint=rows.progress_hint(job, progress) if is_own else "",
            withheld=OTHERS_PROGRESS if key in self.results.private and not is_own else "",
            advice=tuple(advise_unmeasured(job, self.request_flags(key))),
        )

    def _task_rows(self, array: JobKey, ended: Sequence[Entry]) -> tuple[JobView, ...]:
        tasks = [(array._replace(id=it.id), it) for it in self.listed.index.tasks_of(array)]
        tasks += (it for it in ended if not self.listed.lists(*it))
        tasks.sort(key=lambda it: (_interest(it[1]), id_order(it[1].id)))
        return tuple(self.row(*it) for it in tasks[:_MOST_TASKS] if it[1].tasks)


def _interest(job: Job) -> int:
    if job.state == "ended":
        return 3 if job.outcome in ("completed", "cancelled") else 0
    return 1 if job.active else 2
