"""All that the views show, kept up to date by a sink."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, TypeVar, cast, get_args

from msgspec.structs import replace

from jobbus.jobs import past_detail, rows
from jobbus.jobs.access import ERRORS, OTHERS_PROGRESS, PRIVATE_JOBS, Rights
from jobbus.jobs.advice import advise_unmeasured
from jobbus.jobs.api_types import (
    DaemonHealth,
    EventPage,
    HealthView,
    HistoryPage,
    JobDetail,
    JobList,
    Report,
)
from jobbus.jobs.events import MAX_EVENTS, Events
from jobbus.jobs.history_sink import HistoryContext
from jobbus.jobs.history_writer import HistoryWriter
from jobbus.jobs.listed import Entry, ListedJobs
from jobbus.jobs.past import PastJob, PastJobs
from jobbus.jobs.query import JobQuery, select
from jobbus.jobs.results import JobResults, gravest_first
from jobbus.jobs.trends import Trends
from jobbus.model import (
    Capacity,
    Envelope,
    Event,
    Fact,
    Health,
    Job,
    JobFigures,
    JobKey,
    Queue,
    Result,
    Snapshot,
)
from jobbus.model.history import RunAccounted
from jobbus.model.names import NodeNames
from jobbus.model.privacy import ADMIN, Privacy, Viewer
from jobbus.model.results import Flag, SilentNodes
from jobbus.plugin import Batch, Context, PluginError, Settings, Sink, SinkSettings
from jobbus.storage.history import HistoryError
from jobbus.storage.history.reading import Filters
from jobbus.storage.history.report import ReportKey

SnapshotT = TypeVar("SnapshotT", bound=Snapshot)

_KEPT = (Capacity, Health)


class AmbiguousJobError(PluginError):
    """More than one cluster or scheduler has a job of that id."""


class UnknownFlagError(PluginError):
    """A query names a flag that no processor has."""


class LiveJobs:
    """Answers questions about jobs, events and health. Any thread may call it."""

    def __init__(self, note: str = "", past: PastJobs | None = None) -> None:
        """`past` is the history that something else writes. Without it, one is kept in memory."""
        self._past = past or PastJobs()
        self._writer = None if past else HistoryWriter(self._past)
        self.note = note
        """Shown with every view, to say that it is a recording, for example."""
        self.public = False
        """Whether everyone may see all of it, as of the recording that comes with jobbus."""
        self._privacy = Privacy()
        self._lock = threading.Lock()
        self._now = 0.0
        self._ready = False
        self._listed, self._results = ListedJobs(), JobResults()
        self._trends, self._events = Trends(), Events()
        self._snapshots: dict[str, Envelope[Any]] = {}
        self._silent: dict[str, tuple[str, ...]] = {}
        self._flags = set[str](get_args(Flag))

    def update(self, batch: Batch) -> None:
        if self._writer:
            self._writer.write(batch)
        with self._lock:
            self._now, self._ready = batch.time or self._now, batch.ready
            self._privacy = batch.privacy
            numbers = batch.fact_numbers or count(self._events.last + 1)
            for number, fact in zip(numbers, batch.facts, strict=False):
                if number > self._events.last and not fact.event.internal:
                    self._events.add(number, fact)
            for key in batch.gone:
                self._listed.withdraw(key)
                self._snapshots.pop(key, None)
            for snapshot in batch.snapshots:
                if isinstance(snapshot.event, Queue):
                    self._listed.see_queue(cast(Envelope[Queue], snapshot))
                elif isinstance(snapshot.event, _KEPT):
                    self._snapshots[snapshot.key] = snapshot
            self._results.update(batch.results)
            self._flags |= batch.flags
            for result in batch.results:
                if isinstance(result, SilentNodes):
                    self._silent[result.cluster] = result.nodes
                elif isinstance(result, JobFigures):
                    self._flags.update(result.flags)
            self._trends.sample(self._now, self._results, self._listed.index)

    def jobs(self, query: JobQuery = JobQuery(), viewer: Viewer = ADMIN) -> JobList:  # noqa: B008
        with self._lock:
            rights = self._rights(viewer)
            query = replace(query, flags=tuple(map(self._known_flag, query.flags)))
            everyones = entries = self._listed.entries(
                self._results.measured(), self._past.recent()
            )
            # Before any filter or order, or those would give away what is left out.
            if not rights.viewer.sees_all:
                entries = [it for it in entries if rights.sees_job(*it)]
            results, withheld = self._results_for(rights, entries)
            if len(entries) < len(everyones) and not viewer.only_own:
                withheld = PRIVATE_JOBS
            fitting, states, flags = select(entries, query, results)
            page = fitting[query.offset :][: query.limit]
            return JobList(
                now=self._now,
                total=len(fitting),
                jobs=tuple(rows.job_view(key, job, results) for key, job in page),
                states=dict(states),
                flags={flag: flags[flag] for flag in gravest_first(flags)},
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

        def is_there(key: JobKey) -> bool:
            return cluster in ("", key.cluster) and scheduler in ("", key.scheduler)

        rights = self._rights(viewer)
        with self._lock:
            found = self._listed.find(job_id, self._results.measured())
        found = [it for it in found if is_there(it[0]) and rights.sees_job(*it)]
        past, problem = self._past_of(job_id, found, rights)
        if not found:
            found = [(it.key, past_detail.record_of(it)) for it in past if is_there(it.key)]
        if len(found) > 1:
            places = ", ".join(f"{key.cluster} ({key.scheduler})" for key, _ in found)
            raise AmbiguousJobError(
                f"there is a job {job_id} in each of {places}: name the cluster or scheduler"
            )
        if not found:
            return None
        ((key, job),) = found
        with self._lock:
            detail, flags = self._detail(key, job, rights), self._request_flags(key)
        for it in past:
            if past_detail.is_about(it, key, job):
                return past_detail.with_past(detail, it, flags, rights.sees_output(job))
        return replace(detail, note=problem or detail.note)

    def history(
        self, filters: Filters, limit: int, offset: int = 0, viewer: Viewer = ADMIN
    ) -> HistoryPage:
        return self._past.ended(filters, self._rights(viewer), limit, offset)

    def report(self, by: Sequence[ReportKey], filters: Filters, viewer: Viewer = ADMIN) -> Report:
        return self._past.report(by, filters, self._rights(viewer))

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
                for cluster, silent in self._silent.items()
                for node in silent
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

    def _known_flag(self, flag: str) -> str:
        if {flag, flag.lower()}.isdisjoint(self._flags):
            known = ", ".join(sorted(self._flags))
            raise UnknownFlagError(f"`flag` must be one of {known}, not {flag!r}")
        return flag if flag in self._flags else flag.lower()

    def _rights(self, viewer: Viewer) -> Rights:
        return Rights(ADMIN if self.public else viewer, self._privacy)

    def _results_for(self, rights: Rights, entries: list[Entry]) -> tuple[JobResults, str]:
        """Return the results that a viewer may see of these jobs, and say what is left out."""
        private = set() if rights.viewer.sees_all else self._results.private()
        if hidden := {
            key for key, job in entries if key in private and not rights.sees_output(job)
        }:
            return self._results.without_private(hidden), OTHERS_PROGRESS
        return self._results, ""

    def _detail(self, key: JobKey, job: Job, rights: Rights) -> JobDetail:
        results, withheld = self._results_for(rights, [(key, job)])
        (usage, progress, _), trend = results.of(key, job), self._trends.of(key, job)
        if not rights.sees_output(job):
            trend = tuple(replace(it, progress=None, rate=None) for it in trend)
        names = NodeNames(it.event for it in self._latest(Capacity) if it.cluster == key.cluster)
        return JobDetail(
            now=self._now,
            job=rows.job_view(key, job, results),
            meters=tuple(sorted(progress.meters, key=lambda it: it.name)),
            nodes=tuple(rows.node_views(job, usage, names)),
            gpus=tuple(rows.gpu_views(usage, progress)),
            trend=trend,
            tasks=dict(self._listed.count_tasks(key).most_common()),
            attributes=dict(job.attributes),
            unmeasured=usage.problem
            or (
                "no_agent"
                if job.state == "running" and job.placements and key not in results.usage
                else ""
            ),
            log_problem=progress.problems[-1] if progress.problems else "",
            progress_hint=rows.progress_hint(job, progress) if rights.sees_output(job) else "",
            note=self.note,
            withheld=withheld,
            advice=tuple(advise_unmeasured(job, self._request_flags(key))),
        )

    def _past_of(
        self, job_id: str, listed: list[Entry], rights: Rights
    ) -> tuple[list[PastJob], str]:
        """A job that is listed is shown even if the history fails. Then also say why it did."""
        job = listed[0][1] if listed else None
        is_array = bool(listed and self._listed.index.tasks_of(listed[0][0]))
        if job and job.state != "ended" and not (job.attempt or is_array):
            return [], ""
        try:
            return self._past.find(job.id if job else job_id, rights), ""
        except HistoryError:
            if not job:
                raise
            return [], "Its history cannot be read now."

    def _request_flags(self, key: JobKey) -> dict[str, str]:
        queue = self._listed.index.queue(key.cluster, key.scheduler)
        return queue.event.request_flags if queue else {}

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
    """Keeps a `LiveJobs` up to date."""

    recalls = MAX_EVENTS
    reads_history = True

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.live = LiveJobs(past=context.past if isinstance(context, HistoryContext) else None)

    @classmethod
    def inputs(cls, settings: SinkSettings) -> tuple[type[Event | Result], ...]:
        return Result, Fact, RunAccounted, Queue, *_KEPT

    def write(self, batch: Batch) -> None:
        self.live.update(batch)
