"""Comparing a queue with what was known of it, to find what has happened in between."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import filterfalse

from msgspec import Struct
from msgspec.structs import replace

from jobbus.model import (
    POLLS_UNTIL_GONE,
    Envelope,
    IndexRanges,
    Job,
    JobFact,
    JobKey,
    Queue,
    RunKey,
)
from jobbus.model.ranges import count_indexes, holds_index, merge_indexes, subtract_indexes
from jobbus.plugin import State
from jobbus_plugins.processors.lifecycle.facts import FactMaker, Held, Known, TaskNamer

_MAX_UNSEEN_STARTS = 100
_POLLS_UNTIL_FORGOTTEN = 20
"""Until then, a job that has gone and is listed again is not taken for a new one."""


class _Absence(Struct, frozen=True, array_like=True, gc=False):
    """The first of the polls in a row that have left something out."""

    poll: int
    time: float


class _KnownArray(Struct, frozen=True, array_like=True):
    """The tasks of an array that have no record of their own."""

    known: Known
    waiting: IndexRanges = ()
    ended: IndexRanges = ()
    inherited: bool = False
    """It was there at the first poll, so tasks that a truncated list hid are no submissions."""
    missing: tuple[tuple[_Absence, IndexRanges], ...] = ()
    """Those of `waiting` that the queue has stopped listing."""
    absence: _Absence | None = None
    """Set while the queue has no group of its tasks at all."""


class Tracker:
    """Finds the facts in one queue. Jobs that are the same object as in `last` are skipped."""

    def __init__(self, snapshot: Envelope[Queue], state: State, last: Queue | None) -> None:
        self._key = snapshot.key
        self._queue = snapshot.event
        self._make = FactMaker(snapshot.cluster, snapshot.event.scheduler, snapshot.time)
        self._terms = state.mapping("terms", str)
        self._jobs = state.mapping(f"jobs {snapshot.key}", Known)
        self._arrays = state.mapping(f"arrays {snapshot.key}", _KnownArray)
        self._absent = state.mapping(f"absent {snapshot.key}", _Absence)
        self._polls = state.mapping("polls", int)
        self._now = _Absence(self._polls.get(snapshot.key, 0) + 1, snapshot.time)
        self._first_poll = self._terms.get(snapshot.key) != snapshot.event.term
        self._seen = set(map(id, last.jobs)) if last else set()
        self._unreadable = frozenset(snapshot.event.unreadable)
        self._task_ids = TaskNamer().ids
        self.returned = 0
        """How many jobs are listed again after they were counted as ended."""

    def advance(self) -> list[JobFact]:
        """Bring the saved state up to date, and return the facts. The first poll has none."""
        if self._first_poll:
            self._jobs.clear()
            self._arrays.clear()
            self._absent.clear()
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
            if self._first_poll:
                self._jobs[job.id] = Known.of(
                    job, started=_has_started(job), ended=job.state == "ended"
                )
            elif id(job) not in self._seen:
                known = self._jobs.get(job.id)
                if known is None or not _is_unchanged(known, job):
                    facts += self._advance_job(job, known)
        for job_id in listed.intersection(self._absent):
            del self._absent[job_id]
        for job_id in list(filterfalse(listed.__contains__, self._jobs)):
            facts += self._advance_absent_job(job_id)
        for array_id in dict.fromkeys([*self._arrays, *groups]):
            facts += self._advance_array(array_id, groups[array_id], split_off[array_id])
        self._terms[self._key] = self._queue.term
        if self._absent or self._arrays:  # or a queue at rest would write to the disk at each poll
            self._polls[self._key] = self._now.poll
        return [] if self._first_poll else facts

    def _polls_since(self, absence: _Absence) -> int:
        return self._now.poll - absence.poll + 1

    def _advance_absent_job(self, job_id: str) -> Iterator[JobFact]:
        known = self._jobs[job_id]
        if self._may_be_unreadable(known.native_id):
            return
        absence = self._absent.setdefault(job_id, self._now)
        if not known.ended and self._polls_since(absence) >= POLLS_UNTIL_GONE:
            self._jobs[job_id] = replace(known, ended=True)
            yield self._make.vanished(job_id, known, absence.time)
        if self._polls_since(absence) >= _POLLS_UNTIL_FORGOTTEN:
            del self._jobs[job_id], self._absent[job_id]

    def _may_be_unreadable(self, native_id: str) -> bool:
        return native_id in self._unreadable or "" in self._unreadable

    def _advance_job(self, job: Job, known: Known | None) -> Iterator[JobFact]:
        absence = self._absent.get(job.id)
        if known and _is_another_job(known, job, was_absent=absence is not None):
            if not known.ended:
                yield self._make.vanished(job.id, known, (absence or self._now).time)
            known = None
        if known is None:
            was_submitted, has_ended = self._counted_with_its_array(job)
            known = replace(Known.of(job, ended=has_ended), attempt=0)
            if not was_submitted:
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
            # A guessed attempt after an ending is a new run, and no requeue.
            for attempt in (
                ()
                if self._queue.attempts_guessed and known.ended
                else range(known.attempt, job.attempt)[-_MAX_UNSEEN_STARTS:]
            ):
                yield self._make.requeued(job, known, attempt)
            known = current
        started = known.started or _has_started(job)
        self.returned += bool(absence and known.ended and job.state != "ended")
        if started and not (known.started or known.ended):
            yield self._make.started(job, current)
        ended = known.ended or job.state == "ended"
        if ended and not known.ended:
            yield self._make.ended(job.id, current, job)
        self._jobs[job.id] = Known.of(job, started=started, ended=ended)

    def _counted_with_its_array(self, job: Job) -> tuple[bool, bool]:
        """Say whether a task's submission, and its ending, were counted before it had a record."""
        array = self._known_array(job.array.id, job) if job.array else None
        if not job.array or not array:
            return False, False
        index = job.array.indexes[0][0]
        ended = holds_index(array.ended, index)
        return array.inherited or ended or holds_index(array.waiting, index), ended

    def _known_array(self, array_id: str, listed: Job) -> _KnownArray | None:
        array = self._arrays.get(array_id)
        reused = array and array.absence and _is_another_job(array.known, listed, was_absent=False)
        return None if reused else array

    def _advance_array(
        self, array_id: str, groups: list[Job], split_off: list[tuple[int, int]]
    ) -> Iterator[JobFact]:
        known = Known.of(groups[0]) if groups else self._arrays[array_id].known
        before = self._known_array(array_id, groups[0]) if groups else self._arrays[array_id]
        if not before and (replaced := self._arrays.get(array_id)):
            since = (replaced.absence or self._now).time
            for task_id, count in self._task_ids(array_id, replaced.waiting):
                yield self._make.vanished(task_id, replaced.known, since, count)
        before = before or _KnownArray(known, inherited=self._first_poll)
        listed = [(job, job.array) for job in groups if job.array]
        waiting = merge_indexes(*(tasks.indexes for job, tasks in listed if job.state != "ended"))
        ended = merge_indexes(*(tasks.indexes for job, tasks in listed if job.state == "ended"))

        if before.absence:
            anew = subtract_indexes(waiting, before.ended)
            self.returned += count_indexes(waiting) - count_indexes(anew)
        if len(listed) == 1 and groups[0].state == "ended" and listed[0][1].omitted:
            ended = subtract_indexes(before.waiting, merge_indexes(split_off))
            yield from self._end_omitted(array_id, groups[0], before, ended)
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

        unlisted = subtract_indexes(before.waiting, merge_indexes(waiting, ended, split_off))
        for job in groups:
            if job.state == "ended" and not job.tasks:  # it stands for all that were still waiting
                for task_id, count in self._task_ids(array_id, unlisted):
                    yield self._make.ended(task_id, known, job, count)
                ended, unlisted = merge_indexes(ended, unlisted), ()
        hidden = self._may_be_unreadable(array_id) or any(it.truncated for _, it in listed)
        missing, ended = [], merge_indexes(before.ended, ended)
        for absence, indexes in () if hidden else self._by_absence(unlisted, before):
            if self._polls_since(absence) < POLLS_UNTIL_GONE:
                missing.append((absence, indexes))
                continue
            ended = merge_indexes(ended, indexes)
            for task_id, count in self._task_ids(array_id, indexes):
                yield self._make.vanished(task_id, known, absence.time, count)
        waiting = subtract_indexes(merge_indexes(waiting, unlisted), ended)

        absent = None if groups else before.absence or self._now
        if absent and not waiting and self._polls_since(absent) >= _POLLS_UNTIL_FORGOTTEN:
            del self._arrays[array_id]
        else:
            self._arrays[array_id] = _KnownArray(
                known, waiting, ended, before.inherited, tuple(missing), absent
            )

    def _end_omitted(
        self, array_id: str, group: Job, before: _KnownArray, counted: IndexRanges
    ) -> Iterator[JobFact]:
        """End a group whose tasks are given only as a number. Some were `counted` as submitted."""
        known = Known.of(group)
        for task_id, count in self._task_ids(array_id, counted):
            yield self._make.ended(task_id, known, group, count)
        rest = group.tasks - count_indexes(merge_indexes(counted, before.ended))
        if rest > 0:
            if not before.inherited:
                yield self._make.submitted(f"{array_id}_[omitted]", known, rest)
            yield self._make.ended(f"{array_id}_[omitted]", known, group, rest)

    def _by_absence(
        self, unlisted: IndexRanges, array: _KnownArray
    ) -> Iterator[tuple[_Absence, IndexRanges]]:
        """Group tasks that the queue does not list by when it stopped listing them."""
        for absence, indexes in [*array.missing, (self._now, unlisted)]:
            later = subtract_indexes(unlisted, indexes)
            if later != unlisted:
                yield absence, subtract_indexes(unlisted, later)
            unlisted = later


def _is_unchanged(known: Known, job: Job) -> bool:
    return (
        known.submit_time == job.submit_time
        and known.attempt == job.attempt
        and known.started == (job.start_time is not None)
        and known.ended == (job.state == "ended")
        and known.queue == job.queue
        and (not known.started or known.held == Held.of(job))
    )


def _has_started(job: Job) -> bool:
    # While a requeued job is being cleaned up, it still shows the last attempt's start.
    doubtful = job.booting or (job.state == "unknown" and job.attempt > 0)
    return job.start_time is not None and not doubtful


def _is_another_job(known: Known, job: Job, was_absent: bool) -> bool:
    """Whether an id has been reused, going also by whether its last job had ended."""
    if was_absent and known.ended and (job.attempt, job.user) != (known.attempt, known.user):
        return job.attempt < known.attempt or job.user != known.user
    if job.submit_time_guessed and not (known.ended and job.state in ("pending", "running")):
        return False
    key = JobKey("", "", job.id)
    return RunKey(key, job.attempt, job.submit_time).reuses_id_of(RunKey(key, 0, known.submit_time))
