"""Job summaries, the scheduler's own statistics and fair share as tables."""

from collections import Counter
from collections.abc import Iterator

from jobbus.model import (
    ALLOCATION_STATES,
    LATENCY_BUCKETS,
    SCHEDULER_LABELS,
    AllocationSummary,
    Envelope,
    FairShare,
    Family,
    Row,
    SchedulerLatency,
    SchedulerStats,
    Table,
)

ALLOCATIONS = Family(
    "jobbus_task_group_allocations",
    "Nomad's job summary. Periodic and dispatched children count under their root job.",
    (*SCHEDULER_LABELS, "queue", "job_name", "task_group", "state"),
    summable=True,
)
LATENCY = Family(
    "jobbus_scheduler_latency_seconds",
    "How long calls from jobbus to the scheduler took, failed ones included.",
    (*SCHEDULER_LABELS, "operation"),
    type="histogram",
    summable=True,
    buckets=LATENCY_BUCKETS,
)


def _statistic(name: str, help: str, summable: bool = False) -> Family:
    return Family(
        f"jobbus_scheduler_{name}",
        help,
        SCHEDULER_LABELS,
        type="counter" if name.endswith("_total") else "gauge",
        summable=summable,
    )


_STATISTICS = {
    "threads": _statistic("threads", "The controller's active server threads.", True),
    "agent_queue_size": _statistic(
        "agent_queue_messages", "Outgoing messages that the controller has yet to send.", True
    ),
    "accounting_queue_size": _statistic(
        "accounting_queue_messages", "Messages that wait for the accounting database.", True
    ),
    "last_cycle": _statistic("last_cycle_seconds", "How long the last scheduling cycle took."),
    "mean_cycle": _statistic(
        "mean_cycle_seconds", "The mean scheduling cycle, since the scheduler reset its statistics."
    ),
    "backfill_last_cycle": _statistic(
        "backfill_last_cycle_seconds", "How long the last backfill cycle took."
    ),
    "backfill_mean_cycle": _statistic(
        "backfill_mean_cycle_seconds", "The mean backfill cycle, since that reset."
    ),
    "backfill_mean_depth": _statistic(
        "backfill_mean_depth_jobs", "Jobs that a backfill cycle looks at, on average."
    ),
    "backfilled_since_start": _statistic(
        "backfilled_jobs_total", "Jobs started by backfill since the controller started.", True
    ),
}

_SHARE_LABELS = (*SCHEDULER_LABELS, "account", "user")
_SHARES = {
    field: Family(f"jobbus_fair_share_{name}", help, _SHARE_LABELS, reveals="fair_share")
    for field, name, help in [
        ("factor", "factor_ratio", "The fair-share factor. An account's own row has no user."),
        ("entitled", "entitled_ratio", "The share that an account or user is entitled to."),
        ("used", "used_ratio", "The share that it has effectively used."),
    ]
}

FAMILIES = (ALLOCATIONS, LATENCY, *_STATISTICS.values(), *_SHARES.values())


def tabulate_summary(snapshot: Envelope[AllocationSummary]) -> Iterator[Table]:
    counts: Counter[Row] = Counter()
    for group in snapshot.event.groups:
        for state, count in zip(ALLOCATION_STATES, group.allocations, strict=False):
            counts[group.queue, group.root, group.name, state] += count
    here = (snapshot.cluster, snapshot.event.scheduler)
    yield ALLOCATIONS.table({(*here, *row): sum_ for row, sum_ in counts.items()}, snapshot.origin)


def tabulate_latency(snapshot: Envelope[SchedulerLatency]) -> Iterator[Table]:
    here = (snapshot.cluster, snapshot.event.scheduler)
    rows = {(*here, name): times for name, times in snapshot.event.operations.items()}
    yield LATENCY.table(rows, snapshot.origin)


def tabulate_statistics(snapshot: Envelope[SchedulerStats]) -> Iterator[Table]:
    here = (snapshot.cluster, snapshot.event.scheduler)
    for field, family in _STATISTICS.items():
        yield family.table({here: getattr(snapshot.event, field)}, snapshot.origin)


def tabulate_shares(snapshot: Envelope[FairShare]) -> Iterator[Table]:
    here = (snapshot.cluster, snapshot.event.scheduler)
    for field, family in _SHARES.items():
        rows = {(*here, it.account, it.user): getattr(it, field) for it in snapshot.event.shares}
        yield family.table(rows, snapshot.origin)
