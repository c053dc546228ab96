"""The facts that take measurements: a job's closing summary, OOM kills and GPU faults."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from jobbus.model import (
    GpuFault,
    Job,
    JobEnded,
    JobFact,
    JobGpuFault,
    JobKey,
    JobOomKill,
    JobRequeued,
    JobSummary,
    job_fact_fields,
)
from jobbus_plugins.processors.utilization.allocations import NodeAllocation
from jobbus_plugins.processors.utilization.totals import (
    CPU_SECONDS,
    OOM_KILLS,
    Granted,
    UsageTotals,
    highest,
    total,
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
    all_totals: Collection[UsageTotals],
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


def summary_of_unlisted(key: JobKey, all_totals: Collection[UsageTotals], now: float) -> JobSummary:
    first = min(all_totals, key=lambda totals: totals.first_seen)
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
    all_totals: Collection[UsageTotals],
) -> JobSummary:
    granted = granted or Granted(len(all_totals), None, None, None, None)
    groups = [totals.groups for totals in all_totals if totals.groups]
    gpus = [gpu for totals in all_totals for gpu in totals.gpus.values()]
    observed = sum(gpu.observed_seconds for gpu in gpus)
    busy = sum(gpu.busy_seconds for gpu in gpus)
    peaks = [it for it in groups if it.peak_memory_bytes is not None]
    marks = [it.peak_memory_with_cache_bytes for it in groups]
    sampled = _over(sum(map(_sampled_seconds, all_totals)), (seconds or 0) * granted.nodes)
    return JobSummary(
        **common,
        run_seconds=seconds,
        time_limit=granted.time_limit,
        nodes=max(granted.nodes, len(all_totals)),
        sampled_nodes=len(all_totals),
        sampled_ratio=sampled and min(1.0, sampled),
        cpus=granted.cpus,
        ranks=granted.ranks,
        cpu_seconds=total(*(it.totals[CPU_SECONDS] for it in groups)),
        cpu_efficiency=_over(
            sum(it.sampled_cpu_seconds for it in groups),
            sum(it.sampled_held_cpu_seconds for it in groups),
        ),
        memory_bytes=granted.memory_bytes,
        node_memory_bytes=granted.node_memory_bytes,
        peak_memory_bytes=_whole(total(*(it.peak_memory_bytes for it in groups))),
        peak_node_memory_bytes=highest(*(it.peak_memory_bytes for it in groups)),
        peak_memory_with_cache_bytes=_whole(
            total(*(it.peak_memory_with_cache_bytes for it in groups))
        ),
        peak_node_memory_with_cache_bytes=highest(*marks)
        if len(marks) >= granted.nodes and all(marks)
        else None,
        memory_efficiency=_over(
            sum(it.peak_memory_bytes or 0 for it in peaks if it.held_memory_bytes),
            sum(it.held_memory_bytes or 0 for it in peaks),
        ),
        oom_kills=_whole(total(*(it.totals[OOM_KILLS] for it in groups))),
        gpus=granted.gpus,
        gpus_used=sum(gpu.was_busy for gpu in gpus) if observed else None,
        gpu_observed_seconds=observed or None,
        gpu_busy_seconds=busy if observed else None,
        gpu_efficiency=_over(busy, observed),
        peak_gpu_memory_bytes=highest(*(gpu.peak_memory_bytes for gpu in gpus)),
        gpu_energy_joules=total(*(gpu.energy_joules for gpu in gpus)),
    )


def _sampled_seconds(totals: UsageTotals) -> float:
    if totals.groups:
        return totals.groups.sampled_seconds
    longest = max((gpu.observed_seconds for gpu in totals.gpus.values()), default=0.0)
    return min(longest, totals.last_seen - totals.first_seen)


def _over(used: float, held: float) -> float | None:
    return used / held if held else None


def _whole(figure: float | None) -> int | None:
    return None if figure is None else int(figure)
