"""All that the views show, kept up to date by a sink."""

import threading
from collections import Counter
from collections.abc import Iterator
from itertools import count
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from jobbus.jobs import rows, summary
from jobbus.jobs.access import ERRORS, OTHERS_PROGRESS, PRIVATE_JOBS, Rights
from jobbus.jobs.api_types import DaemonHealth, EventPage, HealthView, JobDetail, JobList
from jobbus.jobs.events import Events
from jobbus.jobs.figures import Figures, JobKey
from jobbus.jobs.listed import MAX_ENDED, Entry, ListedJobs
from jobbus.jobs.query import JobQuery, select
from jobbus.jobs.trends import Trends
from jobbus.model import (
    Capacity,
    Envelope,
    Event,
    Fact,
    GpuUsage,
    Health,
    Job,
    JobEnded,
    JobSummary,
    Origin,
    Progress,
    Queue,
    Snapshot,
    Table,
)
from jobbus.model.names import NodeNames
from jobbus.model.privacy import ADMIN, Privacy, Viewer
from jobbus.plugin import Batch, Context, Settings, Sink, SinkSettings

SnapshotT = TypeVar("SnapshotT", bound=Snapshot)

_KEPT = (Capacity, GpuUsage, Health, Progress)
_FACTS_PER_JOB = 4
_AGENT_UP = "jobbus_agent_up"


class AmbiguousJobError(LookupError):
    """More than one cluster or scheduler has a job of that id."""


class LiveJobs:
    """Any thread may call it. An update only stores what has changed; a question makes the rows."""

    def __init__(self, note: str = "") -> None:
        self.note = note
        """Shown with every view, to say that it is a recording, for example."""
        self.public = False
        """Whether everyone may see all of it, as of the recording that comes with jobbus."""
        self._privacy = Privacy()
        self._lock = threading.Lock()
        self._now = 0.0
        self._ready = False
        self._listed, self._figures = ListedJobs(), Figures()
        self._trends, self._events = Trends(), Events()
        self._snapshots: dict[str, Envelope[Any]] = {}
        self._agents: dict[Origin, Table] = {}

    def update(self, batch: Batch) -> None:
        with self._lock:
            self._now, self._ready = batch.time or self._now, batch.ready
            self._privacy = batch.privacy
            numbers = batch.fact_numbers or count(self._events.last + 1)
            for number, fact in zip(numbers, batch.facts, strict=False):
                if number > self._events.last:
                    self._events.add(number, fact)
                    if isinstance(fact.event, JobEnded | JobSummary):
                        self._listed.see_ending(fact.event)
            for key in batch.gone:
                self._listed.withdraw(key)
                self._snapshots.pop(key, None)
            for snapshot in batch.snapshots:
                if isinstance(snapshot.event, Queue):
                    self._listed.see_queue(cast(Envelope[Queue], snapshot))
                elif isinstance(snapshot.event, _KEPT):
                    self._snapshots[snapshot.key] = snapshot
            self._figures.update(batch.tables)
            self._agents |= {it.origin: it for it in batch.tables if it.family.name == _AGENT_UP}
            self._trends.sample(self._now, self._figures, self._listed)

    def jobs(self, query: JobQuery = JobQuery(), viewer: Viewer = ADMIN) -> JobList:  # noqa: B008
        with self._lock:
            rights, figures, withheld = self._rights(viewer), self._figures, ""
            everyones = entries = self._listed.entries(figures.seen())
            if not rights.viewer.sees_all:
                # Before any filter or order, or those would give away what is left out.
                entries = [it for it in entries if rights.sees_job(*it)]
                figures, withheld = self._figures_for(rights, entries)
                if len(entries) < len(everyones) and not viewer.only_own:
                    withheld = PRIVATE_JOBS
            fitting, states, flags = select(entries, query, figures)
            page = fitting[query.offset :][: query.limit]
            return JobList(
                now=self._now,
                total=len(fitting),
                jobs=tuple(rows.job_view(key, job, figures) for key, job in page),
                states=dict(states),
                flags=dict(flags),
                totals=_count_by_state(everyones) if rights.hidden_jobs else {},
                note=self.note,
                withheld=rights.hidden_jobs or withheld,
                only_user=viewer.name if viewer.only_own else "",
                ready=self._ready,
            )

    def job(
        self, job_id: str, cluster: str = "", scheduler: str = "", viewer: Viewer = ADMIN
    ) -> JobDetail | None:
        """Find one job, or an array. It is as if those that `viewer` may not see did not exist."""
        with self._lock:
            rights = self._rights(viewer)
            found = [
                (key, job)
                for key, job in self._listed.find(job_id, self._figures.seen())
                if cluster in ("", key[0]) and scheduler in ("", key[1])
                if rights.sees_job(key, job)
            ]
            if len(found) > 1:
                places = ", ".join(f"{key[0]} ({key[1]})" for key, _ in found)
                raise AmbiguousJobError(
                    f"there is a job {job_id} in each of {places}: name the cluster or scheduler"
                )
            return self._detail(*found[0], rights) if found else None

    def hidden_jobs(self, viewer: Viewer) -> str:
        return self._rights(viewer).hidden_jobs

    def events(self, after: int = 0, limit: int = 1000, viewer: Viewer = ADMIN) -> EventPage:
        """Give those that follow the number `after`. With -20, give the latest 20."""
        with self._lock:
            if after > self._events.last and not self._ready:
                return EventPage(last=after, now=self._now, note=self.note)  # still being recalled
            page = self._events.page(after, limit, self._rights(viewer))
            return replace(page, now=self._now, note=self.note)

    def health(self, viewer: Viewer = ADMIN) -> HealthView:
        with self._lock:
            nodes = {
                (cluster, node): DaemonHealth(cluster=cluster, node=node, up=False)
                for table in self._agents.values()
                for (cluster, node), up in table.items()
                if not up
            }
            for it in self._latest(Health):
                nodes[it.cluster, it.node] = DaemonHealth(
                    cluster=it.cluster,
                    node=it.node,
                    up=True,
                    time=it.time,
                    version=it.event.version,
                    plugins=tuple(p for p in it.event.plugins if p.role == "collector" or p.error),
                    drops=it.event.drops,
                )
            whole = tuple(sorted(nodes.values(), key=_trouble_first))
            shown = tuple(map(self._rights(viewer).health, whole))
            withheld = "" if shown == whole else ERRORS
            return HealthView(now=self._now, nodes=shown, note=self.note, withheld=withheld)

    def _rights(self, viewer: Viewer) -> Rights:
        return Rights(ADMIN if self.public else viewer, self._privacy)

    def _figures_for(self, rights: Rights, entries: list[Entry]) -> tuple[Figures, str]:
        """Give the figures that they may see of these jobs, and say what is missing from them."""
        active = [(key, job) for key, job in entries if job.active]
        own = {key for key, job in active if rights.sees_output(job)}
        if len(own) == len(active):
            return self._figures, ""
        reporting = self._figures.with_progress()
        lacks = any(key in reporting and key not in own for key, _ in active)
        return self._figures.with_output_of(own), OTHERS_PROGRESS if lacks else ""

    def _detail(self, key: JobKey, job: Job, rights: Rights) -> JobDetail:
        figures, withheld = self._figures_for(rights, [(key, job)])
        figures, trend = figures if job.active else Figures(), self._trends.of(key, job)
        if not rights.sees_output(job):
            trend = tuple(replace(it, progress=None, rate=None) for it in trend)
        names = NodeNames(it.event for it in self._latest(Capacity) if it.cluster == key[0])
        closing = self._listed.summary(key, job)
        return JobDetail(
            now=self._now,
            job=rows.job_view(key, job, figures),
            meters=tuple(rows.meter_views(key, job, figures, self._latest(Progress))),
            nodes=tuple(rows.node_views(key, job, figures, names)),
            gpus=tuple(rows.gpu_views(key, figures, self._latest(GpuUsage))),
            trend=trend,
            tasks=self._listed.count_tasks(key),
            log_problem=figures.labels("log_unreadable").get(key, ""),
            note=self.note,
            withheld=withheld,
            summary=closing,
            summary_lines=tuple(summary.describe(closing)) if closing else (),
            advice=tuple(summary.advise(closing) if closing else summary.advise_unmeasured(job)),
        )

    def _latest(self, kind: type[SnapshotT]) -> Iterator[Envelope[SnapshotT]]:
        return (it for it in self._snapshots.values() if isinstance(it.event, kind))


def _count_by_state(entries: list[Entry]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for _, job in entries:
        counts[job.state] += job.tasks
    return dict(+counts)


def _trouble_first(node: DaemonHealth) -> tuple[bool, bool, str, str]:
    return node.up, not any(plugin.error for plugin in node.plugins), node.cluster, node.node


class LiveJobsSink(Sink):
    """Keeps a board of jobs, events and health."""

    uncut = True
    recalls = _FACTS_PER_JOB * MAX_ENDED

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.live = LiveJobs()

    @classmethod
    def inputs(cls, settings: SinkSettings) -> tuple[type[Event | Table], ...]:
        return Table, Fact, Queue, *_KEPT

    def write(self, batch: Batch) -> None:
        self.live.update(batch)
