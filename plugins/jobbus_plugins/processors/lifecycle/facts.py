"""What is remembered of a job between polls, and the facts that are made from it."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Self, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from jobbus.model import (
    IndexRanges,
    Job,
    JobEnded,
    JobFact,
    JobRequeued,
    JobStarted,
    JobSubmitted,
    Requeue,
    make_key,
)
from jobbus.model.ranges import count_indexes

JobFactT = TypeVar("JobFactT", bound=JobFact)

MAX_SEPARATE_TASKS = 10_000
"""In one poll. Past it, an array's waiting tasks make one fact between them."""


class Held(Struct, frozen=True, array_like=True, gc=False):
    """What an attempt has, which its job's record forgets at a requeue. Saved state."""

    start_time: float | None
    cpus: float | None
    gpus: int | None
    memory_bytes: int | None
    suspended_seconds: float | None
    suspended_since: float | None

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(*_held_by(job))

    def until(self, end: float | None) -> dict[str, Any]:
        """Give the fields of an `AttemptEnded`."""
        fields = asdict(self)
        seconds = Job(id="", state="ended", **fields).run_seconds(end) if end else None
        del fields["suspended_seconds"], fields["suspended_since"]
        return fields | {"run_seconds": seconds}


_held_by = attrgetter(*Held.__struct_fields__)


class Known(Struct, frozen=True, array_like=True, gc=False):
    """Saved state: add fields only at the end, with defaults."""

    native_id: str
    name: str
    user: str
    account: str
    queue: str
    submit_time: float | None
    attempt: int
    started: bool = False
    ended: bool = False
    held: Held | None = None

    @classmethod
    def of(cls, job: Job, started: bool = False, ended: bool = False) -> Self:
        return cls(
            job.native_id,
            job.name,
            job.user,
            job.account,
            job.queue,
            job.submit_time,
            job.attempt,
            started,
            ended,
            Held.of(job) if started else None,
        )


@dataclass(frozen=True)
class FactMaker:
    """Makes the facts of one poll."""

    cluster: str
    scheduler: str
    seen_at: float
    """Stands in for a time that the scheduler does not give."""

    def submitted(self, job_id: str, known: Known, tasks: int = 1) -> JobSubmitted:
        return self._fact(JobSubmitted, job_id, known, 0, known.submit_time, tasks=tasks)

    def started(self, job: Job, known: Known) -> JobStarted:
        wait = _between(job.submit_time, job.start_time)
        nodes = tuple(dict.fromkeys(placement.node for placement in job.placements))
        return self._fact(
            JobStarted,
            job.id,
            known,
            job.attempt,
            job.start_time,
            wait_seconds=wait,
            eligible_wait_seconds=_between(job.eligible_time, job.start_time),
            nodes=nodes,
        )

    def started_unseen(self, job_id: str, known: Known, attempt: int) -> JobStarted:
        return self._fact(JobStarted, job_id, known, attempt, None)

    def ended(self, job_id: str, known: Known, job: Job, tasks: int = 1) -> JobEnded:
        return self._fact(
            JobEnded,
            job_id,
            known,
            job.attempt,
            job.end_time,
            tasks=tasks,
            outcome=job.outcome or "unknown",
            **(Held.of(job).until(job.end_time) if job.start_time else {}),
            exit_code=job.exit_code,
            signal=job.signal,
            ran_out_of_memory=(job.ran_out_of_memory and job.outcome != "oom") or None,
        )

    def vanished(self, job_id: str, known: Known, since: float, tasks: int = 1) -> JobEnded:
        held = known.held.until(None) if known.held else {}
        return self._fact(
            JobEnded, job_id, known, known.attempt, since, tasks=tasks, outcome="unknown", **held
        )

    def requeued(self, job: Job, known: Known, attempt: int) -> JobRequeued:
        """The record tells only of the attempt just before its own."""
        requeue = (job.requeue if attempt == job.attempt - 1 else None) or Requeue()
        held = known.held if attempt == known.attempt and not known.ended else None
        time = requeue.time or (job.submit_time if attempt == job.attempt - 1 else None)
        if not (time and (held.start_time or 0 if held else 0) < time <= self.seen_at):
            time = self.seen_at
        cause = "requested" if known.ended and attempt == known.attempt else requeue.cause
        details = held.until(time) if held else {}
        return self._fact(JobRequeued, job.id, known, attempt, time, cause=cause, **details)

    def _fact(
        self,
        kind: type[JobFactT],
        job_id: str,
        known: Known,
        attempt: int,
        time: float | None,
        **details: Any,
    ) -> JobFactT:
        submitted = int(known.submit_time or 0)
        return kind(
            id=make_key(self.cluster, self.scheduler, job_id, submitted, attempt, kind.kind),
            cluster=self.cluster,
            time=time or self.seen_at,
            scheduler=self.scheduler,
            job_id=job_id,
            job_name=known.name,
            user=known.user,
            account=known.account,
            queue=known.queue,
            attempt=attempt,
            submit_time=known.submit_time,
            **details,
        )


class TaskNamer:
    """For one poll: a reply of a few kilobytes can stand for millions of tasks."""

    def __init__(self) -> None:
        self._allowance = MAX_SEPARATE_TASKS

    def ids(self, array_id: str, indexes: IndexRanges) -> Iterator[tuple[str, int]]:
        """Name the tasks for their facts, each with the number of jobs that it stands for."""
        count = count_indexes(indexes)
        if count > max(1, self._allowance):
            yield f"{array_id}_[{indexes[0][0]}-{indexes[-1][1]}]", count
            return
        self._allowance -= count
        for first, last in indexes:
            yield from ((f"{array_id}_{index}", 1) for index in range(first, last + 1))


def _between(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else max(0.0, end - start)
