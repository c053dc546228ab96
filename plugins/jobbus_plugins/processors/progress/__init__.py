"""The `progress` processor."""

from collections.abc import Iterator
from functools import lru_cache
from operator import itemgetter

from msgspec.structs import replace

from jobbus.model import (
    Envelope,
    Fact,
    Job,
    JobEnded,
    JobKey,
    JobProgress,
    Meter,
    Origin,
    Progress,
    Queue,
    RunKey,
    Table,
)
from jobbus.model.history import EarlierRuns
from jobbus.plugin import Processor, Register, Tick, hookimpl, matches_any
from jobbus_plugins.processors.clock import ClockSteps
from jobbus_plugins.processors.job_tables import JobTables
from jobbus_plugins.processors.progress import alarms, stalls, tables
from jobbus_plugins.processors.progress.accuracy import ERROR, Accuracy, with_prediction
from jobbus_plugins.processors.progress.arrays import array_meters
from jobbus_plugins.processors.progress.estimates import (
    Estimate,
    estimate_by_meter,
    go_by_earlier_runs,
    job_progress,
)
from jobbus_plugins.processors.progress.past_durations import PastDurations
from jobbus_plugins.processors.progress.settings import ProgressSettings
from jobbus_plugins.processors.progress.sources import MeterMetadata, Source, Sources, readings
from jobbus_plugins.processors.progress.state import ProgressState
from jobbus_plugins.processors.progress.whole_job import RunTimes, whole_job_meter

_DAY = 86400
_KEPT_UNSEEN_DAYS = 2
_METER = itemgetter(0)


class ProgressProcessor(Processor):
    """How far each job has got, when it will finish, and whether it has stalled."""

    inputs = (Queue, Progress, JobEnded, EarlierRuns)
    families = (*tables.FAMILIES, ERROR)
    order = 350  # after `utilization`, whose GPU figures go into the facts
    always_on = True
    settings: ProgressSettings

    def open(self) -> None:
        self._sources = Sources()
        self._tables = JobTables(*tables.LAYOUTS)
        self._with_durations: dict[Origin, set[JobKey]] = {}
        self._looked_at: dict[JobKey, float] = {}
        self._swept_on_day = 0
        self._clock = ClockSteps()

    def process(self, tick: Tick) -> Iterator[Table | Fact | JobProgress]:
        self._now, self._today = tick.now, int(tick.now // _DAY)
        self._states = tick.state.rows("watches", ProgressState)
        if not self._swept_on_day:
            self._durations = PastDurations(tick.state, self.settings.generic_names)
        earlier = [(it, True) for it in tick.gone(EarlierRuns)] + [
            (it, False) for it in tick.changed(EarlierRuns)
        ]
        for snapshot, has_gone in earlier:
            self._durations.see(snapshot, has_gone)
        if step := self._clock.since_last(tick.now, tick.uptime):
            self._states.update(
                {key: it.after_clock_step(step) for key, it in self._states.items()}
            )
            self._looked_at = {key: at + step for key, at in self._looked_at.items()}
        # The record of a job that ran says more of its size than that of one that has ended.
        endings = [(it, self._sources.index.get(it.job)) for it in tick.facts(JobEnded)]
        due = self._take_snapshots(tick)
        accuracy = Accuracy(tick.state)
        for ending, job in endings:
            if last := self._states.pop(ending.job, None):
                accuracy.score(ending, last.predictions)
            if job := job if job and job.state != "pending" else tick.jobs.get(ending.job):
                self._durations.learn(ending, job)
        for queue in tick.latest(Queue) if earlier else tick.changed(Queue):
            due |= self._find_those_with_durations(queue)
        for key in sorted(due):
            yield from self._look_at(key, tick)
        yield from self._tables.take_changed()
        if endings or not self._swept_on_day:
            yield from accuracy.tables()
        self._sweep()

    def _take_snapshots(self, tick: Tick) -> set[JobKey]:
        sources, due = self._sources, set[JobKey]()
        for queue in tick.gone(Queue):
            due |= sources.remove(queue.origin) | self._with_durations.pop(queue.origin, set())
        if tick.gone(Queue) or tick.changed(Queue):
            due |= sources.use(tick.jobs)
        for queue in tick.changed(Queue):
            arrays, departed = array_meters(queue, tick.state)
            for array_id in departed:
                self._states.pop((queue.cluster, queue.event.scheduler, array_id), None)
            due |= sources.put(Source(queue.origin, arrays, queue.time, tick.now, queue.ttl, True))
        for gone in tick.gone(Progress):
            due |= sources.remove(gone.origin)
        for it in tick.changed(Progress):
            due |= sources.put(Source(it.origin, it.event.jobs, it.time, tick.now, it.ttl))
        return due

    def _find_those_with_durations(self, queue: Envelope[Queue]) -> set[JobKey]:
        here = (queue.cluster, queue.event.scheduler)
        before = self._with_durations.get(queue.origin, set())
        running = [job for job in queue.event.jobs if job.state == "running" and not job.booting]
        covered = self._durations.covered(*here, running)
        self._with_durations[queue.origin] = {JobKey(*here, job.id) for job in covered}
        return before | self._with_durations[queue.origin]

    def _look_at(self, key: JobKey, tick: Tick) -> Iterator[Fact | JobProgress]:
        job, entries, now = tick.jobs.get(key), self._sources.of(key), self._now
        if not (job.active if job else entries):
            self._tables.remove(key)
            self._looked_at.pop(key, None)
            yield JobProgress(job=key)
            return
        saved = self._states.get(key)
        before = saved or ProgressState()
        if job:
            attempt, start_time = before.run  # no start time: it reported before it was listed
            if start_time and not RunKey(key, attempt, None, start_time).is_same_run(
                RunKey.of(key, job)
            ):
                before = ProgressState()
            before = replace(before, run=(job.attempt, job.start_time))
        metadata, read = MeterMetadata(entries), readings(entries, job)
        state = before.with_suspension(job is not None and job.state == "suspended", now)
        unwatched = now - self._looked_at.get(key, state.rhythm.moved_at) - metadata.usual_gap
        state = state.with_readings(read, unwatched if unwatched > 0 else 0.0)
        if read:
            self._looked_at[key] = now
        meters = list(map(_METER, read))
        estimate = self._estimate(key, job, state, meters, metadata.checked_at)
        if estimate.stalled:
            estimate.outlier_gpus = stalls.outlier_gpus(tick.usage(key))

        lateness = state.lateness
        if job:  # with its queue gone, nothing is known of its limit
            limit = None if metadata.resumable or self._is_set_resumable(job) else job.time_limit
            if job.start_time and limit and estimate.remaining is not None:
                cut_off = job.start_time + _suspended_seconds(job, state) + limit
                estimate.slack = cut_off - now - estimate.remaining
            lateness = alarms.judge_lateness(lateness, estimate, bool(meters), limit, now)
        state = replace(
            state,
            seen_on_day=self._today,
            stall=state.stall.given(estimate.stalled, now),
            lateness=lateness,
            whole_meter=estimate.meter.name if estimate.meter else "",
            predictions=with_prediction(state.predictions, estimate, now),
            had_bad_loss=state.had_bad_loss or metadata.loss_not_finite,
        )
        has_news = state.predictions or state.had_bad_loss or lateness != before.lateness
        if saved or state.tracks or has_news:
            self._states[key] = state

        yield (progress := job_progress(key, estimate, meters, state, metadata))
        origin = _origin(key.cluster, entries[0][0].origin.key if entries else key.scheduler)
        self._tables.put(key, origin, *tables.rows(progress))
        yield from alarms.alarm_facts(tick, job, before, state, progress)

    def _estimate(
        self,
        key: JobKey,
        job: Job | None,
        state: ProgressState,
        meters: list[Meter],
        checked_at: float,
    ) -> Estimate:
        elapsed = limit = expected = None
        if job and job.start_time:
            elapsed = max(0.0, self._now - job.start_time - _suspended_seconds(job, state))
            expected = self._durations.expected_seconds(key.cluster, key.scheduler, job, elapsed)
            limit = job.time_limit
        times = RunTimes(self._now, elapsed, limit, expected[0] if expected else None)
        chosen = whole_job_meter(meters, state, times)
        estimate = estimate_by_meter(chosen, state, limit, self._now)
        # Where steps are unequal, earlier runs know better how long the rest will take.
        if expected and elapsed is not None and estimate.source in ("", "steps"):
            go_by_earlier_runs(estimate, chosen, *expected, elapsed)
        if state.suspended_at is None and (own := [it for it in meters if it.source != "steps"]):
            # Silence counts only up to when a collector last looked.
            estimate.silence = silence = max(0.0, checked_at - state.rhythm.moved_at)
            estimate.stalled = stalls.has_stalled(own, chosen, state, silence, self.settings)
        if estimate.stalled or state.suspended_at is not None:
            estimate.remaining = None
        return estimate

    def _is_set_resumable(self, job: Job) -> bool:
        patterns = self.settings.resumable
        return bool(patterns) and any(
            matches_any(name, patterns) for name in (job.name, job.template) if name
        )

    def _sweep(self) -> None:
        """Forget the jobs whose ending no queue has told of."""
        if self._today != self._swept_on_day:
            self._swept_on_day = self._today
            for key, state in list(self._states.items()):
                if state.seen_on_day < self._today - _KEPT_UNSEEN_DAYS:
                    del self._states[key]


def _suspended_seconds(job: Job, state: ProgressState) -> float:
    """The scheduler knows of suspensions that we have not seen."""
    return state.suspended_seconds if job.suspended_seconds is None else job.suspended_seconds


@lru_cache(4096)
def _origin(cluster: str, key: str) -> Origin:
    return Origin(cluster, f"of {key}")


@hookimpl
def register_plugins(register: Register) -> None:
    register("progress", ProgressProcessor)
