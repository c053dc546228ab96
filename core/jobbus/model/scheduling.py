"""What a scheduler says besides its jobs and nodes. Times are seconds; None is unknown."""

from typing import ClassVar

from msgspec import Struct

from jobbus.model.events import SchedulerSnapshot, Snapshot

ALLOCATION_STATES = ("queued", "starting", "running", "complete", "failed", "lost", "unknown")
"""The order of `TaskGroup.allocations`."""


class TaskGroup(Struct, frozen=True, array_like=True, gc=False):
    """One group of a job's tasks, for a scheduler that counts allocations by group."""

    queue: str
    job: str
    """The job's id within its queue."""
    root: str
    """The job that it descends from, through any number of parents; its own id if it has none."""
    name: str
    allocations: tuple[int, ...]
    """How many are in each of `ALLOCATION_STATES`."""


class AllocationSummary(SchedulerSnapshot, frozen=True, kw_only=True):
    """The allocations of every task group of every job, children included."""

    kind: ClassVar[str] = "allocation_summary"

    groups: tuple[TaskGroup, ...] = ()


class SchedulerStats(SchedulerSnapshot, frozen=True, kw_only=True):
    """How hard the scheduler is working. Means cover the time since it last reset them."""

    kind: ClassVar[str] = "scheduler_stats"

    threads: int | None = None
    agent_queue_size: int | None = None
    accounting_queue_size: int | None = None
    last_cycle: float | None = None
    mean_cycle: float | None = None
    cycles_per_minute: int | None = None
    backfill_last_cycle: float | None = None
    backfill_mean_cycle: float | None = None
    backfill_mean_depth: int | None = None
    backfilled_since_start: int | None = None
    backfilled_since_reset: int | None = None
    backfilled_heterogeneous: int | None = None


class Share(Struct, frozen=True, omit_defaults=True, gc=False):
    """The fair share of an account, or of one user in it."""

    account: str
    user: str = ""
    factor: float | None = None
    """From 0 to 1; a higher one is scheduled sooner."""
    entitled: float | None = None
    """Like `used`: from 0 to 1, of the cluster or (under Fair Tree) of the parent account."""
    used: float | None = None


class FairShare(SchedulerSnapshot, frozen=True, kw_only=True):
    """How much each account and user is entitled to, and has used."""

    kind: ClassVar[str] = "fair_share"

    shares: tuple[Share, ...] = ()


class Standby(Snapshot, frozen=True, kw_only=True):
    """A collector leaves its scheduler to another daemon for now."""

    kind: ClassVar[str] = "standby"

    scheduler: str
