"""What the history says of jobs, for one viewer."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf

from jobbus.jobs import run_facts, run_views
from jobbus.jobs.access import OTHERS_PROGRESS, PRIVATE_JOBS, Rights
from jobbus.jobs.advice import Flags
from jobbus.jobs.api_types import HistoryPage, Report
from jobbus.jobs.repeats import advise_on_repeats
from jobbus.jobs.results import FinalUsage
from jobbus.model import Job, JobKey, JobSummary
from jobbus.model.history import Run, kind_of
from jobbus.model.ranges import holds_index
from jobbus.storage.history import IN_MEMORY, Connection, History, HistoryError, Location, reading
from jobbus.storage.history.databases import WAIT_SECONDS
from jobbus.storage.history.merging import began, follows, is_same_array
from jobbus.storage.history.reading import Filters, Visible
from jobbus.storage.history.report import ReportKey, report
from jobbus.storage.history.writing import WAITING_TASKS, StoredRun

Recent = tuple[dict[JobKey, Job], dict[JobKey, FinalUsage]]

MAX_RECENT = 10_000
_MAX_QUERIES = 4
"""At once, so that long reports cannot take all of a daemon's time."""


@dataclass(frozen=True)
class PastJob:
    """One job's attempts, the first first; or all the runs of an array's tasks."""

    key: JobKey
    runs: list[Run]
    is_array: bool = False
    series: bytes = b""
    """That of the last attempt."""
    others_of_its_kind: Sequence[Run] = ()


class PastJobs:
    """Answers from the history. Any thread may call it. It raises HistoryError when it cannot."""

    def __init__(self, history: History | None = None) -> None:
        self.history = history or History(Location(IN_MEMORY))
        self._recent: dict[int, tuple[JobKey, Job, FinalUsage | None]] = {}
        """A cache, by row, so that listing jobs never waits for the database."""
        self._by_key: Recent | None = None
        self._lock = threading.Lock()
        self._queries = threading.Semaphore(_MAX_QUERIES)

    def recall(self) -> None:
        """Fill the cache of the jobs that ended last."""
        with self.history.reading() as db:
            rows = reading.latest_rows(db, MAX_RECENT)
        with self._lock:
            self._recent, self._by_key = {}, None
        self.see(StoredRun(id, None, run) for id, run in reversed(rows))

    def see(self, rows: Iterable[StoredRun]) -> None:
        """Take rows that have just been written."""
        with self._lock:
            for row in rows:
                if (run := row.run) and run.outcome and not run.requeued:
                    job = run_views.job_of(run)
                    self._recent[row.id] = (
                        run.job._replace(id=job.id),
                        job,
                        run_views.final_usage(run),
                    )
                    self._by_key = None
                elif self._recent.pop(row.id, None):
                    self._by_key = None
            while len(self._recent) > MAX_RECENT:
                del self._recent[next(iter(self._recent))]

    def recent(self) -> Recent:
        """It is the same object for as long as nothing changes."""
        with self._lock:
            if not self._by_key:
                rows = self._recent.values()
                jobs = {key: job for key, job, _ in rows}
                self._by_key = jobs, {key: usage for key, _, usage in rows if usage}
            return self._by_key

    def advice(self, closing: JobSummary, flags: Flags) -> list[str]:
        """Advise on a summary that may not have reached the history yet."""
        run = run_facts.run_of(closing)
        with self._reading() as db:
            others = reading.latest_of_kind(db, kind_of(*run.job[:2], run)) if run else []
        return advise_on_repeats(closing, flags, others)

    def ended(self, filters: Filters, rights: Rights, limit: int, offset: int = 0) -> HistoryPage:
        with self._reading() as db:
            visible, withheld = _visible(db, rights)
            runs = reading.ended_jobs(db, filters, visible, limit + 1, offset)
        shown = [(it, rights.sees_output(it)) for it in runs[:limit]]
        if any(run.progress is not None and not is_own for run, is_own in shown):
            withheld = withheld or OTHERS_PROGRESS
        jobs = tuple(run_views.run_view(*it) for it in shown)
        return HistoryPage(jobs=jobs, more=len(runs) > limit, withheld=withheld)

    def report(self, by: Sequence[ReportKey], filters: Filters, rights: Rights) -> Report:
        """Rows go by date if `by` has one, and then the most GPU-hours and CPU-hours first."""
        with self._reading() as db:
            visible, withheld = _visible(db, rights)
            totals = report(db, by, filters, visible)
        rows = [run_views.report_row(by, *it) for it in sorted(totals.items())]
        rows = [row for row in rows if any(it for name, it in row.items() if name not in by)]
        rows.sort(key=lambda it: (it["gpu_hours"], it["cpu_hours"]), reverse=True)
        rows.sort(key=lambda it: str(it.get("day") or it.get("month")))
        return Report(rows=tuple(rows), withheld=withheld)

    def find(self, job_id: str, rights: Rights, at: float = inf) -> list[PastJob]:
        """Return the last job or array to have had that id by `at`, in each queue."""
        array_id, _, index = job_id.partition("_")
        with self._reading() as db:
            tasks = reading.runs_of_array(db, job_id) if job_id.isdecimal() else []
            rows = reading.runs_of_job(db, job_id)
            if array_id.isdecimal() and index and not rows:
                rows = reading.runs_of_job(db, array_id + WAITING_TASKS)
                rows = [(id, it) for id, it in rows if _stands_for(it, job_id, index)]
            jobs = [_last_job(db, its) for its in _by_queue(rows, rights, at)]
        arrays = [_last_array(job_id, its) for its in _by_queue(enumerate(tasks), rights, at)]
        # An array's id is also the raw id of one of its tasks.
        found = sorted([*jobs, *arrays], key=lambda it: (began(it.runs[-1]), it.is_array))
        return list({it.key[:2]: it for it in found}.values())

    @contextmanager
    def _reading(self) -> Iterator[Connection]:
        if not self._queries.acquire(timeout=WAIT_SECONDS):
            raise HistoryError("the history is busy with other queries: try again")
        try:
            with self.history.reading() as db:
                yield db
        finally:
            self._queries.release()


def _visible(db: Connection, rights: Rights) -> tuple[Visible | None, str]:
    """Also say what is withheld."""
    viewer, queues = rights.viewer, reading.queues(db)
    public = [it for it in queues if rights.is_public(it[0], it[1], named=True)]
    if viewer.sees_all or (queues and len(public) == len(queues)):
        return None, ""
    names = [it for it in (viewer.name, "" if viewer.uid is None else str(viewer.uid)) if it]
    return Visible(names, public), PRIVATE_JOBS if queues and not viewer.only_own else ""


def _by_queue(
    rows: Iterable[tuple[int, Run]], rights: Rights, at: float
) -> Iterable[list[tuple[int, Run]]]:
    """Leave out the jobs that came after `at`, but not an earlier one's later attempts."""
    groups: defaultdict[tuple[str, ...], list[tuple[int, Run]]] = defaultdict(list)
    for id, run in sorted(rows, key=lambda it: began(it[1])):
        earlier = groups.get(run.job[:2])
        is_in_time = (run.submit_time or began(run)) <= at + 1
        if rights.sees_job(run.job, run) and (
            is_in_time or (earlier and follows(earlier[-1][1], run))
        ):
            groups[run.job[:2]].append((id, run))
    return groups.values()


def _last_job(db: Connection, rows: list[tuple[int, Run]]) -> PastJob:
    row, last = rows[-1]
    attempts = [last]
    for _, run in reversed(rows[:-1]):
        if run.job_id == last.job_id and follows(run, attempts[0]):
            attempts.insert(0, run)
    others = reading.latest_of_kind(db, kind_of(last.cluster, last.scheduler, last))
    key = last.job._replace(id=run_views.shown_id(last))
    return PastJob(key, attempts, False, reading.series_of(db, row), others)


def _last_array(array_id: str, rows: list[tuple[int, Run]]) -> PastJob:
    last = rows[-1][1]
    runs = [run for _, run in rows if is_same_array(run, last)]
    return PastJob(last.job._replace(id=array_id), runs, is_array=True)


def _stands_for(shared: Run, job_id: str, index: str) -> bool:
    if index.isdecimal() and len(index) < 20:
        return holds_index(shared.indexes, int(index))
    return run_views.shown_id(shared) == job_id
