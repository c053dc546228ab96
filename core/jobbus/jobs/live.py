"""All that the views show, kept up to date by a sink."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from itertools import chain, count
from math import inf
from typing import Any, cast, get_args

from msgspec.structs import replace

from jobbus.jobs import past_detail
from jobbus.jobs.access import ERRORS, OTHERS_PROGRESS, PRIVATE_JOBS, Rights
from jobbus.jobs.api_types import (
    EventPage,
    HealthView,
    HistoryPage,
    JobDetail,
    JobList,
    NodeList,
    Reason,
    Report,
    Stale,
)
from jobbus.jobs.details import Details
from jobbus.jobs.events import RECALLED_EVENTS, EventFilter, Events
from jobbus.jobs.health import Daemons
from jobbus.jobs.history_sink import HistoryContext
from jobbus.jobs.history_writer import HistoryWriter
from jobbus.jobs.listed import ListedJobs
from jobbus.jobs.nodes import NodeQuery, Nodes, node_list
from jobbus.jobs.past import PastJob, PastJobs
from jobbus.jobs.query import JobQuery, Selection, added
from jobbus.jobs.results import JobResults, gravest_first
from jobbus.jobs.rosters import Entry, Roster
from jobbus.jobs.rows import usage_by_steps
from jobbus.jobs.staleness import Collector, Staleness
from jobbus.jobs.trends import Trends
from jobbus.model import (
    Capacity,
    Envelope,
    Event,
    Fact,
    GpuUsage,
    Health,
    JobFigures,
    JobKey,
    Queue,
    Result,
    SchedulerLatency,
)
from jobbus.model.history import RunAccounted
from jobbus.model.own_jobs import RunningCommands, StepUsage
from jobbus.model.privacy import ADMIN, Privacy, Viewer
from jobbus.model.results import Flag, SilentNodes
from jobbus.plugin import Batch, Context, PluginError, Settings, Sink, SinkSettings
from jobbus.storage.history import HistoryError
from jobbus.storage.history.reading import Filters
from jobbus.storage.history.report import ReportKey

_EVERY_JOB, _EVERY_EVENT = JobQuery(), EventFilter()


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
        self._staleness, self._daemons = Staleness(), Daemons()
        self._nodes = Nodes()
        self._pollers: dict[str, Envelope[SchedulerLatency]] = {}
        self._stale: dict[Collector, Stale] = {}
        self._flags = set[str](get_args(Flag))

    @classmethod
    def of_history(cls, past: PastJobs) -> "LiveJobs":
        """Answer from a history alone."""
        live = cls(past=past)
        live.update(Batch(time=time.time()))
        return live

    def update(self, batch: Batch) -> None:
        if self._writer:
            self._writer.write(batch)
        with self._lock:
            self._now, self._ready = batch.time or self._now, batch.ready
            self._privacy = batch.privacy
            numbers = batch.fact_numbers or count(self._events.last + 1)
            for number, fact in zip(numbers, batch.facts, strict=False):
                if number > self._events.last:
                    self._events.add(number, fact)
            self._events.trim()
            self._take_snapshots(batch)
            self._results.update(batch.results)
            self._flags |= batch.flags
            for result in batch.results:
                if isinstance(result, SilentNodes):
                    self._daemons.see_silent(result)
                elif isinstance(result, JobFigures):
                    self._flags.update(result.flags)
            self._trends.sample(self._now, self._results, self._listed.index)

    def jobs(self, query: JobQuery = _EVERY_JOB, viewer: Viewer = ADMIN) -> JobList:
        with self._lock:
            rights, results = self._rights(viewer), self._results
            query = replace(query, flags=tuple(map(self._known_flag, query.flags)))
            ended, results.final = self._past.recent()
            everyones = self._listed.rosters(results, ended)
            found = Selection(everyones, query, results, rights)
            withheld = OTHERS_PROGRESS if found.hides_progress() else ""
            if _length(found.visible) < _length(everyones) and not viewer.only_own:
                withheld = PRIVATE_JOBS
            flags, details = (
                Counter(chain.from_iterable(found.flags.values())),
                self._details(rights),
            )
            idle = (
                results.usage.get(key) for key, its in found.flags.items() if "idle_gpus" in its
            )
            sees_gpus = any(it.idle_gpus is not None for it in results.usage.values())
            states = (
                Counter({it: len(its) for it, its in r.by_state.items()}) for r in found.counted
            )
            return JobList(
                now=self._now,
                total=found.total,
                jobs=tuple(details.row(*it) for it in found.page()),
                states=added(states),
                flags={flag: flags[flag] for flag in gravest_first(flags)},
                job_counts=added(it.job_counts for it in found.counted),
                reasons=_reasons(found.counted),
                idle_gpus=sum(it.idle_gpus or 0 for it in idle if it) if sees_gpus else None,
                stale=self._stale_for(rights),
                totals=added(it.job_counts for it in everyones) if rights.hidden_jobs else {},
                note=self.note,
                withheld=rights.hidden_jobs or withheld,
                only_user=viewer.name if viewer.only_own else "",
                ready=self._ready,
            )

    def job(
        self,
        job_id: str,
        cluster: str = "",
        scheduler: str = "",
        viewer: Viewer = ADMIN,
        at: float = inf,
    ) -> JobDetail | None:
        """Find one job, or an array. It is as if those that `viewer` may not see did not exist.

        An id may have been used again, so `at` can give a time by which the job was submitted.
        """

        def is_there(key: JobKey) -> bool:
            return cluster in ("", key.cluster) and scheduler in ("", key.scheduler)

        rights = self._rights(viewer)
        with self._lock:
            found = self._listed.find(job_id, self._results)
        found = [it for it in found if is_there(it[0]) and rights.sees_job(*it)]
        found = [(key, it) for key, it in found if it.attempt or (it.submit_time or 0) <= at + 1]
        past, problem = self._past_of(job_id, found, rights, at)
        found = found or [(it.key, past_detail.record_of(it)) for it in past if is_there(it.key)]
        if len(found) > 1:
            places = ", ".join(f"{key.cluster} ({key.scheduler})" for key, _ in found)
            raise AmbiguousJobError(
                f"there is a job {job_id} in each of {places}: name the cluster or scheduler"
            )
        if not found:  # the name of a group of tasks changes as they start
            array, is_a_group, _ = job_id.partition("_[")
            return self.job(array, cluster, scheduler, viewer, at) if is_a_group else None
        ((key, job),) = found
        its_past = next((it for it in past if past_detail.is_about(it, key, job)), None)
        tasks = past_detail.ended_tasks(its_past) if its_past and its_past.is_array else ()
        with self._lock:
            details, self._results.final = self._details(rights), self._past.recent()[1]
            names = self._nodes.names(key.cluster)
            detail, flags = details.of(key, job, names, tasks), details.request_flags(key)
            detail = replace(
                detail, now=self._now, note=problem or self.note, stale=self._stale_for(rights)
            )
        if not its_past:
            return detail
        return past_detail.with_past(detail, its_past, flags, rights.sees_output(job))

    def history(
        self, filters: Filters, limit: int, offset: int = 0, viewer: Viewer = ADMIN
    ) -> HistoryPage:
        return self._past.ended(filters, self._rights(viewer), limit, offset)

    def report(self, by: Sequence[ReportKey], filters: Filters, viewer: Viewer = ADMIN) -> Report:
        return self._past.report(by, filters, self._rights(viewer))

    def nodes(self, query: NodeQuery, viewer: Viewer = ADMIN) -> NodeList:
        with self._lock:
            rights = self._rights(viewer)
            listing = node_list(self._nodes, query, self._details(rights))
            return replace(listing, now=self._now, note=self.note, stale=self._stale_for(rights))

    def hidden_jobs(self, viewer: Viewer) -> str:
        return self._rights(viewer).hidden_jobs

    def events(
        self,
        after: int = 0,
        limit: int = 1000,
        viewer: Viewer = ADMIN,
        wanted: EventFilter = _EVERY_EVENT,
        offset: int | None = None,
    ) -> EventPage:
        """Give those that follow the number `after`. With -20, give the latest 20.

        With an `offset`, give them by their times, the latest first, and fold arrays.
        """
        with self._lock:
            rights = self._rights(viewer)
            if offset is not None:
                page = self._events.latest(offset, limit, wanted, rights)
            elif after > self._events.last and not self._ready:
                page = EventPage(last=after)  # still being recalled
            else:
                page = self._events.following(after, limit, wanted, rights)
            return replace(page, now=self._now, note=self.note, stale=self._stale_for(rights))

    def health(self, viewer: Viewer = ADMIN) -> HealthView:
        with self._lock:
            rights, whole = self._rights(viewer), self._daemons.views(self._now, self._stale)
            shown = list(map(rights.health, whole))
            return HealthView(
                now=self._now,
                nodes=tuple(shown),
                stale=self._stale_for(rights),
                note=self.note,
                withheld="" if shown == whole else ERRORS,
            )

    def _take_snapshots(self, batch: Batch) -> None:
        for key in self._staleness.to_forget(batch.gone, self._now, self._daemons.reports.values()):
            self._listed.withdraw(key)
            self._daemons.withdraw(key)
            self._pollers.pop(key, None)
        for snapshot in cast(Sequence[Envelope[Any]], batch.snapshots):
            match snapshot.event:
                case Queue():
                    self._listed.see_queue(snapshot)
                    self._staleness.see(snapshot, self._now)
                case Health():
                    self._daemons.see(snapshot, self._now)
                case RunningCommands():
                    self._listed.see_commands(snapshot)
                case Capacity() | GpuUsage():
                    self._nodes.see(snapshot)
                case SchedulerLatency():
                    self._pollers[snapshot.key] = snapshot
        for it in cast(Sequence[Envelope[Any]], batch.snapshots):
            if isinstance(it.event, StepUsage):  # after the queue that came with it
                self._results.by_scheduler = usage_by_steps(it, self._listed.index)
        reports, pollers = self._daemons.reports.values(), self._pollers.values()
        self._stale = dict(self._staleness.stale(self._now, reports, pollers))
        self._nodes.withdraw(
            batch.gone, {(it.cluster, it.scheduler) for it in self._stale.values()}
        )

    def _known_flag(self, flag: str) -> str:
        if {flag, flag.lower()}.isdisjoint(self._flags):
            known = ", ".join(sorted(self._flags))
            raise UnknownFlagError(f"`flag` must be one of {known}, not {flag!r}")
        return flag if flag in self._flags else flag.lower()

    def _rights(self, viewer: Viewer) -> Rights:
        return Rights(ADMIN if self.public else viewer, self._privacy)

    def _details(self, rights: Rights) -> Details:
        return Details(self._listed, self._results, self._trends, rights)

    def _stale_for(self, rights: Rights) -> tuple[Stale, ...]:
        stale = self._stale.values()
        return tuple(it if rights.viewer.sees_all else replace(it, error="") for it in stale)

    def _past_of(
        self, job_id: str, listed: list[Entry], rights: Rights, at: float
    ) -> tuple[list[PastJob], str]:
        """A job that is listed is shown even if the history fails. Then also say why it did."""
        job = listed[0][1] if listed else None
        is_array = bool(listed and self._listed.index.tasks_of(listed[0][0]))
        if job and job.state != "ended" and not (job.attempt or is_array):
            return [], ""
        try:
            return self._past.find(job.id if job else job_id, rights, inf if job else at), ""
        except HistoryError:
            if not job:
                raise
            return [], "Its history cannot be read now."


def _length(rosters: list[Roster]) -> int:
    return sum(len(it.entries) for it in rosters)


def _reasons(rosters: list[Roster]) -> tuple[Reason, ...]:
    texts = {reason: text for it in rosters for reason, text in it.reason_texts.items()}
    counts = Counter(added(it.reason_counts for it in rosters)).most_common()
    return tuple(Reason(reason, texts.get(reason, ""), jobs) for reason, jobs in counts if reason)


class LiveJobsSink(Sink):
    """Keeps a `LiveJobs` up to date."""

    recalls = RECALLED_EVENTS
    reads_history = True

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.live = LiveJobs(past=context.past if isinstance(context, HistoryContext) else None)

    @classmethod
    def inputs(cls, settings: SinkSettings) -> tuple[type[Event | Result], ...]:
        return (
            *(Result, Fact, RunAccounted, Queue, RunningCommands, StepUsage),
            *(Health, SchedulerLatency, Capacity, GpuUsage),
        )

    def write(self, batch: Batch) -> None:
        self.live.update(batch)
