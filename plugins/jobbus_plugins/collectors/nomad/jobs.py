"""From Nomad's jobs and allocations to the queue.

A Nomad job is a definition, which can be updated, stopped and run again. A job of the queue is one
run of it, from a submission to the moment that it is dead. Nomad keeps no record of runs, so they
are followed from poll to poll.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from jobbus.model import Job, JobState, Placement
from jobbus_plugins.collectors.nomad.endings import end_time, ending_of, start_time
from jobbus_plugins.collectors.nomad.resources import add_cores, place
from jobbus_plugins.collectors.nomad.schema import (
    NANOSECONDS,
    Allocation,
    Evaluation,
    JobRecord,
    NodeRecord,
)
from jobbus_plugins.collectors.nomad.summary import root_of

REASON_TEXTS = {
    "scheduling": "not looked at yet",
    "starting": "placed, and starting",
    "rescheduling": "waiting to be tried again",
    "resources": "no node has enough free",
    "constraints": "no node fits its constraints",
    "quota": "at its namespace's quota",
    "no_nodes": "no node is ready in its datacenters",
}


@dataclass(slots=True)
class _Run:
    create_index: int
    """The definition's. It changes when the job is purged and registered again."""
    after_index: int
    """Allocations up to this Raft index belong to earlier runs, and to this one once it ends."""
    submit_time: float
    submit_time_guessed: bool = False
    start_time: float | None = None
    had_queued: bool = False
    ended: Job | None = None
    """Kept as it is, since garbage collection takes away the evidence."""

    def own(self, allocations: list[Allocation]) -> list[Allocation]:
        return [each for each in allocations if each.create_index > self.after_index]


class Runs:
    """The latest run of each job."""

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}

    def advance(
        self,
        records: Mapping[str, JobRecord],
        allocations: Iterable[Allocation],
        nodes: Mapping[str, NodeRecord],
        blocked: Iterable[Evaluation] | None,
        now: float,
    ) -> list[Job]:
        """`allocations` were read after `records`. `blocked` is None if it could not be read."""
        by_job: defaultdict[str, list[Allocation]] = defaultdict(list)
        for allocation in allocations:
            by_job[allocation.job_key].append(allocation)
        obstacles = {f"{it.namespace}/{it.job_id}": _obstacle(it) for it in blocked or ()}
        unexplained = "unknown" if blocked is None else "scheduling"
        runs, jobs = {}, []
        for key, record in records.items():
            if record.is_template:
                continue
            run = runs[key] = _current_run(self._runs.get(key), record, by_job[key], now)
            if run.ended:
                jobs.append(run.ended)
                continue
            own = run.own(by_job[key])
            job = _job(run, record, own, nodes, root_of(record, records))
            if job.state == "pending":
                job = replace(job, reason=_stage(own, obstacles.get(key)) or unexplained)
            jobs.append(job)
        self._runs = runs
        return jobs


def _current_run(
    run: _Run | None, record: JobRecord, allocations: list[Allocation], now: float
) -> _Run:
    if run is None or run.create_index != record.create_index:
        first = _first_sight(record, allocations)
        first.submit_time_guessed &= run is None
        return first
    if not run.ended:
        return run
    # Registering a dead job again, unchanged, runs nothing. `nomad job eval` can, with no change.
    new = run.own(allocations)
    if not new and not (record.status != "dead" and record.has("queued")):
        if record.status == "dead":
            run.after_index = max(run.after_index, record.modify_index)
        return run
    times = [each.create_time for each in new]
    if record.job_modify_index > run.after_index:
        times.append(record.submit_time)
    return _Run(record.create_index, run.after_index, min(times) / NANOSECONDS if times else now)


def _first_sight(record: JobRecord, allocations: list[Allocation]) -> _Run:
    """If the job has been changed, its first submit time is gone: take the best that is left."""
    changed = record.job_modify_index != record.create_index
    run = _Run(record.create_index, record.create_index, record.submit_time / NANOSECONDS, changed)
    own = run.own(allocations)
    earlier = [each for each in own if each.create_index < record.job_modify_index]
    if not earlier:
        return run
    was_dead = (end_time(earlier) or 0) < run.submit_time and not any(
        each.is_live for each in earlier
    )
    if was_dead and (record.status != "dead" or len(own) > len(earlier)):
        run.after_index = record.job_modify_index
    else:
        run.submit_time = min(each.create_time for each in earlier) / NANOSECONDS
    return run


def _job(
    run: _Run,
    record: JobRecord,
    allocations: list[Allocation],
    nodes: Mapping[str, NodeRecord],
    root: str,
) -> Job:
    run.start_time = run.start_time or start_time(allocations)
    live = [each for each in allocations if each.is_live]
    job = Job(
        id=record.key,
        state=_state(record, allocations, live, started=run.start_time is not None),
        name=record.name,
        queue=record.namespace,
        template=root if record.parent_id else "",
        submit_time=run.submit_time,
        submit_time_guessed=run.submit_time_guessed,
        start_time=run.start_time,
        native_id=record.id,
        native_state=record.status + " (stopped)" * record.stop,
    )
    if job.state == "ended":
        stopped_at = record.submit_time / NANOSECONDS if record.stop else None
        ending = ending_of(record, allocations, run.had_queued)
        if len(allocations) == 1 and run.start_time:  # so it held the same throughout
            held = _holding(job, (place(allocations[0], nodes.get(allocations[0].node_id)),))
            job = replace(held, placements=())
        run.ended = replace(job, end_time=end_time(allocations) or stopped_at, **ending._asdict())
        run.after_index = max([record.modify_index, *(it.create_index for it in allocations)])
        return run.ended
    if record.status != "dead" and (summary := record.job_summary):
        # The summary is older than the allocations, which may be the very work that it has queued.
        placed_since = any(each.create_index > summary.modify_index for each in allocations)
        run.had_queued = record.has("queued") and not placed_since
    return _holding(job, tuple(place(each, nodes.get(each.node_id)) for each in live))


def _state(
    record: JobRecord, allocations: list[Allocation], live: list[Allocation], started: bool
) -> JobState:
    """Where the two disagree, the allocations are the newer. Only the record can end a job."""
    if record.status == "dead" and not any(each.desired_status == "run" for each in live):
        outdated = any(each.create_index > record.modify_index for each in allocations)
        return "unknown" if live or (outdated and not record.stop) else "ended"
    if live:
        under_way = started or any(each.client_status != "pending" for each in live)
        return "running" if under_way else "pending"
    if not allocations:  # none yet, or the token cannot see them
        return "running" if record.status == "running" and record.has("running") else "pending"
    waits = record.status == "pending" or record.has("queued")
    return "pending" if waits or any(it.awaits_replacement for it in allocations) else "unknown"


def _holding(job: Job, placements: tuple[Placement, ...]) -> Job:
    if not placements:
        return job
    cpus = [each.cpus for each in placements if each.cpus is not None]
    memory = [each.memory_bytes for each in placements if each.memory_bytes is not None]
    sized = len(memory) == len(placements)
    return replace(
        job,
        placements=placements,
        cpus=add_cores(cpus) if len(cpus) == len(placements) else None,
        memory_bytes=sum(memory) if sized else None,
        gpus=sum(grant.count for each in placements for grant in each.gpus) if sized else None,
        native_nodes=",".join(sorted({each.node for each in placements})),
    )


def _stage(allocations: list[Allocation], obstacle: str | None) -> str | None:
    if any(each.is_live for each in allocations):
        return "starting"
    if not obstacle and any(each.awaits_replacement for each in allocations):
        return "rescheduling"
    return obstacle


def _obstacle(evaluation: Evaluation) -> str:
    failures = (evaluation.failed_tg_allocs or {}).values()
    if any(each.quota_exhausted for each in failures):
        return "quota"
    if any(each.nodes_exhausted for each in failures):
        return "resources"
    if any(each.nodes_filtered for each in failures):
        return "constraints"
    return "no_nodes" if failures else "unknown"
