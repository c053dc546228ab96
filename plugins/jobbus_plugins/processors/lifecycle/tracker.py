"""Comparing a queue with what was known of it, to find what has happened in between."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import filterfalse

from msgspec import Struct
from msgspec.structs import replace

from jobbus.model import Envelope, IndexRanges, Job, JobFact, Queue
from jobbus.model.indexes import holds_index, merge_indexes, subtract_indexes
from jobbus.plugin import State
from jobbus_plugins.processors.lifecycle.facts import FactMaker, Known, TaskNamer

_MAX_UNSEEN_STARTS = 100


class _KnownArray(Struct, frozen=True, array_like=True):
    """The tasks of an array that have no record of their own."""

    known: Known
    waiting: IndexRanges = ()
    ended: IndexRanges = ()
    inherited: bool = False
    """It was there at the first poll, so tasks that a truncated list hid are no submissions."""


class Tracker:
    """Handles one snapshot of one queue. The very objects of the `last` one's jobs are no news."""

    def __init__(self, snapshot: Envelope[Queue], state: State, last: Queue | None) -> None:
        self._key = snapshot.key
        self._queue = snapshot.event
        self._make = FactMaker(snapshot.cluster, snapshot.event.scheduler, snapshot.time)
        self._terms = state.mapping("terms", str)
        self._jobs = state.mapping(f"jobs {snapshot.key}", Known)
        self._arrays = state.mapping(f"arrays {snapshot.key}", _KnownArray)
        self._first_poll = self._terms.get(snapshot.key) != snapshot.event.term
        self._seen = set(map(id, last.jobs)) if last and not self._first_poll else set()
        self._unreadable = frozenset(snapshot.event.unreadable)
        self._task_ids = TaskNamer().ids

    def advance(self) -> list[JobFact]:
        """Bring the saved state up to date, and return the facts. The first poll has none."""
        if self._first_poll:
            self._jobs.clear()
            self._arrays.clear()
        facts: list[JobFact] = []
        listed: set[str] = set()
        groups: defaultdict[str, list[Job]] = defaultdict(list)
        split_off: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        for job in self._queue.jobs:
            if job.array:
                if job.array.grouped:
                    groups[job.array.id].append(job)
                    continue
                split_off[job.array.id] += job.array.indexes
            listed.add(job.id)
            if id(job) not in self._seen:
                known = self._jobs.get(job.id)
                if known is None or not _is_unchanged(known, job):
                    facts += self._advance_job(job, known)
        for job_id in list(filterfalse(listed.__contains__, self._jobs)):
            if not self._may_be_unreadable((known := self._jobs[job_id]).native_id):
                del self._jobs[job_id]
                if not known.ended:
                    facts.append(self._make.vanished(job_id, known))
        for array_id in dict.fromkeys([*self._arrays, *groups]):
            facts += self._advance_array(array_id, groups[array_id], split_off[array_id])
        self._terms[self._key] = self._queue.term
        return [] if self._first_poll else facts

    def _may_be_unreadable(self, native_id: str) -> bool:
        return native_id in self._unreadable or "" in self._unreadable

    def _advance_job(self, job: Job, known: Known | None) -> Iterator[JobFact]:
        if known and _is_another_job(known, job):
            if not known.ended:
                yield self._make.vanished(job.id, known)
            known = None
        if known is None:
            known = replace(Known.of(job), attempt=0)
            if not self._was_counted_with_its_array(job):
                yield self._make.submitted(job.id, known)
        if self._queue.attempts_guessed:
            revived = known.ended and job.state != "ended"
            job = replace(job, attempt=max(job.attempt, known.attempt + revived))
        if job.attempt < known.attempt:  # a controller has come back with older state
            return
        current = Known.of(job)
        if job.attempt > known.attempt:
            # Only a job that has started can be requeued.
            first_unseen = known.attempt + (known.started or known.ended)
            for attempt in range(first_unseen, job.attempt)[-_MAX_UNSEEN_STARTS:]:
                yield self._make.started_unseen(job.id, current, attempt)
            known = current
        # While a requeued job is being cleaned up, it still shows the last attempt's start.
        doubtful = job.state == "unknown" and job.attempt > 0
        started = known.started or (job.start_time is not None and not doubtful)
        if started and not known.started:
            yield self._make.started(job, current)
        ended = known.ended or job.state == "ended"
        if ended and not known.ended:
            yield self._make.ended(job.id, current, job)
        self._jobs[job.id] = Known.of(job, started=started, ended=ended)

    def _was_counted_with_its_array(self, job: Job) -> bool:
        array = self._arrays.get(job.array.id) if job.array else None
        if not job.array or not array:
            return False
        index = job.array.indexes[0][0]
        return (
            array.inherited or holds_index(array.waiting, index) or holds_index(array.ended, index)
        )

    def _advance_array(
        self, array_id: str, groups: list[Job], split_off: list[tuple[int, int]]
    ) -> Iterator[JobFact]:
        before = self._arrays.get(array_id)
        known = Known.of(groups[0]) if groups else self._arrays[array_id].known
        before = before or _KnownArray(known, inherited=self._first_poll)
        listed = [(job, job.array) for job in groups if job.array]
        waiting = merge_indexes(*(tasks.indexes for job, tasks in listed if job.state != "ended"))
        ended = merge_indexes(*(tasks.indexes for job, tasks in listed if job.state == "ended"))

        if not before.inherited:
            counted = merge_indexes(before.waiting, before.ended)
            new = subtract_indexes(merge_indexes(waiting, ended), counted)
            for task_id, count in self._task_ids(array_id, new):
                yield self._make.submitted(task_id, known, count)
        for job, tasks in listed:
            if job.state == "ended":
                newly_ended = subtract_indexes(tasks.indexes, before.ended)
                for task_id, count in self._task_ids(array_id, newly_ended):
                    yield self._make.ended(task_id, known, job, count)
        missing = subtract_indexes(before.waiting, merge_indexes(waiting, ended, split_off))
        hidden = self._may_be_unreadable(array_id)
        if hidden or any(tasks.truncated for _, tasks in listed):
            waiting = merge_indexes(waiting, missing)  # they may be in what we cannot see
        else:
            for task_id, count in self._task_ids(array_id, missing):
                yield self._make.vanished(task_id, known, count)

        if groups or waiting or hidden:
            ended = merge_indexes(before.ended, ended)
            self._arrays[array_id] = _KnownArray(known, waiting, ended, before.inherited)
        else:
            del self._arrays[array_id]


def _is_unchanged(known: Known, job: Job) -> bool:
    return (
        known.submit_time == job.submit_time
        and known.attempt == job.attempt
        and known.started == (job.start_time is not None)
        and known.ended == (job.state == "ended")
        and known.queue == job.queue
    )


def _is_another_job(known: Known, job: Job) -> bool:
    """Whether an id has been reused.

    A requeue resets the submit time too, and Slurm does that a moment after it raises the attempt.
    """
    if job.attempt > 0 or job.submit_time is None or known.submit_time is None:
        return False
    if job.submit_time_guessed and not (known.ended and job.state in ("pending", "running")):
        return False
    return job.submit_time > known.submit_time
