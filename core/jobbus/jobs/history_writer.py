"""Keeping the history up to date with queues, facts and measurements."""

from collections.abc import Iterator
from typing import cast

from msgspec.structs import replace

from jobbus.jobs import run_facts
from jobbus.jobs.past import PastJobs
from jobbus.jobs.results import JobResults
from jobbus.jobs.trends import Trends
from jobbus.model import Envelope, Job, JobIndex, JobKey, JobProgress, JobUsage, Queue, Row, RunKey
from jobbus.model.history import Run, RunAccounted
from jobbus.plugin import Batch
from jobbus.storage.history import reading, writing
from jobbus.storage.history.writing import RUNS_PER_WRITE

INPUTS = (Queue, JobUsage, JobProgress, RunAccounted, *run_facts.FACTS)

_SERIES_KEPT_SECONDS = 90 * 86400
_DELETE_EVERY_SECONDS = 600
_SAVE_AFTER_SHARE_OF_RUN = 0.25
_SAVE_AT_LEAST_EVERY_SECONDS = 900

_Record = tuple[Run, bytes]
"""With its series, if there is one to store."""


class HistoryWriter:
    """Writes each batch. If that fails, it must be given the same facts again."""

    def __init__(self, past: PastJobs, retention: float | None = None) -> None:
        self._past, self._history = past, past.history
        self._retention = retention
        self._results, self._trends = JobResults(indexed=False), Trends()
        self._queues: dict[str, Envelope[Queue]] = {}
        self._written: dict[str, dict[str, Job]] = {}
        """Each queue's records of jobs that have started or ended, as they were last stored."""
        self._saved_at: dict[JobKey, float] = {}
        """When each running job's measurements were."""
        self._last_progress: dict[JobKey, float] = {}
        self._now = self._delete_at = 0.0
        self._is_working = False

    def write(self, batch: Batch) -> None:
        queues = [
            cast(Envelope[Queue], it) for it in batch.snapshots if isinstance(it.event, Queue)
        ]
        self._now = batch.time or self._now
        for key in batch.gone:
            self._queues.pop(key, None)
        self._queues |= {it.key: it for it in queues}
        self._results.update(batch.results)
        for it in batch.results:
            if isinstance(it, JobProgress) and it.ratio is not None:
                self._last_progress[it.job] = it.ratio
        if not self._is_working:  # the database may be a new one
            with self._history.writing():
                self._written.clear()
            self._past.recall()
        self._is_working = False
        # In the order in which they happened: a queue is newer than the facts that come with it.
        self._store([it for queue in queues for it in self._no_longer_listed(queue)])
        self._store(list(self._from_facts(batch)))
        for queue in queues:
            self._store_queue(queue)
        if batch.time:
            self._store_measurements(batch.time)
            self._delete_old(batch.time)
        self._is_working = True

    def _no_longer_listed(self, queue: Envelope[Queue]) -> Iterator[_Record]:
        """Their hours stop at the last poll that listed them. It is for a fact to end them."""
        where = queue.cluster, queue.event.scheduler
        with self._history.reading() as db:
            rows, seen_at = reading.listed_runs(db, where), reading.queues(db).get(where)
            is_first = queue.key not in self._written
            series = {row: reading.series_of(db, row) for row, _, _ in rows} if is_first else {}
        listed = {job.id: job for job in queue.event.jobs if job.start_time}
        for row, job_id, start in rows:
            key, job = JobKey(*where, job_id), listed.get(job_id)
            if not (job and job.start_time == start):
                end = max(start, seen_at or 0)
                yield Run(*key, start_time=start, end_time=end, vanished=True), b""
            elif job.state == "pending":  # as between two of a Nomad job's allocations
                yield Run(*key, start_time=start, listed_at=queue.time), b""
            elif series.get(row) and key not in self._trends:
                self._trends.restore(RunKey.of(key, job), series[row])

    def _from_facts(self, batch: Batch) -> Iterator[_Record]:
        native_names: dict[Row, str] = {}
        for fact in (it.event for it in batch.facts):
            if isinstance(fact, RunAccounted):
                native_names[fact.run.job[:2]] = fact.native_cluster
                yield fact.run, b""
            elif isinstance(fact, run_facts.FACTS) and (run := run_facts.run_of(fact)):
                if run.start_guessed and self._is_a_listed_scheduler(run):
                    run = replace(run, tasks=0)  # its scheduler may have another id for it
                yield self._with_series(run) if run.outcome else (run, b"")
        for where, name in native_names.items():
            with self._history.writing() as db:
                writing.note_queue(db, where, native_cluster=name)

    def _is_a_listed_scheduler(self, run: Run) -> bool:
        with self._history.reading() as db:
            return bool(reading.queues(db).get(run.job[:2]))

    def _store_queue(self, queue: Envelope[Queue]) -> None:
        where, before = (queue.cluster, queue.event.scheduler), self._written.get(queue.key, {})
        jobs = {job.id: job for job in queue.event.jobs if _is_storable(job)}
        changed = (job for job in jobs.values() if before.get(job.id) != job)
        self._store([(Run.of(JobKey(*where, job.id), job, queue.time), b"") for job in changed])
        with self._history.writing() as db:
            writing.note_queue(db, where, seen_at=queue.time)
        self._written[queue.key] = jobs

    def _store_measurements(self, now: float) -> None:
        """Of running jobs, and less and less often."""
        index, records = JobIndex(self._queues.values()), []
        for key in self._trends.sample(now, self._results, index):
            job = index.get(key)
            if job and job.active and job.start_time and _is_storable(job):
                wait = _SAVE_AFTER_SHARE_OF_RUN * (now - job.start_time)
                if now >= self._saved_at.get(key, 0) + min(wait, _SAVE_AT_LEAST_EVERY_SECONDS):
                    usage, self._saved_at[key] = self._results.usage.get(key), now
                    run = replace(Run.of(key, job), usage=usage.totals if usage else ())
                    records.append(self._with_series(run))
        self._store(records)

    def _with_series(self, run: Run) -> _Record:
        series = self._trends.encoded(
            RunKey(run.job, run.attempt, None, None if run.start_guessed else run.start_time)
        )
        return replace(run, progress=self._last_progress.get(run.job) if series else None), series

    def _store(self, records: list[_Record]) -> None:
        for start in range(0, len(records), RUNS_PER_WRITE):
            runs, series = zip(*records[start : start + RUNS_PER_WRITE], strict=True)
            with self._history.writing() as db:
                rows = writing.write(db, runs)
                points = {row.id: it for row, it in zip(rows, series, strict=True) if it}
                writing.write_series(db, [(row, self._now, it) for row, it in points.items()])
            self._past.see(rows)

    def _delete_old(self, now: float) -> None:
        if now >= self._delete_at:
            with self._history.writing() as db:
                had_series = writing.delete_old_series(db, now - _SERIES_KEPT_SECONDS)
                rows = writing.delete_old_runs(db, now - self._retention) if self._retention else []
            self._past.see(rows)
            self._delete_at = now if had_series or rows else now + _DELETE_EVERY_SECONDS
            for by_job in (self._saved_at, self._last_progress):
                for key in [it for it in by_job if it not in self._trends]:
                    del by_job[key]


def _is_storable(job: Job) -> bool:
    """While it boots or is cleaned up, its record may have the times of another attempt."""
    if job.state == "ended":
        return bool(job.end_time and job.tasks)
    return job.active and bool(job.start_time) and not job.booting
