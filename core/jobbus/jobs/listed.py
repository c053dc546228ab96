"""Which jobs there are: those in a queue, those that have lately ended, and those merely seen."""

from collections import Counter, OrderedDict, deque
from collections.abc import Collection, Iterator
from functools import cached_property

from msgspec.structs import replace

from jobbus.jobs.figures import JobKey
from jobbus.model import POLLS_UNTIL_GONE, Envelope, Job, JobEnded, JobState, JobSummary, Queue
from jobbus.model.indexes import holds_index

Entry = tuple[JobKey, Job]

_ARRAY_STATES: tuple[JobState, ...] = ("running", "suspended", "pending", "unknown")
MAX_ENDED = 10_000
_MAX_NEVER_RAN = 1000
"""Kept apart, or cancelling a large array would push out every closing summary."""


def id_order(job_id: str) -> tuple[int, str, int, str]:
    """Put 9 before 10, 6_9 before 6_10, and names after numbers."""
    head, _, tail = job_id.partition("_")
    return len(head) if head[:1].isdigit() and "-" not in head else 1000, head, len(tail), tail


class _Listing:
    """One snapshot of a queue, indexed on demand."""

    def __init__(self, snapshot: Envelope[Queue]) -> None:
        self.where = snapshot.cluster, snapshot.event.scheduler
        self.jobs = snapshot.event.jobs

    @cached_property
    def by_id(self) -> dict[str, Job]:
        return {job.id: job for job in self.jobs}

    @cached_property
    def entries(self) -> list[Entry]:
        ordered = sorted(self.jobs, key=lambda job: id_order(job.id))
        return [((*self.where, job.id), job) for job in ordered]

    @cached_property
    def arrays(self) -> dict[str, list[Job]]:
        arrays: dict[str, list[Job]] = {}
        for job in self.jobs:
            if job.array:
                arrays.setdefault(job.array.id, []).append(job)
        return arrays

    def by_other_name(self, job_id: str) -> Job | None:
        """Find a whole array, a task that waits in a group, or a job by its scheduler's raw id."""
        if tasks := self.arrays.get(job_id):
            return _whole_array(job_id, tasks)
        array_id, _, index = job_id.rpartition("_")
        for job in self.arrays.get(array_id, ()) if index.isdecimal() and len(index) < 20 else ():
            if job.array and holds_index(job.array.indexes, int(index)):
                return job
        return next((job for job in self.jobs if job.native_id == job_id), None)


class ListedJobs:
    def __init__(self) -> None:
        self._listings: dict[str, _Listing] = {}
        """By their snapshots' keys."""
        self._recent: dict[str, deque[_Listing]] = {}
        self._ran: OrderedDict[JobKey, tuple[Job, JobSummary | None]] = OrderedDict()
        self._never_ran: OrderedDict[JobKey, tuple[Job, JobSummary | None]] = OrderedDict()

    def see_queue(self, snapshot: Envelope[Queue]) -> None:
        self._listings[snapshot.key] = _Listing(snapshot)
        recent = self._recent.setdefault(snapshot.key, deque(maxlen=POLLS_UNTIL_GONE))
        recent.appendleft(self._listings[snapshot.key])

    def withdraw(self, snapshot_key: str) -> None:
        self._listings.pop(snapshot_key, None)
        self._recent.pop(snapshot_key, None)

    def see_ending(self, fact: JobEnded | JobSummary) -> None:
        """Call this before `see_queue`, while the job's last record may still be there."""
        key = fact.cluster, fact.scheduler, fact.job_id
        earlier = self._ran.pop(key, None) or self._never_ran.pop(key, None)
        records = [self.listed(key) or self._last_listed(key), earlier[0] if earlier else None]
        fitting = [job for job in records if job and _is_about(fact, job)]
        job = _ended(fitting[-1] if fitting else None, fact)
        summary = fact if isinstance(fact, JobSummary) else None
        ran = job.start_time is not None or summary
        kept, most = (self._ran, MAX_ENDED) if ran else (self._never_ran, _MAX_NEVER_RAN)
        kept[key] = job, summary
        if len(kept) > most:
            kept.popitem(last=False)

    def listed(self, key: JobKey) -> Job | None:
        listing = self._listing_of(key)
        return listing.by_id.get(key[2]) if listing else None

    def count_tasks(self, array: JobKey) -> dict[str, int]:
        listing, counts = self._listing_of(array), Counter[str]()
        for job in listing.arrays.get(array[2], ()) if listing else ():
            counts[job.outcome or job.state] += job.tasks
        return dict((+counts).most_common())

    def summary(self, key: JobKey, job: Job) -> JobSummary | None:
        _, summary = self._ran.get(key, (None, None))
        return summary if summary and job.state == "ended" and _is_about(summary, job) else None

    def entries(self, seen: Collection[JobKey]) -> list[Entry]:
        """List every job once. `seen` are those that have figures."""
        listings = sorted(self._listings.values(), key=lambda it: it.where)
        entries = [entry for listing in listings for entry in listing.entries]
        return entries + sorted(self._unlisted(seen), key=lambda it: id_order(it[1].id))

    def find(self, job_id: str, seen: Collection[JobKey]) -> list[Entry]:
        """Return the job of that id in each cluster and scheduler that has one."""
        found = dict(self._unlisted(seen, job_id))
        for listing in self._listings.values():
            job = listing.by_id.get(job_id)
            if not job and (*listing.where, job_id) not in found:
                job = listing.by_other_name(job_id)
            if job:
                found[*listing.where, job.id] = job
        return sorted(found.items())

    def _unlisted(self, seen: Collection[JobKey], only_id: str | None = None) -> Iterator[Entry]:
        listings: dict[JobKey, _Listing] = {it.where: it for it in self._listings.values()}
        for key in {*seen, *self._ran, *self._never_ran}:
            if only_id is not None and key[2] != only_id:
                continue
            listing = listings.get(key[:2])
            if listing and (key[2] in listing.by_id or key[2] in listing.arrays):
                continue
            if key in seen:
                yield key, Job(id=key[2], state="running")
            else:
                yield key, (self._ran.get(key) or self._never_ran[key])[0]

    def _last_listed(self, key: JobKey) -> Job | None:
        recent = (it for its in self._recent.values() for it in its if it.where == key[:2])
        return next(filter(None, (it.by_id.get(key[2]) for it in recent)), None)

    def _listing_of(self, key: JobKey) -> _Listing | None:
        return next((it for it in self._listings.values() if it.where == key[:2]), None)


def _is_about(fact: JobEnded | JobSummary, job: Job) -> bool:
    """Ids are reused. A requeue, though, may give the same job a new submit time."""
    same_submission = fact.attempt > 0 or job.submit_time_guessed
    same_submission |= fact.submit_time == job.submit_time
    return (fact.attempt, fact.user) == (job.attempt, job.user) and same_submission


def _ended(record: Job | None, fact: JobEnded | JobSummary) -> Job:
    job = record or Job(
        id=fact.job_id,
        state="ended",
        name=fact.job_name,
        user=fact.user,
        account=fact.account,
        queue=fact.queue,
        attempt=fact.attempt,
        submit_time=fact.submit_time,
    )
    started = job.start_time if fact.run_seconds is None else fact.time - fact.run_seconds
    job = replace(
        job, state="ended", reason="", outcome=fact.outcome, start_time=started, end_time=fact.time
    )
    if isinstance(fact, JobEnded):
        return replace(job, exit_code=fact.exit_code, signal=fact.signal)
    held = {name: getattr(fact, name) for name in ("cpus", "gpus", "memory_bytes", "time_limit")}
    return replace(job, **{name: it for name, it in held.items() if it is not None})


def _whole_array(array_id: str, tasks: list[Job]) -> Job:
    states = {task.state for task in tasks}
    first = tasks[0]
    return Job(
        id=array_id,
        state=next((it for it in _ARRAY_STATES if it in states), first.state),
        name=first.name,
        user=first.user,
        account=first.account,
        queue=first.queue,
        submit_time=first.submit_time,
    )
