"""A job's CPU and memory on one node, from its cgroups."""

from operator import attrgetter
from typing import Any

from jobbus.model import Envelope, GroupUsage, NodeUsage
from jobbus_plugins.processors.utilization.allocations import NodeAllocation
from jobbus_plugins.processors.utilization.totals import (
    COUNTERS,
    CPU_SECONDS,
    Counts,
    GroupTotals,
    higher,
    increase,
)

MEMORY = (
    "memory_working_set_bytes",
    "memory_unreclaimable_bytes",
    "memory_limit_bytes",
    "memory_peak_bytes",
)
_REMEMBERED_ABSENT_GROUPS = 8

_counts_of = attrgetter(*COUNTERS)
_UNKNOWN: Counts = (None,) * len(COUNTERS)


def together(groups: list[GroupUsage]) -> GroupUsage:
    """Add up their limits and their memory. A figure is unknown unless every group has it."""
    if len(groups) == 1:
        return groups[0]
    figures = {field: [getattr(it, field) for it in groups] for field in ("cpu_limit", *MEMORY)}
    sums: dict[str, Any] = {field: sum(its) for field, its in figures.items() if None not in its}
    return GroupUsage(owner=groups[0].owner, **sums)


def advance(
    before: GroupTotals | None,
    allocation: NodeAllocation,
    groups: list[GroupUsage],
    whole: GroupUsage,
    snapshot: Envelope[NodeUsage],
) -> GroupTotals:
    """Take a sample in: `whole` is the groups together. The same sample again changes nothing."""
    clock = snapshot.event.clock
    if before and before.clock == clock:
        return before
    previous = before or GroupTotals(clock, {}, _UNKNOWN)
    # A group that one sample misses must not be counted from zero when it is back.
    remembers = len(previous.last) <= len(groups) + _REMEMBERED_ABSENT_GROUPS
    last = previous.last.copy() if remembers else {}
    totals, cpu = list(previous.totals), None
    for group in groups:
        instance, earlier = previous.last.get(group.path, (None, _UNKNOWN))
        counts = list(earlier if instance == group.instance else _UNKNOWN)
        for column, count in enumerate(_counts_of(group)):
            if count is not None:
                gain, counts[column] = increase(counts[column] or 0, count), count
                totals[column] = (totals[column] or 0) + gain
                if column == CPU_SECONDS:
                    cpu = (cpu or 0.0) + gain
        last[group.path] = group.instance, tuple(counts)
    elapsed = 0.0 if allocation.is_suspended else clock - previous.clock
    cpu_elapsed = 0.0 if previous.cpu_clock is None else clock - previous.cpu_clock
    rate = cpu / cpu_elapsed if cpu_elapsed > 0 and cpu is not None else None
    cpus = allocation.cpus or whole.cpu_limit
    efficiency_seconds = cpu_elapsed if rate is not None and cpus and elapsed else 0.0
    without_cache = whole.memory_unreclaimable_bytes
    if without_cache is None:
        without_cache = whole.memory_working_set_bytes
    return GroupTotals(
        clock,
        last,
        tuple(totals),
        rate,
        previous.sampled_seconds + (elapsed if 0 < elapsed <= snapshot.ttl else 0.0),
        previous.sampled_cpu_seconds + (rate or 0.0) * efficiency_seconds,
        previous.sampled_held_cpu_seconds + (cpus or 0.0) * efficiency_seconds,
        higher(previous.peak_memory_bytes, without_cache),
        higher(previous.peak_memory_with_cache_bytes, whole.memory_peak_bytes),
        allocation.memory_bytes or whole.memory_limit_bytes or previous.held_memory_bytes,
        previous.cpu_clock if cpu is None else clock,
    )
