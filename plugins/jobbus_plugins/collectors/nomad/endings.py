"""How a job ended. Nomad says only `dead`, so the answer is in its last allocations."""

from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from jobbus.model import Outcome
from jobbus_plugins.collectors.nomad.schema import NANOSECONDS, Allocation, JobRecord, TaskState

_WORST_FIRST: tuple[Outcome, ...] = (
    "oom",
    "failed",
    "timeout",
    "node_failed",
    "preempted",
    "cancelled",
    "unknown",
    "completed",
)
_BY_SUMMARY: dict[str, Outcome] = {
    "complete": "completed",
    "failed": "failed",
    "lost": "node_failed",
}


class Ending(NamedTuple):
    outcome: Outcome
    exit_code: int | None = None
    signal: int | None = None


def ending_of(job: JobRecord, allocations: list[Allocation], had_queued: bool) -> Ending:
    """`had_queued` says that some of its work was still unplaced when it was last seen alive."""
    last = _last_allocations(job, allocations)
    endings = [_allocation_ending(each) for each in last]
    # Stopping a job that is dead already changes nothing.
    cut_short = (
        had_queued
        or not last
        or any(each.awaits_replacement for each in last)
        or any(each.outcome == "cancelled" for each in endings)
    )
    if job.stop and cut_short:
        return Ending("cancelled")
    if endings:
        return min(endings, key=lambda each: _WORST_FIRST.index(each.outcome))
    counted = [outcome for state, outcome in _BY_SUMMARY.items() if job.has(state)]
    if len(counted) != 1 or (counted == ["completed"] and job.type in ("service", "system")):
        return Ending("unknown")
    return Ending(counted[0])


def start_time(allocations: Iterable[Allocation]) -> float | None:
    starts = (task.started_at for each in allocations for task in each.tasks)
    return min(_seconds(starts), default=None)


def end_time(allocations: Iterable[Allocation]) -> float | None:
    """A task that was lost has no end of its own, so the time of Nomad's verdict stands in."""
    ends = (
        max(_seconds(task.finished_at for task in each.tasks), default=0)
        or each.modify_time / NANOSECONDS
        for each in allocations
    )
    return max(ends, default=None)


def _seconds(times: Iterable[datetime | None]) -> list[float]:
    return [each.timestamp() for each in times if each and each.year > 1]  # Go's "never" is year 1


def _last_allocations(job: JobRecord, allocations: list[Allocation]) -> list[Allocation]:
    """Leave out those that were replaced: a failure that a retry made good does not count."""
    version = max((each.job_version for each in allocations), default=0)
    on_every_node = job.type in ("system", "sysbatch")
    slots = {
        (each.name, each.node_id if on_every_node else ""): each
        for each in sorted(allocations, key=attrgetter("create_index"))
        if each.job_version == version
    }
    return list(slots.values())


def _allocation_ending(allocation: Allocation) -> Ending:
    if allocation.desired_status == "evict":
        return Ending("preempted")
    if "max_run_duration" in allocation.client_description:  # which Nomad calls complete
        return Ending("timeout")
    match allocation.client_status:
        case "lost" | "unknown":
            return Ending("node_failed")
        case "failed":
            return next((_failure(it) for it in allocation.tasks if it.failed), Ending("failed"))
        case "complete":
            stopped = allocation.desired_status == "stop"
            return Ending("cancelled") if stopped else Ending("completed", exit_code=0)
    return Ending("unknown")


def _failure(task: TaskState) -> Ending:
    exits = [event for event in task.events or () if event.type == "Terminated"]
    if not exits:
        return Ending("failed")
    last = exits[-1]
    outcome: Outcome = "oom" if last.details and last.details.oom_killed == "true" else "failed"
    return Ending(outcome, signal=last.signal) if last.signal else Ending(outcome, last.exit_code)
