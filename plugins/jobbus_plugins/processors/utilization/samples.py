"""Joining one node's measurements to the jobs that are on it."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from jobbus.model import (
    Envelope,
    Gpu,
    GpuUsage,
    GroupUsage,
    JobKey,
    NodeUsage,
    Owner,
    UsageOnNode,
)
from jobbus_plugins.processors.utilization import gpus, groups
from jobbus_plugins.processors.utilization.allocations import NodeAllocation
from jobbus_plugins.processors.utilization.settings import UtilizationSettings
from jobbus_plugins.processors.utilization.totals import UsageTotals

_EMPTY_SECONDS = 300
"""A job's cgroup can be empty for a while between its steps."""
_memory_of = attrgetter(*groups.MEMORY)


class UsageSample(Struct, frozen=True, gc=False):
    """The latest measurement of one job on one node."""

    allocation: NodeAllocation
    totals: UsageTotals
    cgroups: GroupUsage | None
    """All of the job's on the node, added up."""
    usage: UsageOnNode
    gpu_seconds: tuple[float, float]
    """Observed, and busy, since the sample before."""
    lacks_cgroup: bool
    """The node reports cgroups, and should have had one of the job's by now."""


@dataclass(slots=True)
class ReportingNode:
    """One node's latest snapshots, and the jobs that the queues put on it."""

    cluster: str
    name: str
    usage: dict[str, Envelope[NodeUsage]] = field(default_factory=dict)
    gpu_usage: Envelope[GpuUsage] | None = None
    """Of all vendors."""
    listed: dict[str, list[NodeAllocation]] = field(default_factory=dict)
    """By their queue's key."""
    outdated_queues: set[str] = field(default_factory=set)
    """Those that have expired. Their jobs stand for as long as their cgroups do."""
    samples: dict[JobKey, UsageSample] = field(default_factory=dict)
    unlisted_since: dict[Owner, float] = field(default_factory=dict)
    """Owners of GPU processes that their scheduler's queue lacks: just started, or left over."""
    _groups: dict[Owner, tuple[Envelope[NodeUsage], list[GroupUsage]]] = field(default_factory=dict)
    _on_gpus: dict[Owner, dict[str, Gpu]] = field(default_factory=dict)
    _by_vendor: dict[str, Envelope[GpuUsage]] = field(default_factory=dict)

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return self.gpu_usage.event.gpus if self.gpu_usage else ()

    def take_gpus(self, key: str, snapshot: Envelope[GpuUsage] | None) -> None:
        """Note one collector's GPUs, or with None that they have gone."""
        self._by_vendor.pop(key, None)
        if snapshot:
            self._by_vendor[key] = snapshot
        snapshots = [self._by_vendor[it] for it in sorted(self._by_vendor)]
        self.gpu_usage = latest = max(snapshots, key=lambda it: it.event.clock, default=None)
        if latest and len(snapshots) > 1:
            # Each vendor's cards are numbered from 0, and the scheduler's order of them is unknown.
            cards = (
                replace(gpu, scheduler_index=None) for it in snapshots for gpu in it.event.gpus
            )
            self.gpu_usage = replace(latest, event=replace(latest.event, gpus=tuple(cards)))

    def allocations(self, whole_queues: Mapping[str, float], now: float) -> list[NodeAllocation]:
        """List its jobs. Where a scheduler's whole queue is known, that alone says what is one."""
        self._index_owners()
        listed: list[NodeAllocation] = []
        for queue, its in self.listed.items():
            if queue in self.outdated_queues:
                its = self.listed[queue] = [it for it in its if self._groups.keys() & it.owners]
            listed += its
        unknown = {*self._groups, *self._on_gpus}
        for allocation in listed:
            unknown.difference_update(allocation.owners)
        if not (unknown or self.unlisted_since):
            return listed

        on_gpus = self._on_gpus.keys() & unknown
        self.unlisted_since = {
            owner: self.unlisted_since.get(owner, now)
            for owner in on_gpus
            if owner.scheduler in whole_queues
        }
        names = {owner: owner.key for owner in on_gpus}
        for owner, (_, its_groups) in self._groups.items():
            if owner in unknown and any(it.populated is not False for it in its_groups):
                names[owner] = its_groups[0].job_id or owner.key
        revealed: defaultdict[JobKey, set[Owner]] = defaultdict(set)
        for owner, name in names.items():
            if owner.scheduler not in whole_queues:
                revealed[JobKey(self.cluster, owner.scheduler, name)].add(owner)
        unlisted = revealed.keys() - {allocation.key for allocation in listed}
        for key in sorted(unlisted):
            listed.append(NodeAllocation(key, (*key, self.name), tuple(sorted(revealed[key]))))
        return listed

    def has_listed(self, key: JobKey) -> bool:
        """Whether a job that was known by its cgroup is now part of one in a queue."""
        owner = Owner(key.scheduler, key.id)
        return any(owner in sample.allocation.owners for sample in self.samples.values())

    def has_lost(self, key: JobKey, unseen_seconds: float) -> bool:
        """Whether a job's cgroups have gone, or stayed empty. One sample may have missed them."""
        if not self.usage:
            return False
        still_there = any(
            (owner.scheduler, its_groups[0].job_id or owner.key) == key[1:]
            for owner, (_, its_groups) in self._groups.items()
        )
        over_one_interval = max(snapshot.ttl for snapshot in self.usage.values()) / 2
        return unseen_seconds > (_EMPTY_SECONDS if still_there else over_one_interval)

    def read(
        self,
        allocation: NodeAllocation,
        before: UsageTotals | None,
        settings: UtilizationSettings,
        now: float,
    ) -> UsageSample:
        job, idle_below = allocation.job, settings.idle_below
        before = before or UsageTotals(job.attempt if job else 0, now, now)
        its_groups: list[GroupUsage] = []
        in_use: dict[str, Gpu] = {}
        source = None
        for owner in allocation.owners:
            if found := self._groups.get(owner):
                source = source or found[0]
                its_groups += found[1]
            if owner in self._on_gpus:
                in_use.update(self._on_gpus[owner])
        group_totals, usage = before.groups, None
        if source:
            usage = groups.together(its_groups)
            group_totals = groups.advance(group_totals, allocation, its_groups, usage, source)

        # The queue is up to a poll behind, and the GPUs may already be the next job's.
        has_ended = (
            before.groups and self.usage and not (source or in_use) and allocation.nodes == 1
        )
        cards = self.gpus if allocation.gpus and allocation.gpus.count and not has_ended else ()
        held = gpus.held_gpus(allocation, cards, in_use.values(), before.gpus, idle_below)
        gpu_totals = before.gpus.copy()
        started = job.start_time if job and job.start_time else before.first_seen
        clock = self.gpu_usage.event.clock if self.gpu_usage else before.gpu_clock
        observed = busy = 0.0
        for position, each in enumerate(held):
            in_use.pop(uuid := each.gpu.uuid, None)
            earlier = gpu_totals.get(uuid)
            if earlier and earlier.clock != before.gpu_clock:
                earlier = gpus.after_absence(earlier)
            later = gpus.advance(earlier, each, clock, idle_below)
            if earlier and allocation.is_suspended:
                seconds = earlier.observed_seconds + later.busy_seconds - earlier.busy_seconds
                later = replace(later, observed_seconds=seconds)
            gpu_totals[uuid] = later
            if earlier:
                observed += later.observed_seconds - earlier.observed_seconds
                busy += later.busy_seconds - earlier.busy_seconds
            if each.utilization is not None:
                is_idle = each.utilization < idle_below and now >= started + settings.grace
                idle_seconds = later.idle_seconds if is_idle else 0.0
                held[position] = replace(each, is_idle=is_idle, idle_seconds=idle_seconds)
        strays = {}
        for uuid, gpu in in_use.items():
            strays[uuid] = len(gpus.own_processes(allocation, gpu))
        totals = UsageTotals(
            before.attempt, before.first_seen, now, group_totals, gpu_totals, clock
        )
        figures = group_totals.totals + _memory_of(usage) if usage and group_totals else ()
        on_node = UsageOnNode(self.name, tuple(held), strays, *figures)
        overdue = any(now > started + it.ttl for it in self.usage.values())
        lacks_cgroup = overdue and not group_totals
        return UsageSample(allocation, totals, usage, on_node, (observed, busy), lacks_cgroup)

    def stray_processes(self, whole_queues: Mapping[str, float], now: float) -> dict[str, int]:
        """Count by UUID. `whole_queues` says how long each may take to list a new job."""
        counts: dict[str, int] = {}
        for sample in self.samples.values():
            for uuid, count in sample.usage.stray_processes.items():
                counts[uuid] = counts.get(uuid, 0) + count
        for owner, since in self.unlisted_since.items():
            if now > since + whole_queues[owner.scheduler]:
                for uuid, gpu in self._on_gpus[owner].items():
                    its_own = sum(process.owner == owner for process in gpu.processes or ())
                    counts[uuid] = counts.get(uuid, 0) + its_own
        return counts

    def _index_owners(self) -> None:
        """Where two collectors see one job, the first to be named speaks for it."""
        groups_of, on_gpus = self._groups, self._on_gpus
        groups_of.clear()
        on_gpus.clear()
        for key in sorted(self.usage):
            snapshot = self.usage[key]
            for group in snapshot.event.groups:
                if (found := groups_of.get(group.owner)) is None:
                    groups_of[group.owner] = snapshot, [group]
                elif found[0] is snapshot:
                    found[1].append(group)
        for gpu in self.gpus:
            for process in gpu.processes or ():
                if process.owner in on_gpus:
                    on_gpus[process.owner][gpu.uuid] = gpu
                elif process.owner:
                    on_gpus[process.owner] = {gpu.uuid: gpu}
