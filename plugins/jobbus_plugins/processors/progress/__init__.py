"""The `progress` processor."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import attrgetter, itemgetter

from msgspec.structs import replace

from jobbus.model import (
    Envelope,
    Fact,
    Job,
    JobEnded,
    Meter,
    Origin,
    Progress,
    Queue,
    Row,
    Table,
)
from jobbus.plugin import Processor, Register, Tick, hookimpl, matches_any
from jobbus_plugins.processors.job_tables import JobTables
from jobbus_plugins.processors.progress import alarms, tables
from jobbus_plugins.processors.progress.arrays import array_meters
from jobbus_plugins.processors.progress.estimates import (
    Estimate,
    estimate,
    go_by_earlier_runs,
    may_stall,
    whole_job_meter,
)
from jobbus_plugins.processors.progress.past_durations import PastDurations
from jobbus_plugins.processors.progress.settings import ProgressSettings
from jobbus_plugins.processors.progress.sources import MeterMetadata, Source, Sources, readings
from jobbus_plugins.processors.progress.state import ProgressState

_DAY = 86400
_KEPT_UNSEEN_DAYS = 2
_METER, _SOURCE = itemgetter(0), attrgetter("source")


class ProgressProcessor(Processor):
    """How far each job has got, when it will finish, and whether it has stalled."""

    inputs = (Queue, Progress, JobEnded)
    families = tables.FAMILIES
    order = 350  # after `utilization`, whose GPU figures go into the facts
    always_on = True
    settings: ProgressSettings

    def open(self) -> None:
        self._sources = Sources()
        self._tables = JobTables(*tables.LAYOUTS)
        self._with_history: dict[Origin, set[Row]] = {}
        self._looked_at: dict[Row, float] = {}
        self._swept_on_day = 0

    def process(self, tick: Tick) -> Iterator[Table | Fact]:
        self._now, self._today = tick.now, int(tick.now // _DAY)
        self._watches = tick.state.rows("watches", ProgressState)
        self._history = PastDurations(tick.state, self.settings.generic_names)
        self._events = alarms.AlarmEvents(tick)
        # The record of a job that ran says more of its size than that of one that has ended.
        endings = [(it, self._sources.job(_key_of(it))) for it in tick.facts(JobEnded)]
        due = self._take_snapshots(tick)
        for ending, job in endings:
            self._watches.pop(_key_of(ending), None)
            if job := job or self._sources.job(_key_of(ending)):
                self._history.learn(ending, job)
        for queue in tick.changed(Queue):
            due |= self._find_those_with_history(queue)
        for key in sorted(due):
            yield from self._look_at(key)
        yield from self._tables.take_changed()
        self._sweep()

    def _take_snapshots(self, tick: Tick) -> set[Row]:
        sources, due = self._sources, set[Row]()
        for queue in tick.gone(Queue):
            due |= sources.remove(queue.origin) | sources.see_queue(queue, live=False)
            due |= self._with_history.pop(queue.origin, set())
        for queue in tick.changed(Queue):
            due |= sources.see_queue(queue, live=True)
            arrays, departed = array_meters(queue, tick.state)
            for array_id in departed:
                self._watches.pop((queue.cluster, queue.event.scheduler, array_id), None)
            due |= sources.put(Source(queue.origin, arrays, queue.time, tick.now, queue.ttl, True))
        for gone in tick.gone(Progress):
            due |= sources.remove(gone.origin)
        for it in tick.changed(Progress):
            due |= sources.put(Source(it.origin, it.event.jobs, it.time, tick.now, it.ttl))
        return due

    def _find_those_with_history(self, queue: Envelope[Queue]) -> set[Row]:
        here = (queue.cluster, queue.event.scheduler)
        before = self._with_history.get(queue.origin, set())
        running = [job for job in queue.event.jobs if job.state == "running"]
        covered = self._history.covered(*here, running)
        self._with_history[queue.origin] = {(*here, job.id) for job in covered}
        return before | self._with_history[queue.origin]

    def _look_at(self, key: Row) -> Iterable[Fact]:
        job, entries, now = self._sources.job(key), self._sources.of(key), self._now
        if not (job.active if job else entries):
            self._tables.remove(key)
            self._looked_at.pop(key, None)
            return ()
        saved = self._watches.get(key)
        before = saved or ProgressState()
        if job and before.run != (job.attempt, job.start_time):
            before = (
                ProgressState() if before.run[1] else before
            )  # or else it was known before its queue
            before = replace(before, run=(job.attempt, job.start_time))
        metadata, read = MeterMetadata(entries), readings(entries, job)
        watch = before.with_suspension(job is not None and job.state == "suspended", now)
        unwatched = now - self._looked_at.get(key, watch.rhythm.moved_at) - metadata.usual_gap
        watch = watch.with_readings(read, unwatched if unwatched > 0 else 0.0)
        if read:
            self._looked_at[key] = now
        meters = list(map(_METER, read))
        outlook = self._outlook(key, job, watch, meters, metadata.checked_at)

        lateness = watch.lateness
        if job:  # with its queue gone, nothing is known of its limit
            limit = None if metadata.resumable or self._is_set_resumable(job) else job.time_limit
            if job.start_time and limit and outlook.remaining is not None:
                cut_off = job.start_time + watch.suspended_seconds + limit
                outlook.slack = cut_off - now - outlook.remaining
            lateness = alarms.judge_lateness(lateness, outlook, bool(meters), limit, now)
        stall = watch.stall.given(outlook.stalled, now)
        watch = replace(watch, stall=stall, lateness=lateness, seen_on_day=self._today)
        if saved or watch.tracks or lateness != before.lateness:
            self._watches[key] = watch

        origin = _origin(key[0], entries[0][0].origin.key if entries else key[1])
        self._tables.put(key, origin, *tables.rows(key, outlook, meters, watch, metadata.problems))
        if (stall.on, lateness.on) == (before.stall.on, before.lateness.on):
            return ()
        return self._events.facts(key, job, before, watch, outlook)

    def _outlook(
        self,
        key: Row,
        job: Job | None,
        watch: ProgressState,
        meters: list[Meter],
        checked_at: float,
    ) -> Estimate:
        elapsed = None
        if job and job.start_time:
            elapsed = max(0.0, self._now - job.start_time - watch.suspended_seconds)
        chosen = whole_job_meter(meters, watch, elapsed)
        outlook = estimate(chosen, watch, job.time_limit if job else None, self._now)
        # Steps are unequal, so earlier runs know better how long the rest will take.
        if job and elapsed is not None and (not chosen or chosen.source == "steps"):
            expected = self._history.expected_seconds(key[0], key[1], job, elapsed)
            if expected:
                go_by_earlier_runs(outlook, chosen, *expected, elapsed)
        if watch.suspended_at is None and {*map(_SOURCE, meters)} - {"steps"}:
            # Silence counts only up to when a collector last looked.
            outlook.silence = max(0.0, checked_at - watch.rhythm.moved_at)
            broken = watch.rhythm.is_broken(outlook.silence, self.settings)
            outlook.stalled = broken and may_stall(meters, chosen, watch)
        if outlook.stalled or watch.suspended_at is not None:
            outlook.remaining = None
        return outlook

    def _is_set_resumable(self, job: Job) -> bool:
        patterns = self.settings.resumable
        return bool(patterns) and any(
            matches_any(name, patterns) for name in (job.name, job.template) if name
        )

    def _sweep(self) -> None:
        """Forget the jobs whose ending no queue has told of."""
        if self._today != self._swept_on_day:
            self._swept_on_day = self._today
            for key, watch in list(self._watches.items()):
                if watch.seen_on_day < self._today - _KEPT_UNSEEN_DAYS:
                    del self._watches[key]


@lru_cache(4096)
def _origin(cluster: str, key: str) -> Origin:
    return Origin(cluster, f"of {key}")


def _key_of(ending: JobEnded) -> Row:
    return ending.cluster, ending.scheduler, ending.job_id


@hookimpl
def register_plugins(register: Register) -> None:
    register("progress", ProgressProcessor)
