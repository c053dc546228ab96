"""The `progress` processor."""

from collections.abc import Iterator

from msgspec.structs import replace

from jobbus.model import (
    Envelope,
    Fact,
    Job,
    JobEnded,
    JobMeters,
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
from jobbus_plugins.processors.progress.history import History
from jobbus_plugins.processors.progress.outlook import Outlook, estimate, may_stall, whole_job_meter
from jobbus_plugins.processors.progress.settings import ProgressSettings
from jobbus_plugins.processors.progress.sources import Source, Sources, readings
from jobbus_plugins.processors.progress.watch import Watch

_DAY = 86400
_KEPT_UNSEEN_DAYS = 2


class ProgressProcessor(Processor):
    """How far each job has got, when it will finish, and whether it has stalled."""

    inputs = (Queue, Progress, JobEnded, Table)
    families = tables.FAMILIES
    order = 350  # after `utilization`, whose GPU figures go into the facts
    always_on = True
    settings: ProgressSettings

    def open(self) -> None:
        self._sources = Sources()
        self._tables = JobTables(*tables.LAYOUTS)
        self._announcer = alarms.Announcer()
        self._with_history: dict[Origin, set[Row]] = {}
        self._looked_at: dict[Row, float] = {}
        self._swept_on_day = 0

    def process(self, tick: Tick) -> Iterator[Table | Fact]:
        self._now = tick.now
        self._watches = tick.state.rows("watches", Watch)
        self._history = History(tick.state, self.settings.generic_names)
        self._announcer.see_tables(tick.tables)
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
            arrays = array_meters(queue, tick.state)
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

    def _look_at(self, key: Row) -> Iterator[Fact]:
        job, entries = self._sources.job(key), self._sources.of(key)
        if not (job.active if job else entries):
            self._tables.remove(key)
            self._looked_at.pop(key, None)
            return
        before = self._watches.get(key) or Watch()
        if job and before.run != (job.attempt, job.start_time):
            before = Watch() if before.run[1] else before  # or else it was known before its queue
            before = replace(before, run=(job.attempt, job.start_time))
        watch = before.with_suspension(bool(job and job.state == "suspended"), self._now)

        read = readings(entries, job)
        looked_at = self._looked_at.get(key, watch.rhythm.moved_at)
        usual_gap = max((source.ttl for source, _ in entries), default=0.0)
        watch = watch.with_readings(read, unwatched=max(0.0, self._now - looked_at - usual_gap))
        if read:
            self._looked_at[key] = self._now
        meters = [meter for meter, _ in read]
        outlook = self._outlook(key, job, watch, meters, entries)
        limit = job.time_limit if job and not self._is_resumable(job, entries) else None
        if job and job.start_time and limit and outlook.remaining is not None:
            cut_off = job.start_time + watch.suspended_seconds + limit
            outlook.slack = cut_off - self._now - outlook.remaining
        if job:  # with its queue gone, nothing is known of its limit
            watch = alarms.judge_lateness(watch, outlook, bool(meters), limit, self._now)
        watch = replace(
            watch,
            stall=watch.stall.given(outlook.stalled, self._now),
            seen_on_day=int(self._now // _DAY),
        )
        yield from self._announcer.facts(key, job, before, watch, outlook, self._now)
        if key in self._watches or watch.tracks or watch.lateness != before.lateness:
            self._watches[key] = watch

        problems = sorted({entry.problem for _, entry in entries if entry.problem})
        origin = Origin(key[0], f"of {entries[0][0].origin.key if entries else key[1]}")
        self._tables.put(key, origin, *tables.rows(key, outlook, meters, watch, problems))

    def _outlook(
        self,
        key: Row,
        job: Job | None,
        watch: Watch,
        meters: list[Meter],
        entries: list[tuple[Source, JobMeters]],
    ) -> Outlook:
        elapsed = expected = None
        if job and job.start_time:
            elapsed = max(0.0, self._now - job.start_time - watch.suspended_seconds)
            expected = self._history.expected_seconds(key[0], key[1], job, elapsed)
        chosen = whole_job_meter(meters, watch, elapsed)
        outlook = estimate(
            chosen, watch, expected, elapsed, job.time_limit if job else None, self._now
        )
        if watch.suspended_at is None and any(meter.source != "steps" for meter in meters):
            # Silence counts only up to when a collector last looked.
            checked_at = max(source.received_at for source, it in entries if it.meters)
            outlook.silence = max(0.0, checked_at - watch.rhythm.moved_at)
            broken = watch.rhythm.is_broken(outlook.silence, self.settings)
            outlook.stalled = broken and may_stall(meters, chosen, watch)
        if outlook.stalled or watch.suspended_at is not None:
            outlook.remaining = None
        return outlook

    def _is_resumable(self, job: Job | None, entries: list[tuple[Source, JobMeters]]) -> bool:
        names = [job.name, job.template] if job and self.settings.resumable else []
        configured = any(matches_any(name, self.settings.resumable) for name in names if name)
        return configured or any(entry.resumable for _, entry in entries)

    def _sweep(self) -> None:
        """Forget the jobs whose ending no queue has told of."""
        today = int(self._now // _DAY)
        if today != self._swept_on_day:
            self._swept_on_day = today
            for key, watch in list(self._watches.items()):
                if watch.seen_on_day < today - _KEPT_UNSEEN_DAYS:
                    del self._watches[key]


def _key_of(ending: JobEnded) -> Row:
    return ending.cluster, ending.scheduler, ending.job_id


@hookimpl
def register_plugins(register: Register) -> None:
    register("progress", ProgressProcessor)
