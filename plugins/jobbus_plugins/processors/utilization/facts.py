"""The facts that take measurements: a job's closing summary, OOM kills and GPU faults."""

from collections.abc import Collection
from typing import Any

from jobbus.model import (
    GpuFault,
    Job,
    JobEnded,
    JobFact,
    JobGpuFault,
    JobOomKill,
    JobSummary,
    job_fact_fields,
)
from jobbus_plugins.processors.utilization.holdings import Holding, JobKey
from jobbus_plugins.processors.utilization.tally import (
    CPU_SECONDS,
    OOM_KILLS,
    Granted,
    Tally,
    highest,
    total,
)


def oom_kill(holding: Holding, node: str, before: Tally | None, now: Tally) -> JobOomKill | None:
    if not (kills := _oom_kills(now)):
        return None
    earlier = _oom_kills(before) if before and before.attempt == now.attempt else 0
    # At the first sight of a job that no queue lists, its kills may be of any age.
    if kills <= earlier or not (before or holding.job):
        return None
    common = _about(holding.key, holding.job, now, JobOomKill.kind, node, kills)
    return JobOomKill(**common, time=now.last_seen, node=node, kills=kills - earlier)


def gpu_fault(holding: Holding, tally: Tally, fault: GpuFault) -> JobGpuFault:
    common = _about(holding.key, holding.job, tally, JobGpuFault.kind, fault.id)
    return JobGpuFault(**common, time=fault.time, node=fault.node, uuid=fault.uuid, code=fault.code)


def summary_of_listed(
    ending: JobEnded, seconds: float | None, granted: Granted | None, tallies: Collection[Tally]
) -> JobSummary:
    common = {name: getattr(ending, name) for name in JobFact.__struct_fields__}
    common["id"] = f"{ending.id.removesuffix(ending.kind)}{JobSummary.kind}"
    return _summary(common | {"outcome": ending.outcome}, seconds, granted, tallies)


def summary_of_unlisted(key: JobKey, tallies: Collection[Tally], now: float) -> JobSummary:
    first = min(tallies, key=lambda tally: tally.first_seen)
    common = _about(key, None, first, JobSummary.kind) | {"time": now, "outcome": "unknown"}
    return _summary(common, None, None, tallies)


def _oom_kills(tally: Tally | None) -> int:
    return int(tally.groups.totals[OOM_KILLS] or 0) if tally and tally.groups else 0


def _about(key: JobKey, job: Job | None, tally: Tally, *occasion: object) -> dict[str, Any]:
    cluster, scheduler, job_id = key
    if job:
        return job_fact_fields(cluster, scheduler, job, *occasion)
    # Only when it was first seen tells it from an earlier job of the same name.
    unlisted = Job(id=job_id, state="unknown")
    return job_fact_fields(cluster, scheduler, unlisted, int(tally.first_seen), *occasion)


def _summary(
    common: dict[str, Any],
    seconds: float | None,
    granted: Granted | None,
    tallies: Collection[Tally],
) -> JobSummary:
    granted = granted or Granted(len(tallies), None, None, None, None)
    groups = [tally.groups for tally in tallies if tally.groups]
    gpus = [gpu for tally in tallies for gpu in tally.gpus.values()]
    observed = sum(gpu.observed_seconds for gpu in gpus)
    busy = sum(gpu.busy_seconds for gpu in gpus)
    peaks = [it for it in groups if it.peak_memory_bytes is not None]
    sampled = _over(sum(map(_sampled_seconds, tallies)), (seconds or 0) * granted.nodes)
    return JobSummary(
        **common,
        run_seconds=seconds,
        time_limit=granted.time_limit,
        nodes=max(granted.nodes, len(tallies)),
        sampled_nodes=len(tallies),
        sampled_ratio=sampled and min(1.0, sampled),
        cpus=granted.cpus,
        cpu_seconds=total(*(it.totals[CPU_SECONDS] for it in groups)),
        cpu_efficiency=_over(
            sum(it.sampled_cpu_seconds for it in groups),
            sum(it.sampled_held_cpu_seconds for it in groups),
        ),
        memory_bytes=granted.memory_bytes,
        peak_memory_bytes=_whole(total(*(it.peak_memory_bytes for it in groups))),
        peak_node_memory_bytes=highest(*(it.peak_memory_bytes for it in groups)),
        peak_memory_with_cache_bytes=_whole(
            total(*(it.peak_memory_with_cache_bytes for it in groups))
        ),
        memory_efficiency=_over(
            sum(it.peak_memory_bytes or 0 for it in peaks if it.held_memory_bytes),
            sum(it.held_memory_bytes or 0 for it in peaks),
        ),
        oom_kills=_whole(total(*(it.totals[OOM_KILLS] for it in groups))),
        gpus=granted.gpus,
        gpus_used=sum(gpu.was_busy for gpu in gpus) if observed else None,
        gpu_busy_seconds=busy if observed else None,
        gpu_efficiency=_over(busy, observed),
        peak_gpu_memory_bytes=highest(*(gpu.peak_memory_bytes for gpu in gpus)),
        gpu_energy_joules=total(*(gpu.energy_joules for gpu in gpus)),
    )


def _sampled_seconds(tally: Tally) -> float:
    if tally.groups:
        return tally.groups.sampled_seconds
    longest = max((gpu.observed_seconds for gpu in tally.gpus.values()), default=0.0)
    return min(longest, tally.last_seen - tally.first_seen)


def _over(used: float, held: float) -> float | None:
    return used / held if held else None


def _whole(figure: float | None) -> int | None:
    return None if figure is None else int(figure)
