"""What the schedulers have given to jobs, by the node that can report on it."""

from collections import defaultdict
from collections.abc import Container, Iterable

from msgspec import Struct

from jobbus.model import Envelope, Job, Owner, Placement, Queue, Row
from jobbus.model.names import NodeNames

JobKey = Row
"""Cluster, scheduler and job id."""
NodeKey = tuple[str, str]
"""Cluster, and the name that the node's daemon reports under."""


class Grant(Struct, frozen=True):
    """All of a job's `GpuGrant`s on one node."""

    count: int
    uuids: tuple[str, ...]
    indexes: tuple[int, ...]
    unnamed: int
    """How many were granted as a mere count."""


class Holding(Struct, frozen=True):
    """One job on one node."""

    key: JobKey
    owners: frozenset[Owner]
    job: Job | None = None
    """None for a job that only its cgroup or its processes reveal."""
    cpus: float | None = None
    memory_bytes: float | None = None
    gpus: Grant | None = None
    """None if nobody says which it was given, so that its processes must tell."""
    nodes: int = 1
    """How many the whole job has."""


def holdings_by_node(
    snapshot: Envelope[Queue], names: NodeNames, reporting: Container[str]
) -> dict[str, list[Holding]]:
    """Leave out the nodes that do not report."""
    queue = snapshot.event
    layout = queue.runs_in or queue.scheduler
    matched: dict[str, str] = {}
    holdings = defaultdict(list)
    for job in queue.jobs:
        if not (job.placements and job.active):
            continue
        by_node = defaultdict(list)
        for placement in job.placements:
            if placement.node not in matched:
                matched[placement.node] = names.among(reporting, placement.node)
            by_node[matched[placement.node]].append(placement)
        granted = job.gpus == 0 or any(placement.gpus for placement in job.placements)
        for node, placements in by_node.items():
            if node not in reporting:
                continue
            part = len(placements) / len(job.placements)
            holding = Holding(
                (snapshot.cluster, queue.scheduler, job.id),
                frozenset(Owner(layout, key) for each in placements for key in each.keys),
                job,
                _amount((each.cpus for each in placements), job.cpus, part),
                _amount((each.memory_bytes for each in placements), job.memory_bytes, part),
                _grant(placements) if granted else None,
                len(by_node),
            )
            holdings[node].append(holding)
    return holdings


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
