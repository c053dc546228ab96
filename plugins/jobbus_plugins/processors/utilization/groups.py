"""A job's CPU and memory on one node, from its cgroups."""

from operator import attrgetter

from jobbus.model import Envelope, GroupUsage, NodeUsage
from jobbus_plugins.processors.utilization.holdings import Holding
from jobbus_plugins.processors.utilization.tally import (
    COUNTERS,
    CPU_SECONDS,
    Counts,
    GroupTally,
    higher,
    increase,
    plus,
)

_REMEMBERED_ABSENT_GROUPS = 8
_counts_of = attrgetter(*COUNTERS)
_UNKNOWN: Counts = (None,) * len(COUNTERS)


def summed(groups: list[GroupUsage], field: str) -> int | None:
    """Add a figure up. It is unknown unless every group has it."""
    result = 0
    for group in groups:
        if (figure := getattr(group, field)) is None:
            return None
        result += figure
    return result if groups else None


def held_cpus(holding: Holding, groups: list[GroupUsage]) -> float | None:
    return holding.cpus or summed(groups, "cpu_limit")


def held_memory(holding: Holding, groups: list[GroupUsage]) -> float | None:
    return holding.memory_bytes or summed(groups, "memory_limit_bytes")


def advance(
    before: GroupTally | None,
    holding: Holding,
    groups: list[GroupUsage],
    snapshot: Envelope[NodeUsage],
) -> GroupTally:
    """Take a sample in. The same sample again changes nothing."""
    clock = snapshot.event.clock
    if before and before.clock == clock:
        return before
    previous = before or GroupTally(clock, {}, _UNKNOWN)
    # A group that one sample misses must not be counted from zero when it is back.
    last = (
        dict(previous.last) if len(previous.last) <= len(groups) + _REMEMBERED_ABSENT_GROUPS else {}
    )
    gained = _UNKNOWN
    for group in groups:
        instance, earlier = previous.last.get(group.path, (group.instance, _UNKNOWN))
        earlier = earlier if instance == group.instance else _UNKNOWN
        counts: Counts = _counts_of(group)
        gained = _added(gained, tuple(map(increase, earlier, counts)))
        if None in counts:
            pairs = zip(earlier, counts, strict=True)
            counts = tuple([old if new is None else new for old, new in pairs])
        last[group.path] = group.instance, counts

    elapsed = max(0.0, clock - previous.clock)
    cpu, cpus = gained[CPU_SECONDS], held_cpus(holding, groups)
    cpu_elapsed = 0.0 if previous.cpu_clock is None else max(0.0, clock - previous.cpu_clock)
    rate = cpu / cpu_elapsed if cpu_elapsed and cpu is not None else None
    efficiency_seconds = cpu_elapsed if rate is not None and cpus else 0.0
    without_cache = summed(groups, "memory_unreclaimable_bytes")
    if without_cache is None:
        without_cache = summed(groups, "memory_working_set_bytes")
    return GroupTally(
        clock,
        last,
        _added(previous.totals, gained),
        rate,
        previous.sampled_seconds + (elapsed if elapsed <= snapshot.ttl else 0.0),
        previous.sampled_cpu_seconds + (rate or 0.0) * efficiency_seconds,
        previous.sampled_held_cpu_seconds + (cpus or 0.0) * efficiency_seconds,
        higher(previous.peak_memory_bytes, without_cache),
        higher(previous.peak_memory_with_cache_bytes, summed(groups, "memory_peak_bytes")),
        held_memory(holding, groups) or previous.held_memory_bytes,
        previous.cpu_clock if cpu is None else clock,
    )


def _added(counts: Counts, more: Counts) -> Counts:
    """Add up those that are known, column by column."""
    return more if counts is _UNKNOWN else tuple(map(plus, counts, more))
