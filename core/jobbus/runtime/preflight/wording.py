"""Snapshots and tables in a few words."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from jobbus.model import (
    AllocationSummary,
    Capacity,
    FairShare,
    GpuUsage,
    HostUsage,
    Metrics,
    NodeUsage,
    Progress,
    Queue,
    SchedulerLatency,
    SchedulerStats,
    Snapshot,
    Standby,
    Table,
)
from jobbus.wording import counted

_LISTED = 5
_SERIES_DROPPED = "jobbus_series_dropped"
_BESIDE_BUCKETS = 3
"""A histogram's +Inf, sum and count."""


def describe_snapshot(snapshot: Snapshot) -> str:
    match snapshot:
        case Queue():
            states: Counter[str] = Counter()
            for job in snapshot.jobs:
                states[job.state] += job.tasks
            return counted(states.total(), "job") + _broken_down(states)
        case Capacity(nodes=nodes):
            cpus = sum(node.cpus.total for node in nodes)
            gpus = sum(supply.total for node in nodes for supply in node.gpus.values())
            held = f"{counted(cpus, 'CPU')} and {counted(gpus, 'GPU')}"
            return f"{counted(len(nodes), 'node')}, with {held}"
        case GpuUsage(gpus=cards):
            kinds = Counter(gpu.name or "unnamed" if gpu.up else "down" for gpu in cards)
            return counted(len(cards), "GPU") + _broken_down(kinds)
        case NodeUsage(groups=groups, matched=matched) if groups:
            return f"{counted(len(groups), 'cgroup')} of jobs{_broken_down(matched)}"
        case NodeUsage(matched=matched):
            layouts = ", ".join(matched)
            return f"no job's cgroup: none runs here, or its folder fits no layout of {layouts}"
        case Progress(jobs=jobs):
            return f"progress of {counted(sum(bool(job.meters) for job in jobs), 'job')}"
        case HostUsage():
            return f"this host's CPUs and memory, and {counted(len(snapshot.disks), 'disk')}"
        case AllocationSummary():
            return counted(len(snapshot.groups), "task group")
        case FairShare():
            return counted(len(snapshot.shares), "fair share")
        case Metrics():
            return f"{series_by_family(snapshot.tables).total():,} series of its own"
        case SchedulerStats():
            return "the scheduler's statistics"
        case Standby():
            return "standing by: another daemon is to publish this scheduler's jobs"
        case SchedulerLatency():
            return ""
    return f"a snapshot of the type `{snapshot.kind}`"


def describe_calls(calls: Counter[str], per_poll: int, interval: float) -> Iterator[str]:
    rate = counted(round(per_poll * 60 / interval, 1), "call")
    yield f"{rate} a minute: {per_poll:,} a poll, every {interval:g}s"
    if len(calls) <= 2 * _LISTED:
        yield from (f"  {count} x {call}" for call, count in calls.items())


def series_by_family(tables: Iterable[Table]) -> Counter[str]:
    series: Counter[str] = Counter()
    for table in tables:
        buckets = len(table.family.buckets)
        series[table.family.name] += len(table.rows) * (buckets + _BESIDE_BUCKETS if buckets else 1)
    return series


def describe_series(tables: list[Table]) -> Iterator[str]:
    series = series_by_family(tables)
    yield f"{series.total():,} series now, in {len(+series):,} families. The largest:"
    yield from (f"  {count:>9,}  {name}" for name, count in series.most_common(_LISTED))
    folded: Counter[str] = Counter()
    for table in tables:
        if table.family.name == _SERIES_DROPPED:
            for row, count in table.items():
                folded[row[-1]] += count if isinstance(count, int) else 0
    if folded:
        yield f"The limits fold or leave out {counted(folded.total(), 'row')}. The most:"
        yield from (f"  {count:>9,}  {name}" for name, count in folded.most_common(_LISTED))
    else:
        yield "The limits fold nothing."


def _broken_down(counts: Mapping[str, int]) -> str:
    parts = [f"{count:,} {name}" for name, count in Counter(counts).most_common() if count]
    return f": {', '.join(parts)}" if parts else ""
