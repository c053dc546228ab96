"""A whole job's use, from its samples on each node."""

from collections.abc import Collection

from jobbus.model import JobKey, JobUsage, UsageOnNode
from jobbus.model.summaries import gpu_hours_wasted
from jobbus_plugins.processors.utilization.samples import UsageSample

_NEAR_LIMIT = 0.9


def job_usage(key: JobKey, samples: Collection[UsageSample]) -> JobUsage:
    """Each ratio is of the parts where both its sides are known."""
    cores = held_cores = memory = held_memory = busy = watts = watt_limit = 0.0
    seen_gpus = idle_gpus = seen_nodes = nodes = 0
    for sample in samples:
        allocation, usage, totals = sample.allocation, sample.cgroups, sample.totals.groups
        if usage and totals:
            if totals.cpu_rate is not None and (limit := allocation.cpus or usage.cpu_limit):
                cores, held_cores = cores + totals.cpu_rate, held_cores + limit
            used = usage.memory_working_set_bytes
            if used is not None and (limit := allocation.memory_bytes or usage.memory_limit_bytes):
                memory, held_memory = memory + used, held_memory + limit
        seen_before = seen_gpus
        for held in sample.usage.gpus:
            if held.utilization is not None:
                busy, seen_gpus = busy + held.utilization, seen_gpus + held.count
                idle_gpus += held.count if held.is_idle else 0
            gpu = held.gpu
            if held.part == 1 and gpu.power_watts is not None and gpu.power_limit_watts:
                watts, watt_limit = watts + gpu.power_watts, watt_limit + gpu.power_limit_watts
        seen_nodes += usage is not None or seen_gpus > seen_before
        if allocation.job:  # once the queue has expired, some nodes may know only its cgroup
            nodes = allocation.nodes
    parts = tuple(
        it.usage for it in samples if it.cgroups or it.usage.gpus or it.usage.stray_processes
    )
    so_far = tuple(
        it.totals.on(it.usage.node) for it in samples if it.totals.groups or it.totals.gpus
    )
    return JobUsage(
        job=key,
        flags=("idle_gpus",) * bool(idle_gpus)
        + ("near_memory_limit",) * any(map(is_near_limit, parts)),
        cpu_ratio=cores / held_cores if held_cores else None,
        memory_ratio=memory / held_memory if held_memory else None,
        gpu_ratio=busy / seen_gpus if seen_gpus else None,
        idle_gpus=idle_gpus if seen_gpus else None,
        gpu_power_ratio=watts / watt_limit if watt_limit else None,
        observed_nodes_ratio=seen_nodes / nodes if nodes and seen_nodes else None,
        nodes=parts,
        totals=so_far,
        gpu_hours_wasted=gpu_hours_wasted(so_far),
        problem="no_cgroup" if all(it.lacks_cgroup for it in samples) and samples else "",
    )


def is_near_limit(usage: UsageOnNode) -> bool:
    used, limit = usage.memory_unreclaimable_bytes, usage.memory_limit_bytes
    return bool(used and limit and used >= _NEAR_LIMIT * limit)
