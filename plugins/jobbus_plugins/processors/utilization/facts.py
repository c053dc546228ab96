"""The facts that take measurements: warnings, a job's closing summary, and GPU faults."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from jobbus.model import (
    GpuFault,
    Job,
    JobEnded,
    JobFact,
    JobGpuFault,
    JobGpusIdle,
    JobKey,
    JobNearMemoryLimit,
    JobOomKill,
    JobRequeued,
    JobSummary,
    JobUsage,
    job_fact_fields,
)
from jobbus.model.summaries import measured_fields
from jobbus_plugins.processors.utilization.allocations import NodeAllocation
from jobbus_plugins.processors.utilization.results import is_near_limit
from jobbus_plugins.processors.utilization.samples import UsageSample
from jobbus_plugins.processors.utilization.totals import (
    OOM_KILLS,
    Granted,
    UsageTotals,
)


def oom_kill(
    allocation: NodeAllocation, node: str, before: UsageTotals | None, now: UsageTotals
) -> JobOomKill | None:
    kills = _oom_kills(now)
    earlier = _oom_kills(before)
    # At the first sight of a job that no queue lists, its kills may be of any age.
    if kills <= earlier or not (before or allocation.job):
        return None
    common = _about(allocation.key, allocation.job, now, JobOomKill.kind, node, kills)
    return JobOomKill(**common, time=now.last_seen, node=node, kills=kills - earlier)


def gpus_idle(
    usage: JobUsage, sample: UsageSample, enough_seconds: float, now: float
) -> JobGpusIdle | None:
    """The flag also rises in a pause between two steps, which is not worth a message."""
    idle = [it for node in usage.nodes for it in node.gpus if it.is_idle]
    if not (idle := [it for it in idle if (it.idle_seconds or 0) >= enough_seconds]):
        return None
    job = sample.allocation.job
    return JobGpusIdle(
        **_about(usage.job, job, sample.totals, JobGpusIdle.kind),
        time=now,
        idle_gpus=sum(it.count for it in idle),
        gpus=job.gpus if job else None,
        idle_seconds=max(it.idle_seconds or 0.0 for it in idle),
    )


def near_memory_limit(usage: JobUsage, sample: UsageSample, now: float) -> JobNearMemoryLimit:
    part = next(filter(is_near_limit, usage.nodes))
    return JobNearMemoryLimit(
        **_about(usage.job, sample.allocation.job, sample.totals, JobNearMemoryLimit.kind),
        time=now,
        node=part.node,
        memory_bytes=int(part.memory_unreclaimable_bytes or 0),
        limit_bytes=int(part.memory_limit_bytes or 0),
    )


def gpu_fault(allocation: NodeAllocation, totals: UsageTotals, fault: GpuFault) -> JobGpuFault:
    common = _about(allocation.key, allocation.job, totals, JobGpuFault.kind, fault.id)
    return JobGpuFault(
        **common,
        time=fault.time,
        node=fault.node,
        uuid=fault.uuid,
        code=fault.code,
        description=fault.description,
    )


def summary_of_listed(
    ending: JobEnded | JobRequeued,
    seconds: float | None,
    granted: Granted | None,
    all_totals: Mapping[str, UsageTotals],
) -> JobSummary:
    common = {name: getattr(ending, name) for name in JobFact.__struct_fields__}
    common["id"] = f"{ending.id.removesuffix(ending.kind)}{JobSummary.kind}"
    if isinstance(ending, JobRequeued):
        outcome = "cancelled" if ending.cause == "requested" else ending.cause
        common |= {"outcome": outcome, "requeued": True}
    else:
        common["outcome"] = ending.outcome
    common["start_time"] = None if seconds is None else ending.start_time
    summary = _summary(common, seconds, granted, all_totals)
    # Under cgroup v1, the count of a step's kills goes with the step.
    unseen_kill = (
        isinstance(ending, JobEnded) and ending.ran_out_of_memory and not summary.oom_kills
    )
    return replace(summary, oom_kills=1) if unseen_kill else summary


def summary_of_unlisted(
    key: JobKey, all_totals: Mapping[str, UsageTotals], now: float
) -> JobSummary:
    first = min(all_totals.values(), key=lambda totals: totals.first_seen)
    common = _about(key, None, first, JobSummary.kind) | {"time": now, "outcome": "unknown"}
    return _summary(common, None, None, all_totals)


def _oom_kills(totals: UsageTotals | None) -> int:
    return int(totals.groups.totals[OOM_KILLS] or 0) if totals and totals.groups else 0


def _about(key: JobKey, job: Job | None, totals: UsageTotals, *occasion: object) -> dict[str, Any]:
    cluster, scheduler, job_id = key
    if job:
        return job_fact_fields(cluster, scheduler, job, *occasion)
    # Only when it was first seen tells it from an earlier job of the same name.
    unlisted = Job(id=job_id, state="unknown")
    return job_fact_fields(cluster, scheduler, unlisted, int(totals.first_seen), *occasion)


def _summary(
    common: dict[str, Any],
    seconds: float | None,
    granted: Granted | None,
    all_totals: Mapping[str, UsageTotals],
) -> JobSummary:
    granted = granted or Granted(len(all_totals), None, None, None, None)
    by_node = [totals.on(node) for node, totals in all_totals.items()]
    return JobSummary(
        **common,
        **measured_fields(by_node, granted.nodes, seconds),
        run_seconds=seconds,
        time_limit=granted.time_limit,
        cpus=granted.cpus,
        ranks=granted.ranks,
        memory_bytes=granted.memory_bytes,
        node_memory_bytes=granted.node_memory_bytes,
        gpus=granted.gpus,
    )
