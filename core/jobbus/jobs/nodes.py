"""The cluster's nodes, and what is free in each queue."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from statistics import fmean
from typing import Any

from msgspec import Struct

from jobbus.jobs.access import PRIVATE_JOBS
from jobbus.jobs.api_types import NodeList, NodeRow, QueueRow
from jobbus.jobs.details import Details
from jobbus.jobs.rosters import Roster
from jobbus.model import Capacity, Envelope, Gpu, GpuUsage, Node, NodeState, Supply
from jobbus.model.names import NodeNames
from jobbus.wording import counted


class NodeQuery(Struct, frozen=True, kw_only=True):
    """A node must fit every filter that is set, and any one value of each."""

    names: tuple[str, ...] = ()
    states: tuple[NodeState, ...] = ()
    queues: tuple[str, ...] = ()
    cluster: str = ""

    def __call__(self, node: NodeRow) -> bool:
        return (
            (not self.names or node.name in self.names)
            and (not self.states or node.state in self.states)
            and (not self.queues or not set(self.queues).isdisjoint(node.queues))
        )


class Nodes:
    """Keeps each scheduler's nodes, also while it does not answer, and each node's GPUs."""

    def __init__(self) -> None:
        self.capacities: dict[str, Envelope[Capacity]] = {}
        self._gpus: dict[str, Envelope[GpuUsage]] = {}
        self._expired: set[str] = set()

    def see(self, snapshot: Envelope[Any]) -> None:
        if isinstance(snapshot.event, GpuUsage):
            self._gpus[snapshot.key] = snapshot
        else:
            self.capacities[snapshot.key] = snapshot
            self._expired.discard(snapshot.key)

    def withdraw(self, gone: Iterable[str], stale: Container[tuple[str, str]]) -> None:
        for key in gone:
            self._gpus.pop(key, None)
            self._expired |= {key} & self.capacities.keys()
        for key in list(self._expired):
            if ((it := self.capacities[key]).cluster, it.event.scheduler) not in stale:
                del self.capacities[key]
                self._expired.remove(key)

    def names(self, cluster: str) -> NodeNames:
        return NodeNames(it.event for it in self.capacities.values() if it.cluster == cluster)

    def rows(self, capacity: Envelope[Capacity]) -> Iterator[NodeRow]:
        cards: defaultdict[str, list[Gpu]] = defaultdict(list)
        for it in self._gpus.values():
            if it.cluster == capacity.cluster:
                cards[it.node] += it.event.gpus
        names = NodeNames([capacity.event])
        for node in capacity.event.nodes:
            yield _row(capacity, node, cards.get(names.among(cards, node.name), []))


def node_list(nodes: Nodes, query: NodeQuery, details: Details) -> NodeList:
    rights, listed = details.rights, details.listed
    capacities = [
        it for _, it in sorted(nodes.capacities.items()) if query.cluster in ("", it.cluster)
    ]
    shown = [it for it in capacities if rights.viewer.sees_all or not it.event.private]
    rows: list[NodeRow] = []
    queues: list[QueueRow] = []
    for capacity in shown:
        its = list(nodes.rows(capacity))
        totals = _queue_rows(its, listed.roster(capacity.cluster, capacity.event.scheduler))
        queues += (it for it in totals if not query.queues or it.name in query.queues)
        rows += filter(query, its)
    on_it = (
        listed.index.on_node(rows[0].cluster, rows[0].name)
        if query.names and len(rows) == 1
        else ()
    )
    jobs = [(key, job) for key in on_it if (job := listed.index.get(key))]
    seen = tuple(details.row(*it) for it in jobs if rights.sees_job(*it))
    withheld = PRIVATE_JOBS if len(seen) < len(jobs) else ""
    return NodeList(
        now=0.0,
        nodes=tuple(rows),
        queues=tuple(queues),
        jobs=seen,
        withheld="the nodes of a scheduler that keeps them private"
        if len(shown) < len(capacities)
        else withheld,
    )


def _row(capacity: Envelope[Capacity], node: Node, cards: list[Gpu]) -> NodeRow:
    supplies = node.gpus.values()
    gpus = node.split(
        Supply(sum(it.total for it in supplies), sum(it.allocated for it in supplies))
    )
    uses = [it.utilization for it in cards if it.utilization is not None and not it.parent]
    return NodeRow(
        cluster=capacity.cluster,
        scheduler=capacity.event.scheduler,
        **{
            it: getattr(node, it)
            for it in ("name", "state", "native_state", "reason", "since", "queues")
        },
        cpus=node.split(node.cpus),
        memory_bytes=node.split(node.memory_bytes),
        gpus=gpus,
        stranded_gpus=int(gpus["idle"]) * node.is_full,
        gpu_ratio=fmean(uses) if uses else None,
        faults=tuple(
            f"GPU {it.uuid if it.index is None else it.index}: {fault}"
            for it in cards
            for fault in _faults(it)
        ),
    )


def _faults(gpu: Gpu) -> Iterator[str]:
    if not gpu.up:
        yield "lost, or needs a reset"
    if errors := gpu.ecc_errors.get("uncorrected"):
        yield counted(errors, "uncorrected memory error")
    for code, count in sorted(gpu.xid_errors.items()):
        if count:
            yield f"XID {code}, {counted(count, 'time')}"


def _queue_rows(nodes: list[NodeRow], jobs: Roster | None) -> Iterator[QueueRow]:
    """`nodes` and `jobs` are all those of one scheduler."""
    members = defaultdict(list)
    for node in nodes:
        for name in ("", *node.queues):
            members[name].append(node)
    for name, its in sorted(members.items()):
        yield QueueRow(
            cluster=its[0].cluster,
            scheduler=its[0].scheduler,
            name=name,
            nodes=dict(Counter(it.state for it in its)),
            cpus={state: round(sum(it.cpus[state] for it in its), 6) for state in its[0].cpus},
            gpus={state: sum(it.gpus[state] for it in its) for state in its[0].gpus},
            stranded_gpus=sum(it.stranded_gpus for it in its),
            pending_cpus=_asked_for(jobs, name, "cpus"),
            pending_gpus=_asked_for(jobs, name, "gpus"),
        )


def _asked_for(jobs: Roster | None, queue: str, resource: str) -> float | None:
    """Give None unless it is known of each."""
    total = 0.0
    for (queues, cpus, gpus), tasks in jobs.requests.items() if jobs else ():
        if not queue or queue in queues.split(","):
            if (amount := cpus if resource == "cpus" else gpus) is None:
                return None
            total += amount * tasks
    return total if jobs else None
