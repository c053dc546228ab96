"""What the schedulers have given to jobs, by the node that can report on it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, partial

from msgspec import Struct

from jobbus.model import Envelope, Job, JobKey, Owner, Placement, Queue, Row
from jobbus.model.names import NodeNames

NodeKey = tuple[str, str]
"""Cluster, and the name that the node's daemon reports under."""


class Grant(Struct, frozen=True):
    """All of a job's `GpuGrant`s on one node."""

    count: int
    uuids: tuple[str, ...]
    indexes: tuple[int, ...]
    unnamed: int
    """How many were granted as a mere count."""


class NodeAllocation(Struct, frozen=True):
    """What one job has been given on one node."""

    key: JobKey
    row: Row
    """The key, and then the node."""
    owners: tuple[Owner, ...]
    """In order."""
    job: Job | None = None
    """None for a job that only its cgroup or its processes reveal."""
    cpus: float | None = None
    memory_bytes: float | None = None
    gpus: Grant | None = None
    """None if nobody says which it was given, so that its processes must tell."""
    nodes: int = 1
    """How many the whole job has."""

    @property
    def is_suspended(self) -> bool:
        """A suspension is no run time, so it counts towards no efficiency."""
        return self.job is not None and self.job.state == "suspended"


class QueueAllocations:
    """Splits one queue's jobs by the nodes that report, with a cache of unchanged jobs."""

    def __init__(
        self, names: NodeNames, reporting: frozenset[str], no_gpus: frozenset[str]
    ) -> None:
        """`no_gpus` are the nodes on which the scheduler hands out none, whatever they have."""
        self.rules = names, reporting, no_gpus
        self._reporting, self._no_gpus = reporting, no_gpus
        self._match = cache(partial(names.among, reporting))
        self._known: dict[str, tuple[Job, dict[str, NodeAllocation]]] = {}

    def by_node(self, snapshot: Envelope[Queue]) -> dict[str, list[NodeAllocation]]:
        before, self._known = self._known, {}
        allocations = defaultdict(list)
        for job in snapshot.event.jobs:
            if job.placements and job.active:
                known = before.get(job.id)
                if not (known and known[0] == job):
                    known = job, dict(self._of_job(snapshot, job))
                self._known[job.id] = known
                for node, allocation in known[1].items():
                    allocations[node].append(allocation)
        return allocations

    def _of_job(self, snapshot: Envelope[Queue], job: Job) -> Iterator[tuple[str, NodeAllocation]]:
        queue = snapshot.event
        key = JobKey(snapshot.cluster, queue.scheduler, job.id)
        by_node = defaultdict(list)
        for placement in job.placements:
            by_node[self._match(placement.node)].append(placement)
        granted = job.gpus == 0 or any(placement.gpus for placement in job.placements)
        for node, placements in by_node.items():
            if node in self._reporting:
                part = len(placements) / len(job.placements)
                keys = {it for each in placements for it in each.keys}
                allocation = NodeAllocation(
                    key,
                    (*key, node),
                    tuple(Owner(queue.cgroup_scheduler, it) for it in sorted(keys)),
                    job,
                    _amount((each.cpus for each in placements), job.cpus, part),
                    _amount((each.memory_bytes for each in placements), job.memory_bytes, part),
                    _grant(placements) if granted and self._names_its_gpus(placements) else None,
                    len(by_node),
                )
                yield node, allocation

    def _names_its_gpus(self, placements: list[Placement]) -> bool:
        grants = [grant for it in placements for grant in it.gpus]
        return (
            not any(it.shared for it in grants)
            if grants
            else placements[0].node not in self._no_gpus
        )


def _amount(shares: Iterable[float | None], whole: float | None, part: float) -> float | None:
    """Add the placements' own figures up, or else spread the job's evenly."""
    return sum(filter(None, shares)) or (whole * part if whole else None)


def _grant(placements: list[Placement]) -> Grant:
    whole = Grant(0, (), (), 0)
    for placement in placements:
        for grant in placement.gpus:
            whole = Grant(
                whole.count + grant.count,
                whole.uuids + grant.uuids,
                whole.indexes + grant.indexes,
                whole.unnamed + (0 if grant.uuids or grant.indexes else grant.count),
            )
    return whole
